"""The calls of headpond.h for whole files and for tuning."""

import json
import os

import pytest

import support

WHOLE_FILES = r"""
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <headpond.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static char sent[100000], got[100000];

int main(int argc, char** argv) {
  assert(argc == 2 && chdir(argv[1]) == 0);
  umask(027);
  const size_t sizes[] = {0, 1, 4097, 32768, 32769, sizeof sent, 10};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    memset(sent, 'a' + i, sizeof sent);
    assert(headpond_put("file", sent, sizes[i]) == 0);
    assert(headpond_get("file", got, sizeof got) == (int64_t)sizes[i] && memcmp(sent, got, sizes[i]) == 0);
    assert(headpond_get("file", NULL, 0) == (int64_t)sizes[i]);
  }
  struct stat status;
  assert(stat("file", &status) == 0 && status.st_mode == (S_IFREG | 0640));

  assert(symlink("file", "link") == 0 && headpond_get("link", got, 3) == 10);
  assert(headpond_put("link", "own", 3) == 0 && headpond_get("file", got, 3) == 10);
  assert(symlink("/proc/version", "out") == 0);
  assert(headpond_get("out", got, 5) == 5 && memcmp(got, "Linux", 5) == 0);

  assert(mkdir("directory", 0700) == 0);
  assert(headpond_get("none", got, 1) == -1 && errno == ENOENT);
  assert(headpond_get("directory", got, 1) == -1 && errno == EISDIR);
  assert(headpond_put("directory", sent, 1) == -1 && errno == EISDIR);
  assert(headpond_put("directory/", sent, sizeof sent) == -1 && errno == EISDIR);
  assert(headpond_put("none/file", sent, 1) == -1 && errno == ENOENT);
  assert(headpond_put("file", (char*)4096, 100) == -1 && errno == EFAULT);
  assert(headpond_get("file", (char*)4096, 100) == -1 && errno == EFAULT);
  assert(headpond_get("file", got, sizeof got) == 10);

  signal(SIGXFSZ, SIG_IGN);
  assert(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}) == 0);
  assert(headpond_put("file", sent, 101) == -1 && errno == EFBIG && headpond_get("file", NULL, 0) == 10);

  assert(headpond_dsync() == 0 || (errno == ENOTCONN && getenv("HEADPOND_DIR") == NULL));
  assert(headpond_cache_paths(0) == 0 && headpond_cache_paths(1000) == 0);
  assert(headpond_cache_paths(-1) == -1 && errno == EINVAL);
  execlp("ls", "ls", "-A", NULL);
}
"""

# Writes a file on the second processor, and overwrites it from the first.
ACROSS_NODES = r"""
#include <assert.h>
#include <fcntl.h>
#include <headpond.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char sent[1 << 20], got[1 << 20];

static void move_to(int processor) {
  cpu_set_t one = {0};
  CPU_SET(processor, &one);
  assert(sched_setaffinity(0, sizeof one, &one) == 0);
}

int main(int argc, char** argv) {
  assert(argc == 2 && chdir(getenv("HEADPOND_DIR")) == 0 && headpond_delegate_writes(sizeof sent) == 0);
  const int file = open("file", O_RDWR | O_CREAT, 0600);
  for (int round = 0; round < 50; round++) {
    move_to(round == 0 ? 1 : 0);
    memset(sent, round, sizeof sent);
    assert(pwrite(file, sent, sizeof sent, 0) == sizeof sent);
    assert(pread(file, got, sizeof got, 0) == sizeof got);
    assert(memcmp(sent, got, sizeof sent) == 0);
  }
  execl(argv[1], argv[1], "status", "--json", NULL);
}
"""


@pytest.fixture
def link(compile_program):
    library = support.built("lib")
    flags = [f"-I{support.built('include')}", f"-L{library}", f"-Wl,-rpath,{library}", "-lheadpond"]
    return lambda source: compile_program(source, *flags)


def test_whole_files_behave_alike_in_and_outside_a_buffer(in_buffer, link, tmp_path):
    program = link(WHOLE_FILES)
    for name in ("beside", "without"):
        (tmp_path / name).mkdir()
    results = [
        in_buffer("sh", "-c", 'exec "$0" "$HEADPOND_DIR"', program),
        in_buffer(program, tmp_path / "beside"),
        support.execute(program, tmp_path / "without"),
    ]
    assert [result.stdout.split() for result in results] == [["directory", "file", "link", "out"]] * 3


@pytest.mark.parametrize(("machine", "delegates"), [("numa:2 pu:1", True), ("numa:1 pu:2", False)])
def test_writes_are_delegated_only_across_numa_nodes(headpond, link, machine, delegates):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("it takes processors 0 and 1")
    command = ("run", "--size", "64M", "--", link(ACROSS_NODES), headpond.path)
    status = json.loads(headpond(*command, env={"HWLOC_SYNTHETIC": machine}).stdout)
    assert (status["operations"]["bytes_delegated"] > 0) == delegates
