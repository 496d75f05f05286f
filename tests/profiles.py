"""What the tests of Darshan and of `headpond advise` share.

darshan_logs/ has two logs of applications/profiled.c, which ran in /srv/pfs/run7: job.darshan from four ranks
with ODD and WORSE as its extra names, and partial.darshan from one that was allowed two POSIX records.
"""

import fcntl
import functools
import os
import shutil
import sys
from pathlib import Path

import pytest

import support

LOGS = support.ROOT / "tests/darshan_logs"
PROGRAM = support.ROOT / "tests/applications/profiled.c"
LOGGED_IN = "/srv/pfs/run7"
ODD = "@a b:c%j #\"q\\x'$(touch x)<img src=x>é"
WORSE = "line\n#SBATCH --exclusive\x1b[2J\udcff"
MIB = 1 << 20


@functools.cache
def install_pydarshan():
    """The environment's directory of programs, or the reason why there is none."""
    home = support.BUILD / "pydarshan-3.5.0"
    pip = [home / "bin/python3", "-m", "pip", "install", "--quiet", "--no-compile"]
    steps = [
        [sys.executable, "-m", "venv", "--clear", home],
        [*pip, "--no-deps", "darshan==3.5.0"],
        [*pip, "cffi==2.1.1", "numpy==2.4.6", "pandas==3.1.2"],  # The rest that it asks for is for its plots.
    ]
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "ready").exists():
            for step in steps:
                if (result := support.execute(*step, status=None, timeout=300)).returncode:
                    return f"PyDarshan cannot be installed: {(result.stdout + result.stderr)[-300:]}"
            support.execute(home / "bin/python3", "-c", "import darshan")  # Compiles what is used.
            (home / "ready").touch()
    return home / "bin"


def with_pydarshan():
    """The variables under which python3 has PyDarshan. Skips the test if it cannot be had."""
    programs = install_pydarshan()
    if isinstance(programs, str):
        pytest.skip(programs)
    return {"PATH": f"{programs}:{os.environ['PATH']}", "OPENBLAS_NUM_THREADS": "1"}


def darshan_runtime():
    """The path of libdarshan.so. Skips the test if it is not installed."""
    program = shutil.which("darshan-config")
    library = program and Path(program).resolve().parent.parent / "lib/libdarshan.so"
    if not library or not library.exists():
        pytest.skip("Darshan's runtime is not installed")
    if "DARSHAN_LOGPATH" not in support.execute(program, "--log-path-by-env", status=None).stdout:
        pytest.skip("Darshan's runtime was not built with --with-log-path-by-env=DARSHAN_LOGPATH")
    return library


def lay_out(directory, odd=False):
    """Makes what profiled.c expects to find."""
    for name in ["in", "out", "tmp", *([ODD] if odd else [])]:
        (directory / name).mkdir(parents=True)
        (directory / name).chmod(0o777)
    for name in ["mesh", *([ODD] if odd else [])]:
        (directory / "in" / name).write_bytes(bytes(MIB))
    return directory
