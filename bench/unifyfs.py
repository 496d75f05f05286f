"""UnifyFS servers on this machine, set up to be at their best, if UnifyFS is installed."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from measure import MIB, BenchError, CannotRunError, Settings, require_programs

MOUNT = "/unifyfs"
LIBRARY = "libunifyfs_preload_gotcha.so"
START_SECONDS = 30
STOP_SECONDS = 5
# A server finds its rank by its host name, and names its shared memory as if it were alone on the machine.
NAMESPACES = ("--user", "--uts", "--mount")
SET_UP = 'hostname "$0" && mount -t tmpfs tmpfs /dev/shm && exec "$@"'
OWN_NODE = ("unshare", *NAMESPACES, "--map-root-user", "sh", "-c", SET_UP)
ENTER_NODE = ("nsenter", *NAMESPACES, "--preserve-credentials", "--target")
NOTE = "UnifyFS's server has several threads, and suffers where it must share few cores with its clients."


def library() -> Path:
    if not (server := shutil.which("unifyfsd")):
        raise CannotRunError("unifyfsd is not installed")
    if not (found := sorted(Path(server).resolve().parents[1].glob(f"lib*/{LIBRARY}"))):
        raise CannotRunError(f"{LIBRARY} is not installed: UnifyFS must be configured with --enable-preload")
    return found[0]


def require_namespaces() -> None:
    require_programs("unshare", "nsenter", "hostname", "mount")
    if subprocess.run([*OWN_NODE, "node", "true"], capture_output=True, check=False).returncode != 0:
        raise CannotRunError("user namespaces are not allowed here")


def tuning(room_mib: int, transfer_bytes: int, files: int, **more: object) -> dict[str, str]:
    """Each client has `room_mib` of shared memory, so it never has to spill."""
    options = {
        "LOGIO_SHMEM_SIZE": room_mib * MIB,
        "LOGIO_SPILL_SIZE": 16 * MIB,
        "LOGIO_CHUNK_SIZE": transfer_bytes,
        "CLIENT_MAX_FILES": files + 128,
        "CLIENT_LOCAL_EXTENTS": "on",
        "MARGO_CLIENT_POOL_SIZE": 1,
        "MARGO_SERVER_POOL_SIZE": 1,
    }
    variables = {f"UNIFYFS_{name}": str(value) for name, value in (options | more).items()}
    return variables | {"FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}


@contextmanager
def running(variables: dict[str, str], *prefix: str) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen([*prefix, "unifyfsd"], env=os.environ | variables, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        # Mercury's files, which a server that ends badly leaves.
        Path(f"/dev/shm/na_sm-{process.pid}-0").unlink(missing_ok=True)
        shutil.rmtree(f"/tmp/na_sm-{process.pid}-0", ignore_errors=True)


def wait_for_start(processes: list[subprocess.Popen[bytes]], scratch: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not Path(scratch, "unifyfsd.pids").exists():
        if any(process.poll() is not None for process in processes) or time.monotonic() > deadline:
            logs = "".join(log.read_text() for log in Path(scratch).glob("unifyfsd.log*"))
            raise BenchError(f"unifyfsd did not start: leave unifyfs out of --targets\n{logs[-1000:]}")
        time.sleep(0.02)


@contextmanager
def server(settings: Settings, room_mib: int, transfer_bytes: int, files: int) -> Iterator[dict[str, str]]:
    """Yields the variables for a client."""
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as scratch:
        directories = dict.fromkeys(["RUNSTATE_DIR", "SHAREDFS_DIR", "LOG_DIR", "LOGIO_SPILL_DIR"], scratch)
        variables = tuning(room_mib, transfer_bytes, files, **directories)
        with running(variables) as process:
            wait_for_start([process], scratch)
            yield variables | {"LD_PRELOAD": str(library())}


@contextmanager
def servers(
    count: int, room_mib: int, transfer_bytes: int, files: int
) -> Iterator[list[tuple[tuple[str, ...], dict[str, str]]]]:
    """Yields, for a client of each, the command that enters its node and the variables."""
    names = [f"n{index}" for index in range(count)]
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, ExitStack() as stack:
        hosts = Path(scratch, "hosts")
        hosts.write_text("\n".join([str(count), *names, ""]))
        options = {"SHAREDFS_DIR": scratch, "LOG_DIR": scratch, "SERVER_HOSTFILE": str(hosts)}
        options |= {"RUNSTATE_DIR": "/dev/shm", "LOGIO_SPILL_DIR": "/dev/shm", "SERVER_LOCAL_EXTENTS": "on"}
        variables = tuning(room_mib, transfer_bytes, files, **options)
        processes = [stack.enter_context(running(variables, *OWN_NODE, name)) for name in names]
        for process in processes:
            stack.callback(process.kill)  # It is slow to stop, and its memory goes with its namespace.
        wait_for_start(processes, scratch)
        client = variables | {"LD_PRELOAD": str(library())}
        yield [((*ENTER_NODE, str(process.pid)), client) for process in processes]
