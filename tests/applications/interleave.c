// Two ranks write alternate blocks of one file, one after the other and with no sync between: the second's
// strided write must leave the first's blocks alone. Usage: interleave FILE collective|independent
#include <mpi.h>
#include <string.h>

enum { kBlock = 64, kBlocks = 100 };

int main(int count, char** arguments) {
  int rank;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File file;
  MPI_File_open(MPI_COMM_WORLD, arguments[1], MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  static char bytes[kBlock * kBlocks];
  for (size_t index = 0; index < sizeof(bytes); ++index) bytes[index] = (char)('a' + rank);
  for (MPI_Offset block = 0; rank == 1 && block < kBlocks; ++block)
    MPI_File_write_at(file, (2 * block + 1) * kBlock, bytes, kBlock, MPI_BYTE, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);

  MPI_Datatype even_blocks;
  MPI_Type_vector(kBlocks, kBlock, 2 * kBlock, MPI_BYTE, &even_blocks);
  MPI_Type_commit(&even_blocks);
  MPI_File_set_view(file, 0, MPI_BYTE, even_blocks, "native", MPI_INFO_NULL);
  if (strcmp(arguments[2], "collective") == 0) {
    MPI_File_write_all(file, bytes, rank == 0 ? (int)sizeof(bytes) : 0, MPI_BYTE, MPI_STATUS_IGNORE);
  } else if (rank == 0) {
    MPI_File_write(file, bytes, (int)sizeof(bytes), MPI_BYTE, MPI_STATUS_IGNORE);
  }
  MPI_File_close(&file);
  return MPI_Finalize();
}
