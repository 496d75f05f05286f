"""The file systems that are compared, and a new, empty place on each."""

import json
import mmap
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import unifyfs
from measure import MIB, BenchError, CannotRunError, Settings, output_of

TARGETS = {
    "prefault": "Headpond, prefault",
    "headpond": "Headpond",
    "pmem": "Headpond, flushing on DRAM",
    "fuse": "Headpond by FUSE",
    "tmpfs": "tmpfs",
    "disk": "disk",
    "unifyfs": "UnifyFS",
}
BUFFERS = ("prefault", "headpond", "pmem", "fuse")
# Where most suites run.
USUAL = ("prefault", "pmem", "fuse", "tmpfs", "disk")
BUFFER_NAME = f"bench-{os.getpid()}"


@dataclass(frozen=True)
class Place:
    """A directory, and the variables with which a program reaches it."""

    settings: Settings
    directory: str
    variables: dict[str, str] = field(default_factory=dict)
    entry: tuple[str, ...] = ()  # What goes before a rank's command, to put it on the place's node.

    def run(self, *command: object, **variables: str) -> str:
        return output_of(*command, env=self.variables | variables)

    def census(self, name: str = ".") -> Counter[str]:
        """How many files ("f") and directories ("d") a tree has."""
        return Counter(self.run("find", f"{self.directory}/{name}", "-printf", "%y"))

    def rows(self, program: str, *options: object, **variables: str) -> dict[str, float]:
        """Runs one of our programs here, and gives the nanoseconds of each row that it prints."""
        output = self.run(self.settings.program(program), *options, self.directory, **variables)
        return {result["row"]: result["ns"] for result in map(json.loads, output.splitlines())}


def warm_memory(mib: int) -> None:
    """A hypervisor may take back memory that has lain free, and the next to touch it would pay for that."""
    mmap.mmap(-1, mib * MIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def prepare_memory(mib: int) -> None:
    if mib * MIB > available_memory():
        raise BenchError(f"this needs {mib:,} MiB of free memory: ask for less work, as with --shrink")
    warm_memory(mib)


def buffer_report(settings: Settings, command: str) -> Any:
    return json.loads(output_of(settings.program("headpond"), command, BUFFER_NAME, "--json"))


@contextmanager
def buffer(settings: Settings, *options: object, flush: bool = False) -> Iterator[Place]:
    headpond = settings.program("headpond")
    variables = {"PMEM_IS_PMEM_FORCE": "1"} if flush else {}
    output_of(headpond, "start", BUFFER_NAME, *options, *settings.buffer_options, env=variables)
    try:
        variables |= buffer_report(settings, "env")
        yield Place(settings, variables["HEADPOND_DIR"], variables)
    finally:
        output_of(headpond, "stop", BUFFER_NAME, "--discard")


def require_fuse(settings: Settings) -> None:
    with buffer(settings, "--size", "16M"):
        if not buffer_report(settings, "status")["fuse"]:
            raise CannotRunError("FUSE is switched off or not allowed here")


@contextmanager
def place(
    settings: Settings, target: str, pool_mib: int, transfer_bytes: int = 4096, files: int = 0
) -> Iterator[Place]:
    """`pool_mib` is the room that the work needs. UnifyFS has to be told the rest."""
    prepare_memory(pool_mib)
    if target in BUFFERS:
        options = ["--size", f"{pool_mib}M"] + ["--prefault"] * (target != "headpond")
        with buffer(settings, *options, flush=target == "pmem") as inside:
            yield Place(settings, inside.directory) if target == "fuse" else inside
        return
    if target == "unifyfs":
        with unifyfs.server(settings, pool_mib, transfer_bytes, files) as variables:
            yield Place(settings, unifyfs.MOUNT, variables)
        return
    with tempfile.TemporaryDirectory(
        prefix="", dir=settings.disk if target == "disk" else settings.tmpfs
    ) as path:
        yield Place(settings, path)
    if target == "disk":
        # Or the write-back would slow whichever target comes next.
        output_of("sync", "--file-system", "--", settings.disk)


def available_memory() -> int:
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable:"))
