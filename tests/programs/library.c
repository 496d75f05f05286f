// Parts of libc that open files and walk directories by themselves, where wrapping functions sees nothing.
#include <dirent.h>
#include <dlfcn.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <gnu/lib-names.h>
#include <sys/statvfs.h>
#include <wordexp.h>

#include "tests/programs/scenario.h"

SCENARIO(streams_seek_update_and_hand_over_to_their_descriptor) {
  char line[16];
  FILE* stream = fopen(path("file"), "w+x");
  CHECK(stream != NULL && fputs("first\nsecond\n", stream) >= 0 && fseek(stream, 0, SEEK_SET) == 0);
  CHECK(fgets(line, sizeof line, stream) != NULL && fflush(stream) == 0);
  say(fileno(stream), "SE");
  FILE* tail = fdopen(open(path("file"), O_WRONLY), "a");
  CHECK(tail != NULL && fputs("third", tail) >= 0 && fclose(tail) == 0 && fclose(stream) == 0);
  CHECK(contains(path("file"), "first\nSEcond\nthird"));
  stream = fopen(path("file"), "rm");  // Reads through a mapping.
  CHECK(stream != NULL && fgets(line, sizeof line, stream) != NULL && strcmp(line, "first\n") == 0);
}

SCENARIO(reopened_standard_streams_are_flushed_at_exit) {
  int number = 0;
  create("in", "41");
  IN_CHILD {
    CHECK(freopen(path("in"), "r", stdin) && freopen(path("out"), "w", stdout));
    CHECK(freopen(NULL, "a", stdout) && fileno(stdout) == STDOUT_FILENO);
    CHECK(scanf("%d", &number) == 1 && printf("%d", number + 1) == 2);
    exit(0);
  }
  CHECK(contains(path("out"), "42"));
}

SCENARIO(system_and_popen_start_in_the_working_directory) {
  char line[16] = "";
  CHECK(chdir(directory) == 0 && dup2(create("log", "a"), 7) == 7);
  CHECK(system("printf b >&7") == 0);
  FILE* listing = popen("cat log", "r");
  CHECK(fgets(line, sizeof line, listing) != NULL && pclose(listing) == 0 && strcmp(line, "ab") == 0);
}

static int visited;

static int visit(const char* name, const struct stat* status, int kind, struct FTW* place) {
  visited += kind == FTW_F && status->st_size == 1 && access(name + place->base, R_OK) == 0;
  return 0;
}

SCENARIO(every_walker_finds_the_same_files) {
  CHECK(mkdir(path("a"), 0755) == 0 && mkdir(path("a/b"), 0755) == 0 && symlink("a/b", path("short")) == 0);
  create("a/one.dat", "1"), create("a/b/two.dat", "2"), create("a/b/three.dat", "3");
  CHECK(nftw(directory, visit, 1, FTW_PHYS | FTW_CHDIR | FTW_MOUNT) == 0 && visited == 3);
  FTS* walk = fts_open((char*[]){(char*)directory, NULL}, FTS_PHYSICAL | FTS_XDEV, NULL);
  for (FTSENT* entry; (entry = fts_read(walk)) != NULL;) visited += entry->fts_info == FTS_F;
  CHECK(fts_close(walk) == 0 && visited == 6);
  glob_t matches;
  wordexp_t words;
  struct dirent** names;
  CHECK(glob(path("*/*.dat"), 0, NULL, &matches) == 0 && matches.gl_pathc == 3);
  CHECK(wordexp(path("a/?/t*"), &words, 0) == 0 && words.we_wordc == 2);
  CHECK(scandir(path("short"), &names, NULL, alphasort) == 4 && strcmp(names[3]->d_name, "two.dat") == 0);
  CHECK(strcmp(realpath(path("short/../one.dat"), NULL), path("a/one.dat")) == 0);
}

SCENARIO(a_listing_keeps_its_place_while_names_go) {
  enum { kNames = 3000 };
  static char seen[kNames];
  char name[64];
  for (int index = 0; index < kNames; ++index) {
    snprintf(name, sizeof name, "%040d", index);
    close(create(name, ""));
  }
  DIR* listing = opendir(directory);
  for (int index = 0; index < kNames / 2; ++index) CHECK(readdir(listing) != NULL);
  const long place = telldir(listing);
  const ino_t next = readdir(listing)->d_ino;
  rewinddir(listing);
  seekdir(listing, place);
  CHECK(readdir(listing)->d_ino == next);
  rewinddir(listing);
  for (struct dirent* entry; (entry = readdir(listing)) != NULL;) {
    if (entry->d_type == DT_DIR) continue;
    CHECK(seen[atoi(entry->d_name)]++ == 0 && unlinkat(dirfd(listing), entry->d_name, 0) == 0);
  }
  CHECK(memchr(seen, 0, kNames) == NULL);
}

SCENARIO(temporary_names_limits_and_late_bound_calls_work) {
  struct statvfs space;
  char* made = mkdtemp(path("XXXXXX"));
  CHECK(made != NULL && mkostemp(path("XXXXXX"), O_CLOEXEC) >= 0 && remove(made) == 0);
  CHECK(pathconf(directory, _PC_NAME_MAX) == 255 && statvfs(directory, &space) == 0 && space.f_bavail > 0);
  CHECK((space.f_flag & (ST_RDONLY | ST_NOEXEC)) == 0);
  int (*late_creat)(const char*, mode_t) = dlsym(dlopen(LIBC_SO, RTLD_NOW), "creat");
  say(late_creat(path("late"), 0644), "bound");
  CHECK(contains(path("late"), "bound"));
}
