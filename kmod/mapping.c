// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What a holder can do with a grant's node: open it, ask its size, and map it.
#include <linux/cred.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "compat.h"
#include "controller.h"

// One open of a grant. Like a file's descriptor it can be passed on, and works until the next revocation.
struct hold {
  struct grant* grant;
  u64 tenure;
};

// Requires the grant's lock.
static bool is_revoked(const struct hold* hold) { return hold->tenure != hold->grant->tenure; }

static bool may_open(const struct headpond_grantee* grantee, const struct file* file) {
  const u32 access = grantee->access;
  const bool writing = file->f_mode & FMODE_WRITE;

  if (access == 0 || (writing && !(access & HEADPOND_WRITABLE))) return false;
  if ((access & HEADPOND_FOR_USER) && uid_eq(current_fsuid(), KUIDT_INIT(grantee->user))) return true;
  if (!writing && (access & HEADPOND_FOR_GROUP) && in_group_p(KGIDT_INIT(grantee->group))) return true;
  return capable(CAP_SYS_ADMIN);
}

static int open_grant(struct inode* node, struct file* file) {
  struct grant* grant = grant_get(iminor(node));
  struct hold* hold;
  bool allowed;

  if (!grant) return -ENXIO;
  hold = kmalloc(sizeof(*hold), GFP_KERNEL_ACCOUNT);
  if (!hold) {
    grant_put(grant);
    return -ENOMEM;
  }
  down_read(&grant->lock);
  *hold = (struct hold){grant, grant->tenure};
  allowed = may_open(&grant->grantee, file);
  if (allowed) atomic_inc(&grant->opens);
  up_read(&grant->lock);
  if (!allowed) {
    kfree(hold);
    grant_put(grant);
    return -EACCES;
  }
  file->private_data = hold;
  file->f_mapping = grant->inode->i_mapping;
  return 0;
}

static int close_grant(struct inode* node, struct file* file) {
  struct hold* hold = file->private_data;
  struct grant* grant = hold->grant;

  down_read(&grant->lock);
  if (!is_revoked(hold)) atomic_dec(&grant->opens);
  up_read(&grant->lock);
  kfree(hold);
  grant_put(grant);
  return 0;
}

// Requires the grant's lock.
static vm_fault_t insert(const struct grant* grant, struct vm_fault* fault, bool huge) {
  const struct vm_area_struct* area = fault->vma;
  const unsigned long start = fault->address & PMD_MASK;
  unsigned long pfn;

  if (fault->pgoff / CHUNK_PAGES >= grant->chunk_count) return VM_FAULT_SIGBUS;
  pfn = grant->space->first_pfn + grant->chunks[fault->pgoff / CHUNK_PAGES] * CHUNK_PAGES;
  if (!huge) return vmf_insert_pfn(fault->vma, fault->address, pfn + fault->pgoff % CHUNK_PAGES);
  // The huge page must be exactly one chunk, and lie within the mapping.
  if (start < area->vm_start || start + PMD_SIZE > area->vm_end || pfn % CHUNK_PAGES != 0 ||
      PHYS_PFN(fault->address - start) != fault->pgoff % CHUNK_PAGES)
    return VM_FAULT_FALLBACK;
  return vmf_insert_pfn_pmd(fault, __pfn_to_pfn_t(pfn, HUGE_PFN_FLAGS), fault->flags & FAULT_FLAG_WRITE);
}

static vm_fault_t serve(struct vm_fault* fault, bool huge) {
  const struct hold* hold = fault->vma->vm_file->private_data;
  vm_fault_t result;

  down_read(&hold->grant->lock);
  result = is_revoked(hold) ? VM_FAULT_SIGBUS : insert(hold->grant, fault, huge);
  up_read(&hold->grant->lock);
  return result;
}

static vm_fault_t serve_small(struct vm_fault* fault) { return serve(fault, false); }

static vm_fault_t serve_huge(struct vm_fault* fault, fault_size_t size) {
  return size == HUGE_FAULT_SIZE ? serve(fault, true) : VM_FAULT_FALLBACK;
}

static const struct vm_operations_struct mapping_operations = {.fault = serve_small,
                                                               .huge_fault = serve_huge};

// The kernel itself refuses mmap and mprotect any writing through a descriptor that is read-only.
static int map_grant(struct file* file, struct vm_area_struct* area) {
  const struct hold* hold = file->private_data;
  const unsigned long pages = hold->grant->chunk_count * CHUNK_PAGES;
  bool revoked;

  if (!(area->vm_flags & VM_MAYSHARE)) return -EINVAL;
  if (area->vm_pgoff > pages || vma_pages(area) > pages - area->vm_pgoff) return -ENXIO;
  down_read(&hold->grant->lock);
  revoked = is_revoked(hold);
  up_read(&hold->grant->lock);
  if (revoked) return -EACCES;
  // VM_PFNMAP is what refuses long-term pins.
  vm_flags_set(area, VM_PFNMAP | VM_IO | VM_DONTEXPAND | VM_DONTDUMP);
  area->vm_ops = &mapping_operations;
  return 0;
}

static long ask_grant(struct file* file, unsigned int call, unsigned long argument) {
  const struct hold* hold = file->private_data;

  if (call != HEADPOND_GET_BYTES) return -ENOTTY;
  return put_user(hold->grant->chunk_count * HEADPOND_CHUNK_BYTES, (u64 __user*)argument);
}

const struct file_operations grant_operations = {
    .owner = THIS_MODULE,
    .open = open_grant,
    .release = close_grant,
    .mmap = map_grant,
    .get_unmapped_area = thp_get_unmapped_area,
    .unlocked_ioctl = ask_grant,
    .compat_ioctl = compat_ptr_ioctl,
};
