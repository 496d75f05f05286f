// Paths that cross the edge of the file system. $TMPDIR is an empty directory on another one.
#include <libgen.h>
#include <stdarg.h>
#include <sys/mman.h>

#include "tests/programs/scenario.h"

__attribute__((format(printf, 1, 2))) static char* text(const char* pattern, ...) {
  char* result = NULL;
  va_list values;
  va_start(values, pattern);
  CHECK(vasprintf(&result, pattern, values) > 0);
  va_end(values);
  return result;
}

static char* outside(const char* name) { return text("%s/%s", getenv("TMPDIR"), name); }

static int leads_to(const char* link, const char* target) {
  char found[4096] = "";
  return readlink(link, found, sizeof found - 1) > 0 && strcmp(found, target) == 0;
}

SCENARIO(links_lead_in_and_out) {
  struct stat through, direct;
  CHECK(symlink(directory, outside("in")) == 0 && symlink("in", outside("hop")) == 0);
  CHECK(symlink(getenv("TMPDIR"), path("out")) == 0);
  say(open(path("out/hop/out/in/file"), O_WRONLY | O_CREAT, 0644), "text");
  CHECK(contains(path("file"), "text"));
  CHECK(stat(outside("hop"), &through) == 0 && stat(directory, &direct) == 0);
  CHECK(through.st_ino == direct.st_ino && through.st_dev == direct.st_dev && S_ISDIR(through.st_mode));
  CHECK(rename(path("file"), outside("in/moved")) == 0 && link(outside("hop/moved"), path("twin")) == 0);
  FAILS(rename(path("moved"), path("out/file")), EXDEV);
  const char* memory = mmap(NULL, 4, PROT_READ, MAP_SHARED, open(outside("in/twin"), O_RDONLY), 0);
  CHECK(memory != MAP_FAILED && memory[0] == 't');
  CHECK(chdir(outside("hop")) == 0 && leads_to("/proc/self/cwd", directory) && contains("twin", "text"));
}

SCENARIO(a_loop_across_the_edge_ends) {
  CHECK(symlink(outside("there"), path("here")) == 0 && symlink(path("here"), outside("there")) == 0);
  FAILS(open(path("here"), O_RDONLY), ELOOP);
}

SCENARIO(dot_dot_leads_out_and_back_in) {
  const char *name = basename(strdup(directory)), *parent = dirname(strdup(directory));
  close(create("file", "text"));
  CHECK(chdir(directory) == 0 && contains(text("../%s/file", name), "text"));
  CHECK(chdir("..") == 0 && leads_to("/proc/self/cwd", parent));
  CHECK(contains(text("%s/file", name), "text") && contains(text(".//./%s/file", name), "text"));
  CHECK(faccessat(open(".", O_RDONLY), text("%s/file", name), R_OK, 0) == 0);
  CHECK(contains(text("/%s/./file", directory), "text"));
}

SCENARIO(proc_names_an_open_file) {
  const int file = create("old", "text"), top = open(directory, O_RDONLY);
  const char* parents = text("/proc/%d/fd/%d", getpid(), file);
  CHECK(rename(path("old"), path("new")) == 0);
  CHECK(leads_to(text("/proc/self/fd/%d", file), path("new")));
  CHECK(contains(text("/dev/fd/%d/new", top), "text"));
  FAILS(open(text("/dev/fd/%d/", file), O_RDONLY), ENOTDIR);
  IN_CHILD { CHECK(close(file) == 0 && leads_to(parents, path("new")) && contains(parents, "text")); }
  CHECK(unlink(path("new")) == 0 && leads_to(parents, path("new (deleted)")));
  CHECK(dup2(file, STDIN_FILENO) == STDIN_FILENO && contains("/dev/stdin", "text"));
}

SCENARIO(a_nameless_file_gets_its_name_through_proc) {
  const int file = open(directory, O_TMPFILE | O_WRONLY, 0644);
  say(file, "text");
  CHECK(linkat(AT_FDCWD, text("/proc/self/fd/%d", file), AT_FDCWD, path("named"), AT_SYMLINK_FOLLOW) == 0);
  CHECK(contains(path("named"), "text"));
}
