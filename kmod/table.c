// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The table at the start of a device: who owns each chunk, and the persistent grants.
// docs/controller.md gives the format.
#include <linux/libnvdimm.h>
#include <linux/string.h>

#include "controller.h"

#define TABLE_MAGIC 0x544e415247445048ULL  // "HPDGRANT"
#define TABLE_VERSION 1

struct slot {
  char name[HEADPOND_NAME_BYTES];
  u32 chunk_count;  // 0 if the slot is free.
  struct headpond_grantee grantee;
  u8 reserved[16];
};

struct table {
  u64 magic;
  u32 version;  // 0 until the table is complete.
  u32 chunk_count;
  u64 data_offset;
  u8 reserved[4072];
  struct slot slots[HEADPOND_MAX_PERSISTENT];
  u16 owners[];
};

static_assert(sizeof(struct slot) == 128);
static_assert(offsetof(struct table, slots) == 4096);

static void persist(void* start, size_t bytes) {
  arch_wb_cache_pmem(start, bytes);
  pmem_wmb();
}

// One store, which a crash cannot tear.
#define COMMIT(field, value)          \
  do {                                \
    WRITE_ONCE(field, value);         \
    persist(&(field), sizeof(field)); \
  } while (0)

static u64 table_bytes(u64 chunk_count) { return sizeof(struct table) + chunk_count * sizeof(u16); }

static int format(struct table* table, u64 address, u64 bytes) {
  const u64 data_offset =
      ALIGN(address + table_bytes(bytes / HEADPOND_CHUNK_BYTES), HEADPOND_CHUNK_BYTES) - address;

  if (bytes < data_offset + HEADPOND_CHUNK_BYTES) return -ENOSPC;
  // From here on a crash leaves a table that is known to be unfinished.
  COMMIT(table->version, 0);
  COMMIT(table->magic, TABLE_MAGIC);
  table->chunk_count = (bytes - data_offset) / HEADPOND_CHUNK_BYTES;
  table->data_offset = data_offset;
  memset(table->reserved, 0, sizeof(table->reserved));
  memset(table->slots, 0, sizeof(table->slots));
  memset16(table->owners, OWNER_WIPER, table->chunk_count);
  persist(table, table_bytes(table->chunk_count));
  COMMIT(table->version, TABLE_VERSION);
  return 0;
}

static bool is_slot(u16 owner) { return owner != OWNER_NONE && owner <= HEADPOND_MAX_PERSISTENT; }

static int check(const struct table* table, u64 bytes) {
  u32* counts;
  int error = 0;

  if (table->version > TABLE_VERSION) return -EPROTONOSUPPORT;
  if (!PAGE_ALIGNED(table->data_offset) || table->data_offset < table_bytes(table->chunk_count) ||
      table->data_offset > bytes || table->chunk_count > (bytes - table->data_offset) / HEADPOND_CHUNK_BYTES)
    return -EUCLEAN;
  counts = kcalloc(HEADPOND_MAX_PERSISTENT, sizeof(*counts), GFP_KERNEL);
  if (!counts) return -ENOMEM;
  for (u32 chunk = 0; chunk < table->chunk_count; ++chunk) {
    const u16 owner = table->owners[chunk];

    if (is_slot(owner)) ++counts[owner - 1];
  }
  for (u32 index = 0; index < HEADPOND_MAX_PERSISTENT; ++index) {
    const struct slot* slot = &table->slots[index];

    if (slot->chunk_count != 0 && (slot->chunk_count != counts[index] || !name_is_valid(slot->name) ||
                                   !grantee_is_valid(&slot->grantee)))
      error = -EUCLEAN;
  }
  kfree(counts);
  return error;
}

// Writes only to a device that is blank, or that is to be erased.
int table_open(struct space* space, unsigned long first_pfn, u64 bytes, bool erase) {
  struct table* table = page_to_virt(pfn_to_page(first_pfn));
  const bool ours = table->magic == TABLE_MAGIC;
  int error;

  if (!erase && !ours && memchr_inv(table, 0, HEADPOND_CHUNK_BYTES)) return -EMEDIUMTYPE;
  error =
      erase || !ours || table->version == 0 ? format(table, PFN_PHYS(first_pfn), bytes) : check(table, bytes);
  if (error) return error;
  space->table = table;
  space->first_pfn = first_pfn + PHYS_PFN(table->data_offset);
  space->chunk_count = table->chunk_count;
  return 0;
}

