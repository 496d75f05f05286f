// usage: profiled DIRECTORY
// A job whose I/O is known to the byte, for Darshan to count. It uses MPI if it is compiled with -DWITH_MPI.
// DIRECTORY needs in/mesh of 1 MiB, and the directories out and tmp. The variables `odd` and `worse` add
// files with those names: for the first, in/$odd of 1 MiB and a directory $odd must exist.
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { kPieceBytes = 1 << 16 };
static char piece[kPieceBytes];

static void move_pieces(const char* directory, const char* name, int flags, int count) {
  char* path = NULL;
  if (asprintf(&path, "%s/%s", directory, name) < 0) err(1, "asprintf");
  const int file = open(path, flags, 0644);
  for (int index = 0; index < count; ++index) {
    if ((flags == O_RDONLY ? read(file, piece, kPieceBytes) : write(file, piece, kPieceBytes)) != kPieceBytes)
      err(1, "%s", path);
  }
  close(file);
  free(path);
}

static void write_report(void) {
  FILE* report = fopen("out/report.new", "we");
  if (report == NULL) err(1, "out/report.new");
  for (int line = 0; line < 5; ++line) fwrite("converged\n", 10, 1, report);
  if (fclose(report) != 0 || rename("out/report.new", "out/report") != 0) err(1, "out/report");
}

int main(int argc, char** argv) {
  int rank = 0;
#ifdef WITH_MPI
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
  if (argc != 2 || chdir(argv[1]) != 0) errx(2, "usage: profiled DIRECTORY");
  char own[16];
  snprintf(own, sizeof own, "rank-%d", rank);
  move_pieces("in", "mesh", O_RDONLY, 16);
  move_pieces("tmp", own, O_WRONLY | O_CREAT, 128);
  move_pieces("tmp", own, O_RDONLY, 128);
  move_pieces("out", own, O_WRONLY | O_CREAT, 64);
  if (rank == 0) write_report();
  const char* odd = getenv("odd");
  const char* worse = getenv("worse");
  if (rank == 0 && odd != NULL) move_pieces("in", odd, O_RDONLY, 16);
  if (rank == 0 && odd != NULL) move_pieces(odd, "result", O_WRONLY | O_CREAT, 1);
  if (rank == 0 && worse != NULL) move_pieces(".", worse, O_WRONLY | O_CREAT, 1);
  if (rank < 2) move_pieces("out", "pair", O_WRONLY | O_CREAT, 1);
#ifdef WITH_MPI
  MPI_File field = MPI_FILE_NULL;
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(MPI_COMM_WORLD, "field", MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &field);
  MPI_File_write_at(field, (MPI_Offset)rank * kPieceBytes, piece, kPieceBytes, MPI_BYTE, MPI_STATUS_IGNORE);
  MPI_File_close(&field);
  MPI_Finalize();
#endif
  char scratch[32];
  snprintf(scratch, sizeof scratch, "tmp/%s", own);
  return unlink(scratch) == 0 ? 0 : 1;
}
