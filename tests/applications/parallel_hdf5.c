// Each of two ranks writes one column of a table, in a contiguous and in a compressed data set.
#include <hdf5.h>

#include "tests/applications/expect.h"

enum { kRows = 5000 };

static void write_column(hid_t file, const char* name, hid_t layout, int rank) {
  static int column[kRows];
  for (int row = 0; row < kRows; ++row) column[row] = 2 * row + rank;
  const hid_t table = H5Screate_simple(2, (hsize_t[]){kRows, 2}, NULL);
  const hid_t memory = H5Screate_simple(1, (hsize_t[]){kRows}, NULL), transfer = H5Pcreate(H5P_DATASET_XFER);
  const hid_t set = H5Dcreate2(file, name, H5T_NATIVE_INT, table, H5P_DEFAULT, layout, H5P_DEFAULT);
  H5Sselect_hyperslab(table, H5S_SELECT_SET, (hsize_t[]){0, rank}, NULL, (hsize_t[]){kRows, 1}, NULL);
  H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
  EXPECT(H5Dwrite(set, H5T_NATIVE_INT, memory, table, transfer, column) >= 0 && H5Dclose(set) >= 0);
}

int main(int count, char** arguments) {
  int rank;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS), compressed = H5Pcreate(H5P_DATASET_CREATE);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_chunk(compressed, 2, (hsize_t[]){500, 2});
  H5Pset_deflate(compressed, 1);
  const hid_t file = H5Fcreate("table.h5", H5F_ACC_EXCL, H5P_DEFAULT, access);
  write_column(file, "plain", H5P_DEFAULT, rank);
  write_column(file, "compressed", compressed, rank);
  EXPECT(H5Fclose(file) >= 0);
  return MPI_Finalize();
}
