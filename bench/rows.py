"""What is measured, where, and the goal for each figure."""

from typing import NamedTuple

TARGETS = {"prefault": "Headpond, prefault", "headpond": "Headpond", "tmpfs": "tmpfs", "disk": "disk"}
BUFFERS = ("prefault", "headpond")

# The goals are set for this much work.
FILES = 100_000
DATA_MIB = 1024


class Row(NamedTuple):
    title: str
    goal: float


# The goal is the least speed-up over tmpfs, for one process and a prefaulted pool.
SPEED_ROWS = {
    "create": Row("create+close", 10),
    "stat": Row("stat", 8),
    "open": Row("open+close", 10),
    "rename": Row("rename", 10),
    "unlink": Row("unlink", 10),
    "append-128": Row("append 128 B", 8),
    "append-4k": Row("append 4 KiB", 5),
    "append-1m": Row("append 1 MiB", 4),
    "write-4k": Row("random write 4 KiB", 2.5),
    "read-4k": Row("random read 4 KiB", 2),
}
# The same calls on files taken in no order, which costs every file system a wait for memory.
SHUFFLED = "-shuffled"
SPEED_ROWS |= {
    name + SHUFFLED: Row(f"{SPEED_ROWS[name].title}, shuffled", SPEED_ROWS[name].goal)
    for name in ["stat", "open", "rename", "unlink"]
}
# The goal is the most nanoseconds that the preload may add.
OVERHEAD_ROWS = {
    "outside-path": Row("added to stat of a path outside the buffer", 50),
    "outside-fd": Row("added to pread of a descriptor outside the buffer", 50),
    "spawn": Row("added to a process's start", 1e6),
}
SCALING = Row("two processes creating in one directory, against one", 1.5)
RUN = Row("`headpond run --size {}M -- true`", 2e8)
ROWS = [*SPEED_ROWS, "scaling", *OVERHEAD_ROWS, "run"]

# Each group gets a new process and a new buffer, so that no row inherits pages that another has touched.
GROUPS = [
    ["create", "stat", "open", "rename", "unlink"],
    [name for name in SPEED_ROWS if name.endswith(SHUFFLED)],
    ["append-128"],
    ["append-4k"],
    ["append-1m"],
    ["write-4k", "read-4k"],
]


class Case(NamedTuple):
    """One figure. For the row "run", `pool_mib` is the buffer's size."""

    row: str
    target: str
    processes: int = 1
    layout: str = "private"
    pool_mib: int | None = None


# Nanoseconds per operation, one value for each repeat.
Samples = dict[Case, list[float]]