u16 table_owner(const struct space* space, u32 chunk) { return READ_ONCE(space->table->owners[chunk]); }

void table_mark_wiped(struct space* space, u32 chunk) { COMMIT(space->table->owners[chunk], OWNER_NONE); }

bool table_read_slot(const struct space* space, u32 slot, struct headpond_grant* result) {
  const struct slot* stored = &space->table->slots[slot];

  memcpy(result->name, stored->name, sizeof(result->name));
  result->bytes = stored->chunk_count * HEADPOND_CHUNK_BYTES;
  result->grantee = stored->grantee;
  return result->bytes != 0;
}

// Fills the grant's list with the first chunks that `owner` has. Returns whether there were enough.
static bool collect(struct grant* grant, u16 owner) {
  u32 found = 0;

  for (u32 chunk = 0; chunk < grant->space->chunk_count && found < grant->chunk_count; ++chunk) {
    if (table_owner(grant->space, chunk) == owner) grant->chunks[found++] = chunk;
  }
  return found == grant->chunk_count;
}

void table_find_chunks(struct grant* grant) { collect(grant, grant->slot + 1); }

// Hands to the wiper what transient grants had, and what a crash left of a grant's making or release.
void table_drop_orphans(struct space* space) {
  struct table* table = space->table;

  for (u32 chunk = 0; chunk < space->chunk_count; ++chunk) {
    const u16 owner = table->owners[chunk];

    if (owner != OWNER_NONE && !(is_slot(owner) && table->slots[owner - 1].chunk_count != 0))
      WRITE_ONCE(table->owners[chunk], OWNER_WIPER);
  }
  persist(table->owners, space->chunk_count * sizeof(u16));
}

static void set_owner(const struct grant* grant, u16 owner) {
  u16* owners = grant->space->table->owners;
  const u32 first = grant->chunks[0], last = grant->chunks[grant->chunk_count - 1];

  for (u32 index = 0; index < grant->chunk_count; ++index) WRITE_ONCE(owners[grant->chunks[index]], owner);
  persist(owners + first, (last - first + 1) * sizeof(u16));
}

// EAGAIN if too few chunks are wiped.
int table_add(struct grant* grant, bool persistent) {
  struct slot* slots = grant->space->table->slots;
  u32 index = 0;

  if (!collect(grant, OWNER_NONE)) return -EAGAIN;
  if (!persistent) {
    set_owner(grant, OWNER_TRANSIENT);
    return 0;
  }
  while (slots[index].chunk_count != 0) {
    if (++index == HEADPOND_MAX_PERSISTENT) return -EDQUOT;
  }
  grant->slot = index;
  set_owner(grant, index + 1);
  memset(&slots[index], 0, sizeof(*slots));
  memcpy(slots[index].name, grant->name, sizeof(grant->name));
  persist(&slots[index], sizeof(*slots));  // The chunks and the name are durable before the slot counts.
  COMMIT(slots[index].chunk_count, grant->chunk_count);
  return 0;
}

void table_set_grantee(const struct grant* grant, const struct headpond_grantee* grantee) {
  struct headpond_grantee* stored;

  if (grant->slot == NO_SLOT) return;
  stored = &grant->space->table->slots[grant->slot].grantee;
  if (memcmp(stored, grantee, sizeof(*stored)) == 0) return;
  COMMIT(stored->access, 0);  // A crash must not pair the old access with the new user.
  COMMIT(stored->user, grantee->user);
  COMMIT(stored->group, grantee->group);
  COMMIT(stored->access, grantee->access);
}

void table_remove(const struct grant* grant) {
  if (grant->slot != NO_SLOT) COMMIT(grant->space->table->slots[grant->slot].chunk_count, 0);
  set_owner(grant, OWNER_WIPER);
}
