"""Random call sequences give the same results, errors and trees in a buffer as on tmpfs.

A failure names the options that repeat it:
    headpond run -- build/test-bin/differential OPTION... /dev/shm
"""

import os
import platform
import re
import tempfile
import time

import pytest

import support
from buffers import run_as_nobody_with_fuse

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="uses the system calls of x86-64")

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


@pytest.fixture
def compare(headpond, tmpfs_dir, request):
    """Requires seeds to agree. `routes` is the program's option, or "no-fuse" for the preload alone."""

    def run(routes, processes, seed, seeds, steps=1000):
        # Some steps are taken as another user, who must be able to reach both sides.
        tmpfs_dir.chmod(0o755)
        buffer = ["--size", "2G" if steps > 1000 else "512M", "--mount", tmpfs_dir / "buffer"]
        options = ["--processes", processes, "--seed", seed, "--seeds", seeds, "--steps", steps]
        if routes == "no-fuse":
            buffer.append("--no-fuse")
        else:
            request.getfixturevalue("needs_fuse")
            options += ["--routes", routes]
        command = [support.built(PROGRAM), *options, tmpfs_dir]
        output = headpond("run", *buffer, "--", *command, timeout=120 + seeds * steps // 200)
        assert output.stdout == f"{seeds} of {seeds} seeds agree\n"

    return run


@pytest.mark.parametrize(
    ("routes", "processes", "seed", "seeds"),
    [
        ("no-fuse", 1, 1, 20),
        ("no-fuse", 4, 100, 15),
        ("preload", 3, 200, 10),
        ("preload", 3, 1020, 1),  # Would take O_APPEND from a descriptor that is in a socket.
        ("mount", 3, 300, 4),
        ("mixed", 4, 400, 10),
    ],
)
def test_buffer_behaves_as_tmpfs(compare, routes, processes, seed, seeds):
    compare(routes, processes, seed, seeds)


@pytest.mark.soak
@pytest.mark.parametrize(("seeds", "steps"), [(200, 1000), (5, 40_000)])
@pytest.mark.parametrize("processes", [1, 5])
@pytest.mark.parametrize("routes", ["no-fuse", "preload", "mount", "mixed"])
def test_buffer_behaves_as_tmpfs_on_fresh_seeds(compare, routes, processes, seeds, steps):
    compare(routes, processes, time.time_ns() // 1000, seeds, steps)


def test_preload_refuses_an_ordinary_user_what_tmpfs_refuses(unprivileged, tmpfs_dir):
    options = ["--processes", 2, "--seed", 2000, "--seeds", 25, unprivileged.own(tmpfs_dir)]
    command = ["run", "--size", "512M", "--no-fuse", "--", unprivileged.copy(PROGRAM), *options]
    assert unprivileged("bin/headpond", *command).stdout == "25 of 25 seeds agree\n"


def test_mount_refuses_an_ordinary_user_what_tmpfs_refuses(needs_fuse, unprivileged, tmpfs_dir):
    options = ["--routes=mount", "--processes", 2, "--seed", 3000, "--seeds", 5, unprivileged.own(tmpfs_dir)]
    output = run_as_nobody_with_fuse(
        unprivileged, "--size", "512M", "--", unprivileged.copy(PROGRAM), *options
    )
    assert output.stdout == "5 of 5 seeds agree\n"


def call_numbers():
    """{"SYS_read": 0, ...}"""
    macros = support.execute("cc", "-E", "-dM", support.ROOT / "tests/differential/numbers.h").stdout
    return {
        f"SYS_{name}": int(number) for name, number in re.findall(r"(?:__NR|SYS)_(\w+) (\d+)$", macros, re.M)
    }


def served_calls(numbers):
    """{number: its name in the preload's dispatch table}"""
    table = (support.ROOT / "client/rules.cc").read_text()
    served = {int(number): name for name, number in re.findall(r"\b(k[A-Z]\w*) = (\d+)[,;]", table)}
    return served | {numbers[name]: name for name in re.findall(r"\bSYS_\w+", table)}


@pytest.fixture(scope="module")
def transcript():
    """(call, result) for each call of some runs that compare tmpfs with itself."""
    with tempfile.TemporaryDirectory(prefix="headpond-reference-", dir="/dev/shm") as directory:
        os.chmod(directory, 0o755)
        options = ["--verbose", "--processes", 2, "--seeds", 30, directory, directory]
        output = support.execute(support.built(PROGRAM), *options).stdout
        assert not os.listdir(directory)
    return re.findall(r"^(\w+)\(.*?\) = (\w+)", output, re.MULTILINE)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make the calls that change identity")
def test_every_call_that_the_preload_serves_is_compared(transcript):
    numbers = call_numbers()
    served = served_calls(numbers)
    made = {numbers[call] for call, _ in transcript if call.startswith("SYS_")}
    assert len(served) > 150
    assert not [name for number, name in served.items() if number not in made]


def test_every_call_sometimes_succeeds_and_the_common_errors_occur(transcript):
    # epoll takes no regular file, and a machine may forbid the others.
    optional = {"epoll_ctl", "fanotify_init", "io_uring_setup", "landlock_create_ruleset", "memfd_secret"}
    optional |= {"mq_open", "open_by_handle_at", "perf_event_open", "pkey_mprotect", "userfaultfd"}
    optional.add("pkey_free")  # No key has been allocated.
    succeeded = {call for call, result in transcript if result.isdigit() or result == "refused"}
    assert {call.removeprefix("SYS_") for call, _ in transcript if call not in succeeded} <= optional
    errors = {result for _, result in transcript}
    assert {"EAGAIN", "EBADF", "EEXIST", "EISDIR", "ELOOP", "ENAMETOOLONG", "ENOTDIR", "ENOTEMPTY"} <= errors


@pytest.mark.parametrize("fault", FAULTS)
def test_a_difference_is_reported_with_its_seed_and_calls(fault, compile_program, tmpfs_dir):
    library = compile_program(FAULTY_LIBRARY % FAULTS[fault], "-shared", "-fPIC")
    (tmpfs_dir / "faulty").mkdir()

    def differences(*options):
        # A new program would not know that it is on the faulty side.
        options = ["--skip=exec", "--skip=child", *options]
        command = [support.built(PROGRAM), *options, tmpfs_dir, tmpfs_dir / "faulty"]
        return support.execute(*command, env={"LD_PRELOAD": library}, status=1).stdout

    report = re.search(
        r"^seed .*\(repeat with (.*)\):\n(?: {13}.*\n)+  reference: .*\n.*subject: ", differences(), re.M
    )
    assert report
    assert differences(*report[1].split()).startswith(report[0])
