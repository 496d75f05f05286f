"""Random call sequences give the same results, errors and trees in a buffer as on tmpfs.

A failure names its seed. To repeat it:
    headpond run -- build/test-bin/differential --seed N --seeds 1 /dev/shm
"""

import re
import time

import pytest

import support

PROGRAM = "test-bin/differential"

# Each spoils one call, in the run whose root is under a directory called "faulty".
FAULTS = {
    "errno": ("int rmdir(const char* path)", "REAL(rmdir)(path)", "if (errno == ENOTEMPTY) errno = EEXIST"),
    "data": (
        "ssize_t pwrite(int fd, const void* data, size_t size, off_t at)",
        "REAL(pwrite)(fd, data, size, at)",
        'if (result > 4096) REAL(pwrite)(fd, "", 1, at + 4096)',
    ),
    "mode": ("int fchmod(int fd, mode_t mode)", "REAL(fchmod)(fd, mode)", "REAL(fchmod)(fd, mode & 0777)"),
    "crash": ("int fdatasync(int fd)", "REAL(fdatasync)(fd)", "raise(SIGKILL)"),
}
FAULTY_LIBRARY = """
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
static int faulty;
int chdir(const char* path) { faulty |= strstr(path, "/faulty/") != NULL; return REAL(chdir)(path); }
%s { long result = %s; if (faulty) { %s; } return result; }
"""


def test_buffer_behaves_as_tmpfs(in_buffer, fuse_options, tmpfs_dir):
    first_seed = 1000 if fuse_options else 1
    output = in_buffer(support.built(PROGRAM), "--seed", first_seed, "--seeds", 50, tmpfs_dir, size="512M")
    assert output.stdout == "50 of 50 seeds agree\n"


def test_buffer_refuses_an_ordinary_user_what_tmpfs_refuses(unprivileged, tmpfs_dir):
    command = [unprivileged.copy(PROGRAM), "--seed", 2000, "--seeds", 50, unprivileged.own(tmpfs_dir)]
    output = unprivileged("bin/headpond", "run", "--size", "512M", "--no-fuse", "--", *command)
    assert output.stdout == "50 of 50 seeds agree\n"


@pytest.mark.soak
@pytest.mark.parametrize(("seeds", "steps"), [(2000, 1000), (50, 40_000)])
def test_buffer_behaves_as_tmpfs_on_fresh_seeds(in_buffer, tmpfs_dir, seeds, steps):
    options = ["--seed", time.time_ns() // 1000, "--seeds", seeds, "--steps", steps]
    output = in_buffer(support.built(PROGRAM), *options, tmpfs_dir, size="2G", timeout=3600)
    assert output.stdout == f"{seeds} of {seeds} seeds agree\n"


def test_tmpfs_agrees_with_itself_and_every_call_sometimes_succeeds(tmpfs_dir):
    output = support.execute(support.built(PROGRAM), "--verbose", "--seeds", 30, tmpfs_dir, tmpfs_dir).stdout
    results = re.findall(r"^(\w+)\(.*?\) = (\w+)", output, re.MULTILINE)
    calls = {call for call, _ in results}
    assert {"openat", "renameat2", "getdents", "mmap", "copy_file_range", "lock"} <= calls
    assert {call for call, result in results if result.isdigit()} == calls
    errors = {result for _, result in results}
    assert {"EAGAIN", "EBADF", "EEXIST", "EISDIR", "ELOOP", "ENAMETOOLONG", "ENOTDIR", "ENOTEMPTY"} <= errors
    assert not list(tmpfs_dir.iterdir())


@pytest.mark.parametrize("fault", FAULTS)
def test_a_difference_is_reported_with_its_seed_and_calls(fault, compile_program, tmpfs_dir):
    library = compile_program(FAULTY_LIBRARY % FAULTS[fault], "-shared", "-fPIC")
    (tmpfs_dir / "faulty").mkdir()

    def compare(*options):
        command = [support.built(PROGRAM), *options, tmpfs_dir, tmpfs_dir / "faulty"]
        return support.execute(*command, env={"LD_PRELOAD": library}, status=1).stdout

    report = re.search(
        r"^seed .*\(repeat with (.*)\):\n(?: {13}.*\n)+  reference: .*\n.*subject: ", compare(), re.M
    )
    assert report
    assert compare(*report[1].split()).startswith(report[0])
