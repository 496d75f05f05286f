// Two ranks share files through MPI-IO: independently, collectively, and by the shared file pointer.
#include <mpi.h>

#include "tests/applications/expect.h"

enum { kRanks = 2, kCount = 30000 };

static int rank, values[kCount];

static MPI_File open_file(const char* name, int mode) {
  MPI_File file;
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR | mode, MPI_INFO_NULL, &file);
  return file;
}

static void publish(MPI_File file) {
  MPI_File_sync(file);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_File_sync(file);
}

static void write_blocks(void) {
  MPI_File file = open_file("blocks", MPI_MODE_EXCL);
  MPI_Request request;
  for (int index = 0; index < kCount; ++index) values[index] = rank * kCount + index;
  MPI_File_iwrite_at(file, rank * (MPI_Offset)sizeof values, values, kCount, MPI_INT, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  publish(file);
  MPI_File_read_at(file, !rank * (MPI_Offset)sizeof values, values, kCount, MPI_INT, MPI_STATUS_IGNORE);
  for (int index = 0; index < kCount; ++index) EXPECT(values[index] == !rank * kCount + index);
  MPI_File_close(&file);
}

// Independent strided writes read, change and write back whole stretches, under record locks.
static void write_stripes(const char* name, int collective) {
  MPI_File file = open_file(name, 0);
  MPI_Datatype every_other;
  MPI_Type_vector(kCount, 1, kRanks, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  for (int index = 0; index < kCount; ++index) values[index] = index * kRanks + rank;
  MPI_File_set_view(file, rank * (MPI_Offset)sizeof(int), MPI_INT, every_other, "native", MPI_INFO_NULL);
  (collective ? MPI_File_write_all : MPI_File_write)(file, values, kCount, MPI_INT, MPI_STATUS_IGNORE);
  publish(file);
  MPI_File_set_view(file, !rank * (MPI_Offset)sizeof(int), MPI_INT, every_other, "native", MPI_INFO_NULL);
  (collective ? MPI_File_read_all : MPI_File_read)(file, values, kCount, MPI_INT, MPI_STATUS_IGNORE);
  for (int index = 0; index < kCount; ++index) EXPECT(values[index] == index * kRanks + !rank);
  MPI_File_close(&file);
}

static void write_in_turn(const char* name, int mode) {
  MPI_File file = open_file(name, mode);
  MPI_Offset size;
  MPI_File_write_ordered(file, rank == 0 ? "zero" : "one\n", 4, MPI_CHAR, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
  for (int round = 0; round < 10; ++round) MPI_File_write_shared(file, "+", 1, MPI_CHAR, MPI_STATUS_IGNORE);
  publish(file);
  MPI_File_get_size(file, &size);
  EXPECT(size == 28);
  MPI_File_close(&file);
}

int main(int count, char** arguments) {
  int ranks;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  EXPECT(ranks == kRanks);
  write_blocks();
  write_stripes("independent", 0);
  write_stripes("collective", 1);
  write_in_turn("ordered", 0);
  write_in_turn("scratch", MPI_MODE_DELETE_ON_CLOSE);
  return MPI_Finalize();
}
