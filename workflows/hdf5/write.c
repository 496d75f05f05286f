// Writes a field with parallel HDF5. It is an ordinary MPI program that knows nothing of Headpond.
//
//   write DIRECTORY STEPS
//
// The ranks of each node share one file, DIRECTORY/node-N.h5, which gets a data set for each step.

#include <hdf5.h>
#include <limits.h>
#include <mpi.h>

#include "field.h"

static int rank_in(MPI_Comm group) {
  int rank = 0;
  MPI_Comm_rank(group, &rank);
  return rank;
}

static int size_of(MPI_Comm group) {
  int size = 0;
  MPI_Comm_size(group, &size);
  return size;
}

static hid_t create_file(const char* directory, int node, MPI_Comm neighbours) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/node-%d.h5", directory, node);
  const hid_t access = must(H5Pcreate(H5P_FILE_ACCESS));
  must(H5Pset_fapl_mpio(access, neighbours, MPI_INFO_NULL));
  const hid_t file = must(H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access));
  H5Pclose(access);
  return file;
}

// The tiles lie side by side, so the ranks' rows alternate in the file, and the write is collective.
static void write_step(hid_t file, long step, const double* tile, MPI_Comm neighbours) {
  const hsize_t whole[] = {kTileSide, (hsize_t)kTileSide * size_of(neighbours)};
  const hsize_t corner[] = {0, (hsize_t)kTileSide * rank_in(neighbours)};
  const hsize_t part[] = {kTileSide, kTileSide};
  const hid_t in_memory = must(H5Screate_simple(2, part, NULL));
  const hid_t in_file = must(H5Screate_simple(2, whole, NULL));
  const hid_t transfer = must(H5Pcreate(H5P_DATASET_XFER));
  char name[32];
  snprintf(name, sizeof name, "step-%ld", step);
  const hid_t set =
      must(H5Dcreate2(file, name, H5T_IEEE_F64LE, in_file, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  must(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, corner, NULL, part, NULL));
  must(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
  must(H5Dwrite(set, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, tile));
  must(H5Dclose(set));
  must(H5Fflush(file, H5F_SCOPE_GLOBAL));
  H5Pclose(transfer);
  H5Sclose(in_file);
  H5Sclose(in_memory);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (argc != 3) {
    fputs("usage: write DIRECTORY STEPS\n", stderr);
    return 2;
  }
  const long steps = strtol(argv[2], NULL, 10);

  // A buffer is local to its node, so only ranks that share a node may share a file.
  MPI_Comm neighbours = MPI_COMM_NULL;
  MPI_Comm across = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &neighbours);
  MPI_Comm_split(MPI_COMM_WORLD, rank_in(neighbours), 0, &across);
  int node = rank_in(across);
  MPI_Bcast(&node, 1, MPI_INT, 0, neighbours);

  const long first_column = ((long)node * size_of(neighbours) + rank_in(neighbours)) * kTileSide;
  const long tiles = size_of(MPI_COMM_WORLD);
  const hid_t file = create_file(argv[1], node, neighbours);
  static double tile[kTileSide][kTileSide];
  for (long step = 0; step < steps; ++step) {
    for (long row = 0; row < kTileSide; ++row) {
      for (long i = 0; i < kTileSide; ++i) tile[row][i] = cell(step, row, first_column + i, tiles);
    }
    write_step(file, step, &tile[0][0], neighbours);
  }
  must(H5Fclose(file));
  MPI_Finalize();
  return 0;
}
