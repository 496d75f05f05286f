"""Two nodes writing one file, against a file each, and one reading another's, against the bare transport."""

from functools import partial
from statistics import median
from typing import NamedTuple

import nodes
from measure import MIB, Case, Settings, Trial, collect, expect
from nodes import Task, time_tasks
from report import Outcome, Verdict, amount, table, with_spread
from transport import bare, transports

WRITERS = 2
EACH_MIB = 256
READ_MIB = 512
GOAL = 0.8


class Pattern(NamedTuple):
    title: str
    record_bytes: int
    alternates: bool


PATTERNS = {
    "segmented": Pattern("segmented, 1 MiB", MIB, False),
    "strided": Pattern("strided, 64 KiB", 64 << 10, True),
    "unaligned": Pattern("unaligned, 47,008 B", 47_008, True),
}
READS = {
    "bulk": "bare bulk transfer",
    "read-remote": "read of another node's file",
    "read-local": "read of a local file",
    "read-cached": "second read of another node's file",
}


def write_trial(settings: Settings, name: str, transport: str) -> dict[str, float]:
    _, size, alternates = PATTERNS[name]
    each_mib = settings.shrunk(EACH_MIB, 2)
    count = each_mib * MIB // size
    # Room for a node's own file, and for all of the common one, which the check brings to it.
    pool_mib = 16 + each_mib * (1 + WRITERS) * 9 // 8
    with nodes.sharing(settings, transport, *[pool_mib] * WRITERS) as group:
        ranks = list(enumerate(node.shared for node in group))
        each = time_tasks(*(Task(here, "write", f"own-{rank}", count, size, 1, 1) for rank, here in ranks))
        spacing, step = (1, WRITERS) if alternates else (count, 1)
        one = time_tasks(
            *(Task(here, "write", "common", count, size, 1 + rank * spacing, step) for rank, here in ranks)
        )
        time_tasks(*(Task(here, "check", f"own-{rank}", count, size) for rank, here in ranks))
        time_tasks(Task(group[-1].shared, "check", "common", WRITERS * count, size))
    mib = WRITERS * count * size / MIB
    return {f"{name}-each": each / mib, f"{name}-one": one / mib}


def read_trial(settings: Settings, transport: str) -> dict[str, float]:
    mib = settings.shrunk(READ_MIB, 8)
    found = {"bulk": MIB * 1e9 / bare(settings.build, transport, mib).bytes_per_second}
    with nodes.sharing(settings, transport, 16 + mib * 9 // 8, 16 + mib * 9 // 4) as (holder, reader):
        for here in (holder.shared, reader.local):
            time_tasks(Task(here, "write", "data", mib, MIB, 1, 1))
        expect("bytes fetched before the read", reader.counter("remote_bytes_read"), 0)
        found["read-remote"] = time_tasks(Task(reader.shared, "read", "data", mib, MIB)) / mib
        fetched = reader.counter("remote_bytes_read")
        expect("that all was fetched", fetched >= mib * MIB, True)
        found["read-local"] = time_tasks(Task(reader.local, "read", "data", mib, MIB)) / mib
        found["read-cached"] = time_tasks(Task(reader.shared, "read", "data", mib, MIB)) / mib
        expect("bytes fetched by the second read", reader.counter("remote_bytes_read") - fetched, 0)
        time_tasks(Task(reader.shared, "check", "data", mib, MIB))
    return found


def run(settings: Settings) -> Outcome:
    settings.among("prefault")
    names = transports(settings)
    writes = (Trial(partial(write_trial, settings, pattern), names) for pattern in PATTERNS)
    samples = collect(settings, *writes, Trial(partial(read_trial, settings), names))

    def share(row: str, baseline: str, name: str) -> float:
        return median(samples[Case(baseline, name)]) / median(samples[Case(row, name)])

    titles = {
        f"{row}-{way}": f"write, {pattern.title}: {words}"
        for row, pattern in PATTERNS.items()
        for way, words in [("each", "a file each"), ("one", "one file")]
    }
    lines = [["GiB/s", *names]]
    for row, title in (titles | READS).items():
        rates = ([1e9 / 1024 / ns for ns in samples[Case(row, name)]] for name in names)
        lines.append([title, *map(with_spread, rates)])
    cached = (amount(share("read-cached", "read-local", name), "share") for name in names)
    lines.append(["second read, of a local one", *cached])

    goals = [(f"{row}-one", f"{row}-each", f"one file, {row}, of a file each") for row in PATTERNS]
    goals.append(("read-remote", "bulk", "remote read, of bulk"))
    verdicts = [
        Verdict(row, f"{name}: {title}", share(row, baseline, name), GOAL, "share")
        for name in names
        for row, baseline, title in goals
    ]
    return Outcome(samples, [f"A writer on each of {WRITERS} nodes. {nodes.NOTE}", table(lines)], verdicts)
