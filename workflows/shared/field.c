// All ranks write one file, or read it back. It is an ordinary MPI program that knows nothing of Headpond.
//
//   field write DIRECTORY STEPS          DIRECTORY/field.raw with MPI-IO, and field.h5 with parallel HDF5
//   field read DIRECTORY STEPS SHIFT     each rank checks what the rank SHIFT places after it wrote
//
// Each step is a row of tiles, one for each rank. So the ranks' pieces alternate in the file, unaligned.

#include <hdf5.h>
#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kRows = 512, kColumns = 509 };

typedef struct {
  const char* directory;
  bool writes;
  int steps, tiles, tile;
} Run;

static double cells[kRows][kColumns];

// Passes on the result of an HDF5 call. If that is a failure, HDF5 has already said why.
static long must(long result) {
  if (result < 0) MPI_Abort(MPI_COMM_WORLD, 1);
  return result;
}

// No two cells of a run are equal, and none is zero, so one that is misplaced or missing shows.
static double cell(const Run* run, long step, long row, long column) {
  return (double)(((step * kRows + row) * run->tiles + run->tile) * kColumns + column + 1);
}

static void fill(const Run* run, int step) {
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column)
      cells[row][column] = run->writes ? cell(run, step, row, column) : 0;
  }
}

static void check(const Run* run, int step, const char* path) {
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column) {
      if (cells[row][column] == cell(run, step, row, column)) continue;
      fprintf(stderr, "field: %s: step %d, tile %d, row %d is wrong\n", path, step, run->tile, row);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
}

// Reads are independent. In a collective one, the ranks that wrote a part of the file would read it for all.
static void with_mpi_io(const Run* run) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/field.raw", run->directory);
  const int whole[] = {kRows, kColumns * run->tiles};
  const int part[] = {kRows, kColumns};
  const int corner[] = {0, kColumns * run->tile};
  MPI_Datatype tile = MPI_DATATYPE_NULL;
  MPI_Type_create_subarray(2, whole, part, corner, MPI_ORDER_C, MPI_DOUBLE, &tile);
  MPI_Type_commit(&tile);

  MPI_File file = MPI_FILE_NULL;
  const int mode = run->writes ? MPI_MODE_CREATE | MPI_MODE_WRONLY : MPI_MODE_RDONLY;
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(MPI_COMM_WORLD, path, mode, MPI_INFO_NULL, &file);
  MPI_File_set_view(file, 0, MPI_DOUBLE, tile, "native", MPI_INFO_NULL);
  for (int step = 0; step < run->steps; ++step) {
    fill(run, step);
    if (run->writes) {
      MPI_File_write_all(file, cells, kRows * kColumns, MPI_DOUBLE, MPI_STATUS_IGNORE);
    } else {
      MPI_File_read(file, cells, kRows * kColumns, MPI_DOUBLE, MPI_STATUS_IGNORE);
      check(run, step, path);
    }
  }
  MPI_File_close(&file);
  MPI_Type_free(&tile);
}

// Without times in it, every run's file has the same bytes.
static hid_t create_set(hid_t file, const char* name, hid_t space) {
  const hid_t creation = must(H5Pcreate(H5P_DATASET_CREATE));
  must(H5Pset_obj_track_times(creation, false));
  const hid_t set = must(H5Dcreate2(file, name, H5T_IEEE_F64LE, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  H5Pclose(creation);
  return set;
}

static void with_hdf5(const Run* run) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/field.h5", run->directory);
  const hsize_t whole[] = {kRows, (hsize_t)kColumns * run->tiles};
  const hsize_t part[] = {kRows, kColumns};
  const hsize_t corner[] = {0, (hsize_t)kColumns * run->tile};
  const hid_t in_memory = must(H5Screate_simple(2, part, NULL));
  const hid_t in_file = must(H5Screate_simple(2, whole, NULL));
  must(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, corner, NULL, part, NULL));
  const hid_t collective = must(H5Pcreate(H5P_DATASET_XFER));
  must(H5Pset_dxpl_mpio(collective, H5FD_MPIO_COLLECTIVE));

  const hid_t access = must(H5Pcreate(H5P_FILE_ACCESS));
  must(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
  const hid_t file = must(run->writes ? H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access)
                                      : H5Fopen(path, H5F_ACC_RDONLY, access));
  for (int step = 0; step < run->steps; ++step) {
    char name[32];
    snprintf(name, sizeof name, "step-%d", step);
    const hid_t set = run->writes ? create_set(file, name, in_file) : must(H5Dopen2(file, name, H5P_DEFAULT));
    fill(run, step);
    if (run->writes) {
      must(H5Dwrite(set, H5T_NATIVE_DOUBLE, in_memory, in_file, collective, cells));
    } else {
      must(H5Dread(set, H5T_NATIVE_DOUBLE, in_memory, in_file, H5P_DEFAULT, cells));
      check(run, step, path);
    }
    must(H5Dclose(set));
  }
  must(H5Fclose(file));
  H5Pclose(access);
  H5Pclose(collective);
  H5Sclose(in_file);
  H5Sclose(in_memory);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const bool writes = argc == 4 && strcmp(argv[1], "write") == 0;
  if (!writes && (argc != 5 || strcmp(argv[1], "read") != 0)) {
    fputs("usage: field write DIRECTORY STEPS | field read DIRECTORY STEPS SHIFT\n", stderr);
    return 2;
  }
  Run run = {.directory = argv[2], .writes = writes, .steps = (int)strtol(argv[3], NULL, 10)};
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &run.tiles);
  run.tile = (int)((rank + (writes ? 0 : strtoul(argv[4], NULL, 10))) % run.tiles);
  with_mpi_io(&run);
  with_hdf5(&run);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) printf("%d steps were %s by %d ranks\n", run.steps, writes ? "written" : "read", run.tiles);
  MPI_Finalize();
  return 0;
}
