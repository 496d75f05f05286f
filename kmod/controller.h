// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The controller's parts. Everything declared here requires the control mutex, unless it says otherwise.
#pragma once

#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/mm.h>
#include <linux/rwsem.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "uapi.h"

#define CHUNK_PAGES (HEADPOND_CHUNK_BYTES >> PAGE_SHIFT)

// An attached device.
struct space {
  u32 device;
  u32 index;
  struct dev_pagemap* pagemap;  // Holding it keeps the device's memory in place.
  struct table* table;
  unsigned long first_pfn;  // Of chunk 0.
  u32 chunk_count;

  struct delayed_work wiper;
  bool detaching;
  u32 pinned_chunks;  // That the wiper's last pass had to leave.
};

#define NO_SLOT U32_MAX

// Lasts until it is released and its last descriptor and mapping are gone.
struct grant {
  struct kref references;
  char name[HEADPOND_NAME_BYTES];
  struct space* space;  // May be freed once the grant is nobody's.
  u32 slot;             // In the table, if it is persistent.
  u32 minor;
  struct device* node;
  struct inode* inode;  // All mappings hang from this, whichever node they came by.
  struct delayed_work lease;

  // Opens and faults hold it for reading, so none that began in one tenure ends in the next.
  struct rw_semaphore lock;
  u64 tenure;  // Counts revocations.
  struct headpond_grantee grantee;
  time64_t lease_end;  // By the clock of ktime_get_seconds(), or 0.
  atomic_t opens;      // In this tenure.

  u32 chunk_count;
  u32 chunks[];  // Ascending.
};

// space.c
int space_open(struct space* space, struct file* file, const struct headpond_attach* request);
void space_close(struct space* space);
void space_describe(const struct space* space, struct headpond_space* result);
void space_start_wiping(struct space* space);
bool chunk_is_pinned(const struct space* space, u32 chunk);  // Needs no lock.

// table.c. Each change is durable on return, and whole or not at all after a crash.
#define OWNER_NONE 0  // Wiped. An owner from 1 to HEADPOND_MAX_PERSISTENT is a slot's number plus one.
#define OWNER_TRANSIENT 0xfffe
#define OWNER_WIPER 0xffff

int table_open(struct space* space, unsigned long first_pfn, u64 bytes, bool erase);
bool table_read_slot(const struct space* space, u32 slot, struct headpond_grant* result);
void table_find_chunks(struct grant* grant);
void table_drop_orphans(struct space* space);
int table_add(struct grant* grant, bool persistent);
void table_set_grantee(const struct grant* grant, const struct headpond_grantee* grantee);
void table_remove(const struct grant* grant);
// The wiper calls these two without the mutex. It alone changes the chunks that it owns.
u16 table_owner(const struct space* space, u32 chunk);
void table_mark_wiped(struct space* space, u32 chunk);

// grant.c
extern struct xarray grants;  // By minor.
int grants_start(void);
void grants_stop(void);
bool name_is_valid(const char name[HEADPOND_NAME_BYTES]);
bool grantee_is_valid(const struct headpond_grantee* grantee);
struct grant* grant_find(const char* name);
struct grant* grant_new(struct space* space, const struct headpond_grant* request);
int grant_give(struct grant* grant, const struct headpond_grantee* grantee, u32 lease_seconds);
int grant_renew(struct grant* grant, u32 lease_seconds);
int grant_admit(struct grant* grant, const struct headpond_grantee* grantee, u32 lease_seconds);
void grant_describe(struct grant* grant, struct headpond_grant* result);
void grant_forget(struct grant* grant);  // Revokes it, and leaves the table alone.
struct grant* grant_get(u32 minor);      // These two need no lock.
void grant_put(struct grant* grant);

// mapping.c
extern const struct file_operations grant_operations;
