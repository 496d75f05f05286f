// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A grant's life: its node, who holds it, and revocation.
#include <linux/device.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <linux/pseudo_fs.h>
#include <linux/slab.h>

#include "compat.h"
#include "controller.h"

DEFINE_XARRAY_ALLOC(grants);

static int major;
static struct vfsmount* inode_mount;
static struct class node_class = {.name = "headpond"};
static const struct headpond_grantee nobody;

bool name_is_valid(const char name[HEADPOND_NAME_BYTES]) {
  const size_t length = strnlen(name, HEADPOND_NAME_BYTES);

  return length != 0 && length < HEADPOND_NAME_BYTES && name[0] != '.' &&
         strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-") == length;
}

bool grantee_is_valid(const struct headpond_grantee* grantee) {
  const u32 access = grantee->access;

  if ((access & HEADPOND_FOR_USER) && !uid_valid(KUIDT_INIT(grantee->user))) return false;
  if ((access & HEADPOND_FOR_GROUP) && !gid_valid(KGIDT_INIT(grantee->group))) return false;
  if ((access & HEADPOND_WRITABLE) && !(access & HEADPOND_FOR_USER)) return false;
  return (access & ~(HEADPOND_FOR_USER | HEADPOND_FOR_GROUP | HEADPOND_WRITABLE)) == 0;
}

// A node's owner and mode only mirror the grantee, for programs that look. Opening checks the grantee itself.
struct grant_node {
  struct device device;
  struct headpond_grantee grantee;
};

static char* describe_node(DEVNODE_CONST struct device* device, umode_t* mode, kuid_t* user, kgid_t* group) {
  const struct headpond_grantee* grantee = &container_of(device, struct grant_node, device)->grantee;
  const bool for_group = grantee->access & HEADPOND_FOR_GROUP;

  if (mode) *mode = (grantee->access & HEADPOND_WRITABLE ? 0600 : 0400) | (for_group ? 0040 : 0);
  if (user && (grantee->access & HEADPOND_FOR_USER)) *user = KUIDT_INIT(grantee->user);
  if (group && for_group) *group = KGIDT_INIT(grantee->group);
  return kasprintf(GFP_KERNEL, HEADPOND_GRANT_DIRECTORY "/%s", dev_name(device));
}

static void free_node(struct device* device) { kfree(container_of(device, struct grant_node, device)); }

static const struct device_type node_type = {.name = "grant", .devnode = describe_node, .release = free_node};

static void remove_node(struct grant* grant) {
  if (grant->node) device_unregister(grant->node);
  grant->node = NULL;
}

// Each holder gets a new one, so that the file locks of the last stay behind on the old.
static int replace_node(struct grant* grant, const struct headpond_grantee* grantee) {
  struct grant_node* node = kzalloc(sizeof(*node), GFP_KERNEL);
  int error;

  if (!node) return -ENOMEM;
  remove_node(grant);
  node->grantee = *grantee;
  device_initialize(&node->device);
  node->device.class = &node_class;
  node->device.type = &node_type;
  node->device.devt = MKDEV(major, grant->minor);
  error = dev_set_name(&node->device, "%s", grant->name);
  if (!error) error = device_add(&node->device);
  if (error) {
    put_device(&node->device);
    return error;
  }
  grant->node = &node->device;
  return 0;
}

// Faults that were under way have finished when the lock is ours, and later ones fail. So what is unmapped
// afterwards stays unmapped. The kernel orders this against fork and mremap as it does for truncate.
static void revoke(struct grant* grant) {
  down_write(&grant->lock);
  ++grant->tenure;
  grant->grantee = nobody;
  grant->lease_end = 0;
  atomic_set(&grant->opens, 0);
  up_write(&grant->lock);
  unmap_mapping_range(grant->inode->i_mapping, 0, 0, true);
}

// Takes no mutex, so whoever holds that can wait for it. The table never names a leaseholder.
static void end_lease(struct work_struct* work) {
  revoke(container_of(to_delayed_work(work), struct grant, lease));
}

// Requires that no lease is running.
static void set_grantee(struct grant* grant, const struct headpond_grantee* grantee, u32 lease_seconds) {
  table_set_grantee(grant, lease_seconds != 0 ? &nobody : grantee);
  down_write(&grant->lock);
  grant->grantee = *grantee;
  grant->lease_end = lease_seconds != 0 ? ktime_get_seconds() + lease_seconds : 0;
  up_write(&grant->lock);
  if (lease_seconds != 0)
    queue_delayed_work(system_unbound_wq, &grant->lease, (unsigned long)lease_seconds * HZ);
}

// Requires that the grant is nobody's.
int grant_admit(struct grant* grant, const struct headpond_grantee* grantee, u32 lease_seconds) {
  const int error = replace_node(grant, grantee);

  if (!error) set_grantee(grant, grantee, lease_seconds);
  return error;
}

static bool is_pinned(const struct grant* grant) {
  for (u32 index = 0; index < grant->chunk_count; ++index) {
    if (chunk_is_pinned(grant->space, grant->chunks[index])) return true;
    cond_resched();
  }
  return false;
}

