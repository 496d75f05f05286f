"""A UnifyFS server on this node, set up to be at its best, if UnifyFS is installed."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import MIB, BenchError, CannotRunError, Settings

MOUNT = "/unifyfs"
LIBRARY = "libunifyfs_preload_gotcha.so"
START_SECONDS = 30
NOTE = "UnifyFS's server has several threads, and suffers where it must share few cores with its clients."


def library() -> Path:
    if not (server := shutil.which("unifyfsd")):
        raise CannotRunError("unifyfsd is not installed")
    if not (found := sorted(Path(server).resolve().parents[1].glob(f"lib*/{LIBRARY}"))):
        raise CannotRunError(f"{LIBRARY} is not installed: UnifyFS must be configured with --enable-preload")
    return found[0]


@contextmanager
def server(settings: Settings, room_mib: int, transfer_bytes: int, files: int) -> Iterator[dict[str, str]]:
    """Yields the variables for a client. Each has `room_mib` of shared memory, so it never has to spill."""
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as scratch:
        options = {
            **dict.fromkeys(["RUNSTATE_DIR", "SHAREDFS_DIR", "LOG_DIR", "LOGIO_SPILL_DIR"], scratch),
            "LOGIO_SHMEM_SIZE": room_mib * MIB,
            "LOGIO_SPILL_SIZE": 16 * MIB,
            "LOGIO_CHUNK_SIZE": transfer_bytes,
            "CLIENT_MAX_FILES": files + 128,
            "CLIENT_LOCAL_EXTENTS": "on",
            "MARGO_CLIENT_POOL_SIZE": 1,
            "MARGO_SERVER_POOL_SIZE": 1,
        }
        variables = {f"UNIFYFS_{name}": str(value) for name, value in options.items()}
        variables |= {"FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}  # It has no peers to listen for.
        process = subprocess.Popen(["unifyfsd"], env=os.environ | variables, stdout=subprocess.DEVNULL)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not Path(scratch, "unifyfsd.pids").exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    logs = "".join(log.read_text() for log in Path(scratch).glob("unifyfsd.log*"))
                    raise BenchError(
                        f"unifyfsd did not start: leave unifyfs out of --targets\n{logs[-1000:]}"
                    )
                time.sleep(0.02)
            yield variables | {"LD_PRELOAD": str(library())}
        finally:
            process.terminate()
            try:
                process.wait(START_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            # Mercury's files, which a server that ends badly leaves.
            Path(f"/dev/shm/na_sm-{process.pid}-0").unlink(missing_ok=True)
            shutil.rmtree(f"/tmp/na_sm-{process.pid}-0", ignore_errors=True)
