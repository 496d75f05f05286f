// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A device's memory: finding it, and wiping what grants give back.
#include <linux/libnvdimm.h>
#include <linux/mman.h>
#include <linux/sched.h>
#include <linux/string.h>

#include "compat.h"
#include "controller.h"

// A device's page has one reference while nobody uses it. Asked only once no mapping is left, so no more
// can be taken.
bool chunk_is_pinned(const struct space* space, u32 chunk) {
  const unsigned long first = space->first_pfn + chunk * CHUNK_PAGES;

  for (unsigned long pfn = first; pfn < first + CHUNK_PAGES;) {
    struct folio* folio = page_folio(pfn_to_page(pfn));

    if (folio_ref_count(folio) > 1) return true;
    pfn = folio_pfn(folio) + folio_nr_pages(folio);
  }
  return false;
}

static void wipe_chunk(struct space* space, u32 chunk) {
  char* start = page_to_virt(pfn_to_page(space->first_pfn + chunk * CHUNK_PAGES));

  for (size_t offset = 0; offset < HEADPOND_CHUNK_BYTES; offset += PAGE_SIZE)
    memcpy_flushcache(start + offset, page_address(ZERO_PAGE(0)), PAGE_SIZE);
  pmem_wmb();  // The zeros are durable before the table says so.
  table_mark_wiped(space, chunk);
}

// A pinned chunk is left for later: the I/O, or the pipe, that holds it would reach its next owner's data.
static void wipe(struct work_struct* work) {
  struct space* space = container_of(to_delayed_work(work), struct space, wiper);
  u32 pinned = 0;

  for (u32 chunk = 0; chunk < space->chunk_count && !READ_ONCE(space->detaching); ++chunk) {
    if (table_owner(space, chunk) != OWNER_WIPER) continue;
    if (chunk_is_pinned(space, chunk)) {
      ++pinned;
    } else {
      wipe_chunk(space, chunk);
    }
    cond_resched();
  }
  WRITE_ONCE(space->pinned_chunks, pinned);
  if (pinned != 0) queue_delayed_work(system_unbound_wq, &space->wiper, HZ);
}

void space_start_wiping(struct space* space) { mod_delayed_work(system_unbound_wq, &space->wiper, 0); }

void space_describe(const struct space* space, struct headpond_space* result) {
  *result = (struct headpond_space){
      .index = space->index, .device = space->device, .bytes = space->chunk_count * HEADPOND_CHUNK_BYTES};
  for (u32 chunk = 0; chunk < space->chunk_count; ++chunk) {
    const u16 owner = table_owner(space, chunk);

    if (owner == OWNER_NONE) result->free_bytes += HEADPOND_CHUNK_BYTES;
    if (owner == OWNER_WIPER) result->wiping_bytes += HEADPOND_CHUNK_BYTES;
  }
  result->pinned_bytes = min(READ_ONCE(space->pinned_chunks) * HEADPOND_CHUNK_BYTES, result->wiping_bytes);
}

// 0 if nothing is there.
static unsigned long pfn_at(unsigned long address) {
  struct page* page;
  unsigned long pfn;

  if (get_user_pages_fast(address, 1, FOLL_WRITE, &page) != 1) return 0;
  pfn = page_to_pfn(page);
  put_page(page);
  return pfn;
}

// The devdax driver tells no other module where a device lies, so map it for a moment and look.
static int locate(struct space* space, struct file* file, u64 bytes, unsigned long* first) {
  const unsigned long address = vm_mmap(file, 0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, 0);
  unsigned long last;

  if (IS_ERR_VALUE(address)) return (int)address;
  *first = pfn_at(address);
  last = pfn_at(address + bytes - PAGE_SIZE);
  vm_munmap(address, bytes);
  if (*first == 0 || last != *first + PHYS_PFN(bytes) - 1) return -ENODEV;
  space->pagemap = get_dev_pagemap(*first, NULL);
  if (!space->pagemap) return -ENODEV;
  if (space->pagemap->type == MEMORY_DEVICE_GENERIC && space->pagemap->nr_range == 1 &&
      PFN_PHYS(last) < space->pagemap->range.end)
    return 0;
  put_dev_pagemap(space->pagemap);
  return -ENODEV;
}

int space_open(struct space* space, struct file* file, const struct headpond_attach* request) {
  unsigned long first_pfn;
  int error;

  if (!S_ISCHR(file_inode(file)->i_mode) || !IS_DAX(file->f_mapping->host)) return -ENODEV;
  if (!PAGE_ALIGNED(request->bytes)) return -EINVAL;
  if (request->bytes < 2 * HEADPOND_CHUNK_BYTES) return -ENOSPC;
  error = locate(space, file, request->bytes, &first_pfn);
  if (error) return error;
  INIT_DELAYED_WORK(&space->wiper, wipe);
  error = table_open(space, first_pfn, request->bytes, request->flags & HEADPOND_ERASE);
  if (error) put_dev_pagemap(space->pagemap);
  return error;
}

// The table says where the wiper is to go on.
void space_close(struct space* space) {
  WRITE_ONCE(space->detaching, true);
  cancel_delayed_work_sync(&space->wiper);
  put_dev_pagemap(space->pagemap);
}