int grant_give(struct grant* grant, const struct headpond_grantee* grantee, u32 lease_seconds) {
  cancel_delayed_work_sync(&grant->lease);
  revoke(grant);
  table_set_grantee(grant, &nobody);
  // A read that the last writer began could still land in it, after the next holder has checked it.
  if (grantee->access != 0 && is_pinned(grant)) return -EBUSY;
  return grant_admit(grant, grantee, grantee->access != 0 ? lease_seconds : 0);
}

int grant_renew(struct grant* grant, u32 lease_seconds) {
  struct headpond_grantee grantee;

  cancel_delayed_work_sync(&grant->lease);
  grantee = grant->grantee;
  if (grantee.access == 0) return -ETIME;
  set_grantee(grant, &grantee, lease_seconds);
  return 0;
}

void grant_describe(struct grant* grant, struct headpond_grant* result) {
  *result = (struct headpond_grant){.bytes = grant->chunk_count * HEADPOND_CHUNK_BYTES,
                                    .device = grant->space->device,
                                    .flags = grant->slot != NO_SLOT ? HEADPOND_PERSISTENT : 0,
                                    .index = grant->minor,
                                    .extents = 1};
  memcpy(result->name, grant->name, sizeof(result->name));
  for (u32 index = 1; index < grant->chunk_count; ++index)
    result->extents += grant->chunks[index] != grant->chunks[index - 1] + 1;
  down_read(&grant->lock);
  result->grantee = grant->grantee;
  result->opens = atomic_read(&grant->opens);
  if (grant->lease_end != 0) result->lease_seconds = max(grant->lease_end - ktime_get_seconds(), 1LL);
  up_read(&grant->lock);
}

struct grant* grant_find(const char* name) {
  struct grant* grant;
  unsigned long minor;

  xa_for_each(&grants, minor, grant) {
    if (strcmp(grant->name, name) == 0) return grant;
  }
  return NULL;
}

// It is nobody's, and has no node and no chunks yet.
struct grant* grant_new(struct space* space, const struct headpond_grant* request) {
  const u32 chunk_count = request->bytes / HEADPOND_CHUNK_BYTES;
  struct grant* grant;
  struct inode* inode;
  int error;

  if (grant_find(request->name)) return ERR_PTR(-EEXIST);
  inode = alloc_anon_inode(inode_mount->mnt_sb);
  if (IS_ERR(inode)) return ERR_CAST(inode);
  inode->i_flags |= S_DAX;  // Or the kernel would not ask us for huge pages.
  grant = kvzalloc(struct_size(grant, chunks, chunk_count), GFP_KERNEL);
  if (!grant) {
    iput(inode);
    return ERR_PTR(-ENOMEM);
  }
  kref_init(&grant->references);
  strscpy(grant->name, request->name, sizeof(grant->name));
  grant->space = space;
  grant->slot = NO_SLOT;
  grant->inode = inode;
  grant->chunk_count = chunk_count;
  INIT_DELAYED_WORK(&grant->lease, end_lease);
  init_rwsem(&grant->lock);
  error = xa_alloc(&grants, &grant->minor, grant, XA_LIMIT(0, HEADPOND_MAX_GRANTS - 1), GFP_KERNEL);
  if (!error) return grant;
  grant_put(grant);
  return ERR_PTR(error == -EBUSY ? -EDQUOT : error);
}

void grant_forget(struct grant* grant) {
  cancel_delayed_work_sync(&grant->lease);
  revoke(grant);
  remove_node(grant);
  xa_erase(&grants, grant->minor);
  grant_put(grant);
}

struct grant* grant_get(u32 minor) {
  struct grant* grant;

  xa_lock(&grants);
  grant = xa_load(&grants, minor);
  if (grant) kref_get(&grant->references);
  xa_unlock(&grants);
  return grant;
}

static void free_grant(struct kref* references) {
  struct grant* grant = container_of(references, struct grant, references);

  iput(grant->inode);
  kvfree(grant);
}

void grant_put(struct grant* grant) { kref_put(&grant->references, free_grant); }

static int start_inode_mount(struct fs_context* context) {
  return init_pseudo(context, ANON_INODE_FS_MAGIC) ? 0 : -ENOMEM;
}

// It has no owner, since its one mount would keep the module loaded for ever.
static struct file_system_type inode_source = {
    .name = "headpond", .init_fs_context = start_inode_mount, .kill_sb = kill_anon_super};

int grants_start(void) {
  int error;

  inode_mount = kern_mount(&inode_source);
  if (IS_ERR(inode_mount)) return (int)PTR_ERR(inode_mount);
  error = class_register(&node_class);
  if (!error) {
    major = __register_chrdev(0, 0, HEADPOND_MAX_GRANTS, "headpond", &grant_operations);
    if (major >= 0) return 0;
    error = major;
    class_unregister(&node_class);
  }
  kern_unmount(inode_mount);
  return error;
}

void grants_stop(void) {
  __unregister_chrdev(major, 0, HEADPOND_MAX_GRANTS, "headpond");
  class_unregister(&node_class);
  kern_unmount(inode_mount);
  xa_destroy(&grants);
  rcu_barrier();  // Freeing the mount may still look at `inode_source`.
}
