"""Works out a job's buffer from its files: the size, what to stage, and the time at stake."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass

from darshan_log import ALL_RANKS, Log, printable
from file_roles import File, Node, Role, gather_files

MIB = 1 << 20
MAX_POOL_BYTES = 8 << 40
BLOCK_BYTES = 4096
FEW_INPUTS = 8  # Of one directory: more are staged in by staging all of it.
MAX_PATHS = 32  # From one directory and those below it.


@dataclass(frozen=True)
class Advice:
    logs: list[Log]
    nodes: int | None
    files: list[File]  # The busiest first.
    root: str  # The directory that the buffer stands for.
    size_bytes: int  # 0 if a buffer would hold nothing.
    stage_in: list[str]
    stage_out: list[str]
    shared_in: list[str]  # These two are staged to and from the shared tree.
    shared_out: list[str]
    run_seconds: float
    io_seconds: float
    seconds_at_stake: float
    partial: bool
    warnings: list[str]
    method: list[str]

    def having(self, *roles: Role) -> list[File]:
        return [file for file in self.files if file.role in roles]

    def in_buffer(self, path: str) -> str:
        """Its path from the buffer's root. With "./", a name is not taken for a manifest or a variable."""
        relative = os.path.relpath(path, self.root)
        return "./" + relative if relative[0] in "@$" else relative

    def in_shared_tree(self, path: str) -> str:
        return os.path.normpath("$HEADPOND_SHARED/" + os.path.relpath(path, self.root))

    def routes_in(self) -> list[tuple[str, str]]:
        own = [(path, self.in_buffer(path)) for path in self.stage_in]
        return own + [(path, self.in_shared_tree(path)) for path in self.shared_in]

    def routes_out(self) -> list[tuple[str, str]]:
        own = [(self.in_buffer(path), path) for path in self.stage_out]
        return own + [(self.in_shared_tree(path), path) for path in self.shared_out]


def ancestors(path: str) -> list[str]:
    return ["/"] + [path[:at] for at, character in enumerate(path) if character == "/" and at > 0]


def cover(files: list[File], others: list[File], few: int) -> list[str]:
    """Paths that hold the files: a directory if it has more than `few`, and none of `others` is below it."""
    mixed = {directory for file in others for directory in ancestors(file.path)}
    paths: dict[str, list[str]] = {directory: [] for file in files for directory in ancestors(file.path)}
    for file in files:
        paths[os.path.dirname(file.path)].append(file.path)
    own = {directory: len(inside) for directory, inside in paths.items()}
    for directory in sorted(paths.keys() - {"/"}, key=len, reverse=True):
        whole = (own[directory] > few and directory not in mixed) or len(paths[directory]) > MAX_PATHS
        paths[os.path.dirname(directory)] += [directory] if whole else paths[directory]
    return sorted(paths.get("/", []))


