"""Real programs on a persistent buffer that they may only read."""

import sys

import pytest

FILL = """
import os, random, shutil, sqlite3
chance = random.Random(1)
for size in (1, 2048, 2049, 4096, 5000, 3_000_001):
    open(f"plain-{size}", "wb").write(chance.randbytes(size))
with open("plain-grown", "wb") as file:
    file.write(b"tiny")
    file.truncate(20_000)
with open("plain-reserved", "wb") as file:
    os.posix_fallocate(file.fileno(), 0, 100_001)
with open("scattered", "wb") as file:
    for block in chance.sample(range(0, 20_000, 2), 10_000):
        os.pwrite(file.fileno(), block.to_bytes(4, "little") * 1000, block * 4096)
with sqlite3.connect("table") as base:
    base.execute("create table t as select 42")
shutil.copy("/bin/echo", "echo")
"""
MAP = """
import ctypes, errno, glob, mmap, resource
from ctypes import c_int, c_long, c_size_t, c_void_p
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = libc.mremap.restype = c_void_p
libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
libc.mremap.argtypes = [c_void_p, c_size_t, c_size_t, c_int]
libc.mprotect.argtypes = libc.madvise.argtypes = [c_void_p, c_size_t, c_int]
names = [*glob.glob("plain-*"), "scattered"]
assert len(names) == 9
for name in names:
    file = open(name, "rb")
    data = file.read()
    for kind in (mmap.MAP_SHARED, mmap.MAP_PRIVATE):
        size = len(data)
        at = libc.mmap(None, size, mmap.PROT_READ, kind, file.fileno(), 0)
        at = libc.mremap(at, size, size + 2**24, 1)
        assert len(open("/proc/self/maps").readlines()) < 5000, name
        assert ctypes.string_at(at, size + -size % 4096) == data + bytes(-size % 4096), name
        if libc.mprotect(at, size, mmap.PROT_READ | mmap.PROT_WRITE) == 0:
            assert kind == mmap.MAP_PRIVATE, name
            ctypes.memset(at + size - 1, data[-1] ^ 1, 1)
        else:
            assert (kind, ctypes.get_errno()) == (mmap.MAP_SHARED, errno.EACCES), name
        assert libc.madvise(at, size, mmap.MADV_DONTNEED) == 0
        assert ctypes.string_at(at, size) == data, name
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
with open("plain-5000", "rb") as file:
    assert mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:] == file.read()
"""
USE = """
import fcntl, mmap, os, sqlite3, subprocess
assert sqlite3.connect("table").execute("select * from t").fetchall() == [(42,)]
assert subprocess.check_output(["./echo", "ran"]) == b"ran\\n"
with open("plain-5000", "rb") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    fcntl.lockf(file, fcntl.LOCK_SH)
    os.fsync(file.fileno())
    assert mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)[:] == file.read()
"""


@pytest.fixture
def read(headpond, tmpfs_dir):
    """Runs Python in a filled buffer, as a reader."""
    store = ["--store", tmpfs_dir / "store"]

    def run(use, program, *wrapper):
        program = f"import os; os.chdir(os.environ['HEADPOND_DIR'])\n{program}"
        headpond("run", *store, "--persistent", use, "--", *wrapper, sys.executable, "-c", program)

    headpond("buffer", "create", "data", "--size", "64M", *store)
    run("data", FILL)
    return lambda *arguments: run("data:ro", *arguments)


def test_mappings_behave_as_the_kernels_do_whatever_a_files_shape(read):
    read(MAP)


def test_programs_query_lock_and_run_files_by_either_route(read, needs_fuse):
    read(USE)
    read(USE, "env", "-u", "LD_PRELOAD")
