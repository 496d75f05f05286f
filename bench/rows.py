"""The rows of the suite "calls", and the goal for each."""

from typing import NamedTuple

# The goals are set for this much work.
FILES = 100_000
DATA_MIB = 1024
# The speed-ups are set for a system call of about 700 ns. Below this, a system call counts as cheap.
CHEAP_SYSCALL_NS = 650


class Row(NamedTuple):
    title: str
    goal: float
    goal_ns: float | None = None  # Holds in place of the goal where system calls are cheap.


# The goal is the least speed-up over tmpfs, for one process and a prefaulted pool.
SPEED_ROWS = {
    "create": Row("create+close", 20, 550),
    "stat": Row("stat", 15, 200),
    "open": Row("open+close", 18, 290),
    "rename": Row("rename", 20, 500),
    "unlink": Row("unlink", 20, 400),
    "append-128": Row("append 128 B", 8),
    "append-4k": Row("append 4 KiB", 5),
    "append-1m": Row("append 1 MiB", 4),
    "write-4k": Row("random write 4 KiB", 2.5),
    "read-4k": Row("random read 4 KiB", 2),
}
# The same calls on files taken in no order, which costs every file system a wait for memory.
SHUFFLED = "-shuffled"
SPEED_ROWS |= {
    name + SHUFFLED: SPEED_ROWS[name]._replace(title=f"{SPEED_ROWS[name].title}, shuffled")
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
