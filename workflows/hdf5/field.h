// The field that is written: a row of square tiles, one for each rank. A node's file has its ranks' tiles.
#pragma once

#include <stdio.h>
#include <stdlib.h>

enum { kTileSide = 512 };

// No two cells of a run are equal, so one that is misplaced or stale shows.
static inline double cell(long step, long row, long column, long tiles) {
  return (double)((step * kTileSide + row) * tiles * kTileSide + column);
}

// Passes on the result of an HDF5 call. If that is a failure, HDF5 has already said why.
static inline long must(long result) {
  if (result < 0) exit(1);
  return result;
}
