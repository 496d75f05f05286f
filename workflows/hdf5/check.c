// Reads what `write` wrote, in one process and without MPI-IO, and checks every cell.
//
//   check DIRECTORY STEPS NODES RANKS_ON_EACH

#include <hdf5.h>
#include <limits.h>
#include <stdbool.h>

#include "field.h"

typedef struct {
  long steps, nodes, ranks;
} Run;

static bool step_is_right(hid_t file, long step, long node, const Run* run) {
  const long columns = run->ranks * kTileSide;
  char name[32];
  snprintf(name, sizeof name, "step-%ld", step);
  const hid_t set = must(H5Dopen2(file, name, H5P_DEFAULT));
  const hid_t space = must(H5Dget_space(set));
  double* cells = calloc(kTileSide * columns, sizeof(double));
  bool right = cells != NULL && H5Sget_simple_extent_npoints(space) == kTileSide * columns &&
               H5Dread(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, cells) >= 0;
  for (long i = 0; right && i < kTileSide * columns; ++i) {
    right = cells[i] == cell(step, i / columns, node * columns + i % columns, run->nodes * run->ranks);
  }
  free(cells);
  H5Sclose(space);
  H5Dclose(set);
  return right;
}

int main(int argc, char** argv) {
  if (argc != 5) {
    fputs("usage: check DIRECTORY STEPS NODES RANKS_ON_EACH\n", stderr);
    return 2;
  }
  const Run run = {strtol(argv[2], NULL, 10), strtol(argv[3], NULL, 10), strtol(argv[4], NULL, 10)};
  for (long node = 0; node < run.nodes; ++node) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/node-%ld.h5", argv[1], node);
    const hid_t file = must(H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT));
    for (long step = 0; step < run.steps; ++step) {
      if (step_is_right(file, step, node, &run)) continue;
      fprintf(stderr, "check: %s: step-%ld is not what %ld ranks write\n", path, step, run.ranks);
      return 1;
    }
    H5Fclose(file);
  }
  return 0;
}