def size_for(files: list[File], nodes: int | None) -> int:
    everywhere = 0
    own: dict[Node, int] = defaultdict(int)
    for file in files:
        room = (-(-file.size // BLOCK_BYTES) + 1) * BLOCK_BYTES
        if nodes is not None and file.role == Role.SHARED and file.on_every_node:
            everywhere += -(-room // nodes)
        elif nodes is None or file.on_every_node or file.role in (Role.INPUT, Role.UPDATED):
            everywhere += room
        else:
            for node in file.nodes:
                own[node] += room
    size = (everywhere + max(own.values(), default=0)) * 5 // 4 + 16 * MIB
    step = 16 * MIB if size <= 4096 * MIB else 1024 * MIB
    return -(-size // step) * step if files else 0


def io_time(log: Log, paths: set[str]) -> float:
    by_rank: dict[int, float] = defaultdict(float)
    for access in log.accesses:
        if access.path in paths:
            by_rank[access.rank] += access.seconds
    return min(by_rank.pop(ALL_RANKS, 0) + max(by_rank.values(), default=0), log.seconds)


def time_running(logs: list[Log]) -> float:
    """For how long any of the programs ran. They come in the order of their starts."""
    total, end = 0.0, float("-inf")
    for log in logs:
        total += max(log.start + log.seconds - max(end, log.start), 0)
        end = max(end, log.start + log.seconds)
    return total


def partial_warnings(logs: list[Log]) -> list[str]:
    warnings = [
        f"The log {printable(log.path)} is partial: Darshan did not finish writing it."
        for log in logs
        if log.path.endswith("_partial")
    ]
    if modules := sorted({module for log in logs for module in log.incomplete_modules}):
        warnings.append(
            f"The log is partial: Darshan ran out of records for {' and '.join(modules)}. Files are missing "
            "here, so the size and times are too low, and results may not be staged out. Run the job again "
            "with a higher MAX_RECORDS and MODMEM in the file that DARSHAN_CONFIG_PATH names."
        )
    return warnings


def method_for(logs: list[Log], nodes: int | None) -> list[str]:
    if nodes is None and max(log.ranks for log in logs) > 1:
        placing = (
            "The log does not say where ranks ran, so the worst is assumed: any two may be on different "
            "nodes, and one node may hold every file. Give --nodes for a closer estimate."
        )
    elif nodes is None or nodes == 1:
        placing = "The job is taken to run on one node."
    else:
        placing = (
            f"Ranks are taken to fill {nodes} nodes in order, and programs without MPI to run on the first."
        )
    return [
        placing,
        "Size: every input, and all that the fullest node writes, with a quarter and 16M to spare. A file "
        "ends at the furthest byte read or written; an input that is still there has its present size. "
        "If the site's pools are smaller than that, ask for less and add --bb-spill=DIR.",
        "Roles: an input is only read. Scratch is written, then at least half read back, and is not there "
        "now. Darshan sees no deletions or mapped files, so check the lines against what you know.",
        "Time: reads, writes and metadata calls, of each log's slowest rank. A buffer can save no more than "
        "what is at stake, and staging takes time of its own.",
    ]


def advise(logs: list[Log], nodes: int | None) -> Advice:
    by_name = gather_files(logs, nodes)
    distinct = {file.path: file for file in by_name.values()}.values()
    files = sorted(distinct, key=lambda file: (-file.bytes_read - file.bytes_written, file.path))
    held = [file for file in files if file.role.is_in_buffer]
    moved = [file for file in held if file.role != Role.BUFFERED]

    def split(among: list[File], role: Role) -> tuple[list[File], list[File]]:
        roles = (role, Role.UPDATED)
        return [f for f in among if f.role in roles], [f for f in among if f.role not in roles]

    def shared_as(*roles: Role) -> list[File]:
        return [file for file in files if file.shared_as in roles]

    stage_in = cover(*split(files, Role.INPUT), FEW_INPUTS)
    root = os.path.commonpath([os.path.dirname(file.path) for file in moved] or ["/"])
    outputs, unstaged = split([file for file in moved if file.role != Role.SHARED], Role.OUTPUT)
    buffered = [File(os.path.join(root, "what is in the buffer already"))] if len(moved) < len(held) else []
    size = size_for(held, nodes)
    warnings = partial_warnings(logs)
    partial = bool(warnings)
    if any(path not in by_name for path in stage_in):
        warnings.append(
            "A whole directory is staged in. Add to the size whatever in it the job did not read."
        )
    if size > MAX_POOL_BYTES:
        warnings.append(
            "The files need more than 8T, the largest buffer. Use more nodes, leave some out, or add "
            "--bb-spill=DIR for what does not fit."
        )

    run_seconds = time_running(logs)
    names_held = {name for name, file in by_name.items() if file.role.is_in_buffer}
    names = set(by_name)
    io_seconds = sum(io_time(log, names) for log in logs)
    overlap = run_seconds / io_seconds if io_seconds > run_seconds else 1  # Programs may run side by side.
    return Advice(
        logs=logs,
        nodes=nodes,
        files=files,
        root=root,
        size_bytes=min(size, MAX_POOL_BYTES),
        stage_in=stage_in,
        stage_out=cover(outputs, unstaged + buffered, 0),
        shared_in=sorted(file.path for file in shared_as(Role.UPDATED)),
        shared_out=cover(shared_as(Role.OUTPUT, Role.UPDATED), shared_as(Role.SCRATCH) + buffered, 0),
        run_seconds=run_seconds,
        io_seconds=io_seconds * overlap,
        seconds_at_stake=sum(io_time(log, names_held) for log in logs) * overlap,
        partial=partial,
        warnings=warnings,
        method=method_for(logs, nodes),
    )
