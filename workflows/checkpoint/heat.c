// Heat diffusion on a square plate, by explicit finite differences. Each MPI rank owns a band of rows.
// It is an ordinary MPI program that knows nothing of Headpond.
//
//   heat [--per-rank] PLATE CHECKPOINT_DIR LAST_STEP INTERVAL [CHECKPOINT_TO_RESTART_FROM]
//
// A checkpoint is a header and then the whole plate, row by row, so any number of ranks can read it.
// With --per-rank each has a file of its own, CHECKPOINT.RANK, as storage that is local to a node requires.

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { kMaxSpots = 64, kMaxSize = 1 << 16 };
static const char kMagic[8] = "heat v1";
static const double kDiffusion = 0.2;  // The scheme is stable up to 0.25.

typedef struct {
  long row, column, radius;
  double degrees;
} Spot;

typedef struct {
  long size;
  int spot_count;
  Spot spots[kMaxSpots];
} Plate;

// Rows 1 to `rows` of `cells` are this rank's. Rows 0 and `rows` + 1 are copies of its neighbours'.
typedef struct {
  long size, first_row, rows;
  double *cells, *next;
} Band;

typedef struct {
  char magic[8];
  int64_t size, step;
} Header;

static int rank, ranks;
static bool per_rank;

static _Noreturn void fail(const char* subject, const char* reason) {
  fprintf(stderr, "heat: %s: %s\n", subject, reason);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

static long parse_count(const char* text) {
  char* end = NULL;
  const long count = strtol(text, &end, 10);
  if (*end != '\0' || count < 1) fail(text, "not a positive number");
  return count;
}

static Plate read_plate(const char* path) {
  FILE* file = fopen(path, "r");
  if (file == NULL) fail(path, strerror(errno));
  Plate plate = {0};
  char line[256];
  while (fgets(line, sizeof line, file) != NULL) {
    Spot spot;
    if (sscanf(line, " spot %ld %ld %ld %lf", &spot.row, &spot.column, &spot.radius, &spot.degrees) == 4) {
      if (plate.spot_count == kMaxSpots) fail(path, "more than 64 spots");
      plate.spots[plate.spot_count++] = spot;
    } else if (sscanf(line, " size %ld", &plate.size) != 1 && !strchr("#", line[strspn(line, " \t\r\n")])) {
      fail(path, "a line is neither a size, a spot nor a comment");
    }
  }
  fclose(file);
  if (plate.size < ranks || plate.size > kMaxSize) fail(path, "needs a size from one row per rank to 65536");
  return plate;
}

static Band make_band(const Plate* plate) {
  Band band = {.size = plate->size, .first_row = plate->size * rank / ranks};
  band.rows = plate->size * (rank + 1) / ranks - band.first_row;
  band.cells = calloc((band.rows + 2) * band.size, sizeof(double));
  band.next = calloc((band.rows + 2) * band.size, sizeof(double));
  if (band.cells == NULL || band.next == NULL) fail("the plate", "out of memory");
  for (const Spot* spot = plate->spots; spot < plate->spots + plate->spot_count; ++spot) {
    for (long row = 0; row < band.rows; ++row) {
      for (long column = 1; column < band.size - 1; ++column) {
        const long down = band.first_row + row - spot->row;
        const long across = column - spot->column;
        if (down * down + across * across <= spot->radius * spot->radius) {
          band.cells[(row + 1) * band.size + column] = spot->degrees;
        }
      }
    }
  }
  return band;
}

static void advance(Band* band) {
  const int width = (int)band->size;
  const int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
  const int below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
  double* cells = band->cells;
  MPI_Sendrecv(cells + width, width, MPI_DOUBLE, above, 0, cells + (band->rows + 1) * width, width,
               MPI_DOUBLE, below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(cells + band->rows * width, width, MPI_DOUBLE, below, 1, cells, width, MPI_DOUBLE, above, 1,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (long row = 1; row <= band->rows; ++row) {
    for (long i = row * width + 1; i < (row + 1) * width - 1; ++i) {
      const double around = cells[i - width] + cells[i + width] + cells[i - 1] + cells[i + 1];
      band->next[i] = cells[i] + kDiffusion * (around - 4 * cells[i]);
    }
  }
  band->cells = band->next;
  band->next = cells;
}

typedef enum { kRead, kWrite } Direction;

static void transfer(Direction direction, int fd, const char* path, void* data, size_t bytes, off_t offset) {
  for (size_t done = 0; done < bytes;) {
    char* rest = (char*)data + done;
    const ssize_t moved = direction == kRead ? pread(fd, rest, bytes - done, offset + (off_t)done)
                                             : pwrite(fd, rest, bytes - done, offset + (off_t)done);
    if (moved <= 0) fail(path, moved == 0 ? "the file is too short" : strerror(errno));
    done += moved;
  }
}

static void transfer_band(Direction direction, int fd, const char* path, const Band* band) {
  const size_t row_bytes = band->size * sizeof(double);
  transfer(direction, fd, path, band->cells + band->size, band->rows * row_bytes,
           (off_t)(sizeof(Header) + (per_rank ? 0 : band->first_row * row_bytes)));
}

static void add_rank(char path[PATH_MAX]) {
  const int length = (int)strlen(path);
  if (per_rank && snprintf(path + length, PATH_MAX - length, ".%d", rank) >= PATH_MAX - length) {
    fail(path, strerror(ENAMETOOLONG));
  }
}

// A checkpoint gets its name only when every part of it is synced.
static void write_checkpoint(const Band* band, const char* directory, long step) {
  char path[PATH_MAX];
  char partial[PATH_MAX];
  if (snprintf(path, sizeof path, "%s/step-%ld", directory, step) >= PATH_MAX ||
      snprintf(partial, sizeof partial, "%s.partial", path) >= PATH_MAX) {
    fail(directory, strerror(ENAMETOOLONG));
  }
  add_rank(path);
  add_rank(partial);
  const bool owns_file = rank == 0 || per_rank;
  const int fd = open(partial, O_WRONLY | O_CREAT, 0666);
  if (fd < 0) fail(partial, strerror(errno));
  if (owns_file) {
    Header header = {.size = band->size, .step = step};
    memcpy(header.magic, kMagic, sizeof kMagic);
    transfer(kWrite, fd, partial, &header, sizeof header, 0);
  }
  transfer_band(kWrite, fd, partial, band);
  if (fsync(fd) != 0 || close(fd) != 0) fail(partial, strerror(errno));
  MPI_Barrier(MPI_COMM_WORLD);
  if (!owns_file) return;
  if (rename(partial, path) != 0) fail(path, strerror(errno));
  const int parent = open(directory, O_RDONLY | O_DIRECTORY);  // The new name has to be synced too.
  if (parent < 0 || fsync(parent) != 0 || close(parent) != 0) fail(directory, strerror(errno));
}

// Returns the step at which the checkpoint was written.
static long read_checkpoint(Band* band, const char* checkpoint) {
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s", checkpoint) >= PATH_MAX) fail(checkpoint, strerror(ENAMETOOLONG));
  add_rank(path);
  const int fd = open(path, O_RDONLY);
  if (fd < 0) fail(path, strerror(errno));
  Header header;
  transfer(kRead, fd, path, &header, sizeof header, 0);
  if (memcmp(header.magic, kMagic, sizeof kMagic) != 0) fail(path, "not a checkpoint of this version");
  if (header.size != band->size) fail(path, "a checkpoint of a plate of another size");
  transfer_band(kRead, fd, path, band);
  close(fd);
  return header.step;
}

static void report(const Band* band, long step, double seconds) {
  double hottest = 0;
  for (long i = band->size; i < (band->rows + 1) * band->size; ++i) {
    if (band->cells[i] > hottest) hottest = band->cells[i];
  }
  double peak = 0;
  MPI_Reduce(&hottest, &peak, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
  if (rank != 0) return;
  printf("step %ld: peak %.3f degrees, checkpoint by %d ranks in %.1f ms\n", step, peak, ranks,
         seconds * 1e3);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  per_rank = argc > 1 && strcmp(argv[1], "--per-rank") == 0;
  argc -= per_rank;
  argv += per_rank;
  if (argc != 5 && argc != 6)
    fail("usage", "heat [--per-rank] PLATE CHECKPOINT_DIR LAST_STEP INTERVAL [CHECKPOINT]");
  const char* directory = argv[2];
  const long last_step = parse_count(argv[3]);
  const long interval = parse_count(argv[4]);
  const Plate plate = read_plate(argv[1]);
  Band band = make_band(&plate);
  if (mkdir(directory, 0777) != 0 && errno != EEXIST) fail(directory, strerror(errno));

  long step = argc == 6 ? read_checkpoint(&band, argv[5]) : 0;
  while (step < last_step) {
    advance(&band);
    ++step;
    if (step % interval != 0 && step != last_step) continue;
    MPI_Barrier(MPI_COMM_WORLD);  // So that the time is the checkpoint's alone.
    const double start = MPI_Wtime();
    write_checkpoint(&band, directory, step);
    report(&band, step, MPI_Wtime() - start);
  }
  free(band.cells);
  free(band.next);
  MPI_Finalize();
  return 0;
}
