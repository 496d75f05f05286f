// Puts memory behind the pool and the state file before it is used, so that running out gives ENOSPC and
// never SIGBUS. Every function keeps the contents, needs no lock, and returns false if there is no memory.
#pragma once

#include "fs/volume.h"

namespace headpond::fs {

// Address space that is aligned for huge pages, or a negative errno.
long reserve_addresses(uint64_t bytes);

// For a mapped chunk of a file on tmpfs, which must have one small page already.
bool make_huge_page(char* chunk);

bool back_range(Volume& volume, Offset offset, uint64_t bytes);

// A chunk of the pool or the heap, with its ChunkState and its part of the class table.
bool back_chunk(Volume& volume, uint32_t chunk);

// The shadows of the inodes that a chunk could hold.
bool back_shadows(Volume& volume, uint32_t chunk);

// See Pool::back_more.
Result<bool> back_ahead(Volume& volume, uint64_t ahead_bytes);

}  // namespace headpond::fs
