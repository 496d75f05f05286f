"""Joins what the logs say of each file, and decides what a buffer should do with it."""

from __future__ import annotations

import os
import re
import stat
from dataclasses import dataclass, field
from enum import Enum

from darshan_log import ALL_RANKS, Access, Log

Span = tuple[float, float]
Node = tuple[int, int]

DEFAULT_MOUNTS = re.compile(r"/tmp/headpond-\d+[^/]*/[^/]+/|/mnt/headpond/job-\d+/buffer/")
SOFTWARE = re.compile(r"\.(py|pyc|pth|jar|class|so(\.\d+)*)$|/(site|dist)-packages/|/pyvenv\.cfg$")
MAX_PATH_BYTES = 4095


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    UPDATED = "updated"
    SCRATCH = "scratch"
    BUFFERED = "buffered"
    SHARED = "shared"
    OTHER = "other"

    @property
    def is_in_buffer(self) -> bool:
        return self != Role.OTHER


@dataclass
class File:
    path: str
    size: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    reading: Span | None = None
    writing: Span | None = None
    nodes: set[Node] = field(default_factory=set)
    on_every_node: bool = False
    role: Role = Role.OTHER
    reason: str = ""  # Why it is OTHER.
    shared_as: Role | None = None  # If it is SHARED: what it would be on one node.

    @property
    def on_several_nodes(self) -> bool:
        return self.on_every_node or len(self.nodes) > 1

    def add(self, access: Access) -> None:
        self.size = max(self.size, access.extent)
        self.bytes_read += access.bytes_read
        self.bytes_written += access.bytes_written
        self.reading = joined(self.reading, access.reading)
        self.writing = joined(self.writing, access.writing)


def joined(one: Span | None, other: Span | None) -> Span | None:
    return (min(one[0], other[0]), max(one[1], other[1])) if one and other else one or other


def node_of(rank: int, ranks: int, nodes: int | None) -> Node:
    """Ranks fill the nodes in order. Without their number, any two but the first may be apart."""
    if nodes is None:
        return (ranks if rank else 0, rank)
    return (0, rank * min(nodes, ranks) // ranks)


def size_now(path: str) -> int | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def why_left_alone(file: File, several_nodes: bool) -> str:
    if not file.reading and not file.writing:
        return "opened, but neither read nor written"
    if not file.writing and SOFTWARE.search(file.path):
        return "part of a program"
    # No #SBATCH line holds a line break, and a last backslash would take the colon behind it.
    if (
        not file.path.isprintable()
        or "\\/" in file.path + "/"
        or len(os.fsencode(file.path)) > MAX_PATH_BYTES
    ):
        return "its name cannot be written in an #SBATCH line"
    if is_updated(file):
        return "changed in place, so the nodes' copies would differ" if several_nodes else ""
    # Darshan counts the offsets of an append from 0, so only the file itself can show one.
    if file.writing and (file.bytes_written < file.size / 2 or (size_now(file.path) or 0) > file.size):
        return "written only in part, so staging out could lose the rest"
    return ""


def is_updated(file: File) -> bool:
    return bool(file.reading and file.writing and file.reading[0] < file.writing[0])


def role_by_use(file: File) -> Role:
    if not file.writing or is_updated(file):
        return Role.UPDATED if file.writing else Role.INPUT
    # Darshan does not see unlink. But of a result little is read back, or it is still there.
    return Role.SCRATCH if file.bytes_read >= file.size / 2 and size_now(file.path) is None else Role.OUTPUT


def decide(file: File, several_nodes: bool, mounts: tuple[str, ...]) -> None:
    if (file.reading or file.writing) and (file.path.startswith(mounts) or DEFAULT_MOUNTS.match(file.path)):
        file.role = Role.BUFFERED
    elif reason := why_left_alone(file, several_nodes and not file.on_several_nodes):
        file.reason = reason
    elif file.writing and file.on_several_nodes:
        file.role, file.shared_as = Role.SHARED, role_by_use(file)
    else:
        file.role = role_by_use(file)
    if (file.shared_as or file.role) in (Role.INPUT, Role.UPDATED):
        file.size = max(file.size, size_now(file.path) or 0)  # All of it is staged, however little is read.


def gather_files(logs: list[Log], nodes: int | None) -> dict[str, File]:
    """The files by each of their names: one that was renamed has its last as its path."""
    renamed = {old: new for log in logs for old, new in log.renamed.items()}
    by_path: dict[str, File] = {}
    by_name: dict[str, File] = {}
    for log in logs:
        for access in log.accesses:
            path, seen = access.path, set()
            while path in renamed and path not in seen:
                seen.add(path)
                path = renamed[path]
            file = by_name[access.path] = by_path.setdefault(path, File(path))
            file.add(access)
            file.nodes.add(node_of(max(access.rank, 0), log.ranks, nodes))
            file.on_every_node |= access.rank == ALL_RANKS and min(nodes or log.ranks, log.ranks) > 1
    several_nodes = (nodes or max(log.ranks for log in logs)) > 1
    mounts = tuple({mount + "/" for log in logs for mount in log.buffer_mounts})
    for file in by_path.values():
        decide(file, several_nodes, mounts)
    return by_name
