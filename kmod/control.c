// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The module, and root's calls on the control node.
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "controller.h"

static DEFINE_MUTEX(control_mutex);
static DEFINE_XARRAY_ALLOC(spaces);

union request {
  struct headpond_attach attach;
  struct headpond_space space;
  struct headpond_grant grant;
};

static struct space* find_space(u32 device) {
  struct space* space;
  unsigned long index;

  xa_for_each(&spaces, index, space) {
    if (space->device == device) return space;
  }
  return NULL;
}

static void forget_grants(const struct space* space) {
  struct grant* grant;
  unsigned long minor;

  xa_for_each(&grants, minor, grant) {
    if (grant->space == space) grant_forget(grant);
  }
}

static int restore_grants(struct space* space) {
  for (u32 slot = 0; slot < HEADPOND_MAX_PERSISTENT; ++slot) {
    struct headpond_grant stored;
    struct grant* grant;
    int error;

    if (!table_read_slot(space, slot, &stored)) continue;
    grant = grant_new(space, &stored);
    if (IS_ERR(grant)) return (int)PTR_ERR(grant);
    grant->slot = slot;
    table_find_chunks(grant);
    error = grant_admit(grant, &stored.grantee, 0);
    if (error) return error;
    cond_resched();
  }
  return 0;
}

static int attach_file(struct file* file, const struct headpond_attach* request) {
  const u32 device = new_encode_dev(file_inode(file)->i_rdev);
  struct space* space;
  int error;

  if (find_space(device)) return -EALREADY;
  space = kzalloc(sizeof(*space), GFP_KERNEL);
  if (!space) return -ENOMEM;
  space->device = device;
  error = space_open(space, file, request);
  if (error) goto free;
  error = restore_grants(space);
  if (!error) error = xa_alloc(&spaces, &space->index, space, xa_limit_31b, GFP_KERNEL);
  if (error) goto close;
  table_drop_orphans(space);
  space_start_wiping(space);
  __module_get(THIS_MODULE);
  return 0;

close:
  forget_grants(space);
  space_close(space);
free:
  kfree(space);
  return error;
}

static int attach(const struct headpond_attach* request) {
  struct file* file;
  int error;

  if (request->flags & ~HEADPOND_ERASE) return -EINVAL;
  file = fget(request->descriptor);
  if (!file) return -EBADF;
  error = attach_file(file, request);
  fput(file);
  return error;
}

static int detach(u32 device) {
  struct space* space = find_space(device);
  struct grant* grant;
  unsigned long minor;

  if (!space) return -ENXIO;
  xa_for_each(&grants, minor, grant) {
    if (grant->space == space && (grant->slot == NO_SLOT || atomic_read(&grant->opens) != 0)) return -EBUSY;
  }
  forget_grants(space);
  space_close(space);
  xa_erase(&spaces, space->index);
  kfree(space);
  module_put(THIS_MODULE);
  return 0;
}

static int next_device(struct headpond_space* request) {
  unsigned long index = request->index;
  const struct space* space = xa_find(&spaces, &index, ULONG_MAX, XA_PRESENT);

  if (!space) return -ENOENT;
  space_describe(space, request);
  return 0;
}

static int next_grant(struct headpond_grant* request) {
  unsigned long minor = request->index;
  struct grant* grant = xa_find(&grants, &minor, ULONG_MAX, XA_PRESENT);

  if (!grant) return -ENOENT;
  grant_describe(grant, request);
  return 0;
}

static int release(struct grant* grant) {
  struct space* space = grant->space;

  kref_get(&grant->references);
  grant_forget(grant);  // Nothing maps the chunks when the wiper gets them.
  table_remove(grant);
  grant_put(grant);
  space_start_wiping(space);
  return 0;
}

static int make(const struct headpond_grant* request) {
  static const struct headpond_grantee nobody;
  struct space* space = find_space(request->device);
  struct headpond_space room;
  struct grant* grant;
  int error;

  if (!name_is_valid(request->name) || (request->flags & ~HEADPOND_PERSISTENT) || request->bytes == 0 ||
      request->bytes % HEADPOND_CHUNK_BYTES != 0)
    return -EINVAL;
  if (!space) return -ENXIO;
  space_describe(space, &room);
  if (request->bytes > room.free_bytes + room.wiping_bytes) return -ENOSPC;
  grant = grant_new(space, request);
  if (IS_ERR(grant)) return (int)PTR_ERR(grant);
  error = table_add(grant, request->flags & HEADPOND_PERSISTENT);
  if (error) {
    grant_forget(grant);
    return error;
  }
  error = grant_admit(grant, &nobody, 0);
  if (error) release(grant);
  return error;
}

static int change(unsigned int call, const struct headpond_grant* request) {
  struct grant* grant;

  if (!name_is_valid(request->name) || !grantee_is_valid(&request->grantee) ||
      request->lease_seconds > HEADPOND_MAX_LEASE_SECONDS)
    return -EINVAL;
  grant = grant_find(request->name);
  if (!grant) return -ENOENT;
  if (call == HEADPOND_GIVE) return grant_give(grant, &request->grantee, request->lease_seconds);
  return call == HEADPOND_RENEW ? grant_renew(grant, request->lease_seconds) : release(grant);
}

static int dispatch(unsigned int call, union request* request) {
  switch (call) {
    case HEADPOND_ATTACH: return attach(&request->attach);
    case HEADPOND_DETACH: return detach(request->space.device);
    case HEADPOND_NEXT_DEVICE: return next_device(&request->space);
    case HEADPOND_NEXT_GRANT: return next_grant(&request->grant);
    case HEADPOND_MAKE: return make(&request->grant);
    case HEADPOND_GIVE:
    case HEADPOND_RENEW:
    case HEADPOND_RELEASE: return change(call, &request->grant);
    default: return -ENOTTY;
  }
}

static long control(struct file* file, unsigned int call, unsigned long argument) {
  void __user* address = (void __user*)argument;
  const size_t bytes = _IOC_SIZE(call);
  union request request;
  int error;

  if (!capable(CAP_SYS_ADMIN)) return -EPERM;
  if (call == HEADPOND_GET_VERSION) return HEADPOND_CONTROLLER_VERSION;
  if (bytes > sizeof(request)) return -ENOTTY;
  if (copy_from_user(&request, address, bytes)) return -EFAULT;
  if (mutex_lock_killable(&control_mutex)) return -EINTR;
  error = dispatch(call, &request);
  mutex_unlock(&control_mutex);
  if (!error && (_IOC_DIR(call) & _IOC_READ) && copy_to_user(address, &request, bytes)) return -EFAULT;
  return error;
}

static const struct file_operations control_operations = {
    .owner = THIS_MODULE, .unlocked_ioctl = control, .compat_ioctl = compat_ptr_ioctl};

static struct miscdevice control_node = {
    .minor = MISC_DYNAMIC_MINOR, .name = HEADPOND_CONTROL_NODE, .fops = &control_operations, .mode = 0600};

static int __init start(void) {
  int error = grants_start();

  if (error) return error;
  error = misc_register(&control_node);
  if (error) grants_stop();
  return error;
}

// Attached devices and open nodes hold the module, so none is left.
static void __exit stop(void) {
  misc_deregister(&control_node);
  grants_stop();
  xa_destroy(&spaces);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Lets jobs share a DAX device, each mapping only its own grant");
MODULE_LICENSE("GPL");
