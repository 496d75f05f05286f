"""Writing and reading four times a pool's size, as a share of what the spill device does for a plain file."""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from measure import MIB, BenchError, CannotRunError, Case, Samples, Settings, Trial, collect, output_of
from report import Outcome, Verdict, table
from targets import BUFFER_NAME, buffer_report

POOL_MIB = 512
GOAL = 0.85
ROWS = {
    "write": "write, into an empty pool",
    "write-full": "write, into a full pool",
    "read": "read",
}
STEPS = {"write": ("write", "a"), "write-full": ("write", "b"), "read": ("read", "a")}
# Arguments: the verb, the path, MiB in all, in a call and of memory, threads, and flags. Prints the time.
PROGRAM = """
import contextlib, mmap, os, sys, time
from concurrent.futures import ThreadPoolExecutor
verb, path, *numbers = sys.argv[1:]
total, step, span, threads, flags = map(int, numbers)
file = os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)
memory = mmap.mmap(-1, span << 20, mmap.MAP_PRIVATE)
with contextlib.suppress(OSError):
    memory.madvise(mmap.MADV_HUGEPAGE)  # As a pool has. A device moves those faster.
noise = os.urandom(1 << 20)
for _ in range(span):
    memory.write(noise)

def work(thread):
    for at in range(thread * step << 20, total << 20, threads * step << 20):
        piece = memoryview(memory)[at % len(memory) :][: step << 20]
        stamp = (at + 1).to_bytes(8, "little")
        if verb == "write":
            piece[:8] = stamp
        assert (os.pwritev if verb == "write" else os.preadv)(file, [piece], at) == len(piece)
        assert piece[:8] == stamp

start = time.perf_counter_ns()
list(ThreadPoolExecutor(threads).map(work, range(threads)))
print(time.perf_counter_ns() - start)
"""


def on_device(directory: str, total_mib: int) -> dict[str, float]:
    """As a DRAM pool spills: from as much memory, around the page cache, unsynced. The better of two ways."""

    def timed(verb: str, name: str, threads: int) -> float:
        shape = total_mib, 16, max(32, total_mib // 4), threads, os.O_DIRECT
        return float(output_of(sys.executable, "-c", PROGRAM, verb, f"{directory}/{name}", *shape))

    ways = []
    for threads in 1, 2:
        ways.append({row: timed(verb, name, threads) for row, (verb, name) in STEPS.items()})
        for path in Path(directory).iterdir():
            path.unlink()
    return {row: min(way[row] for way in ways) for row in ROWS}


def in_buffer(settings: Settings, directory: str, pool_mib: int) -> dict[str, float]:
    headpond = settings.program("headpond")
    options = ["--no-fuse", "--prefault", "--size", f"{pool_mib}M", "--spill", directory]
    output_of(headpond, "start", BUFFER_NAME, *options)
    try:
        variables = buffer_report(settings, "env")

        def timed(verb: str, name: str) -> float:
            path = f"{variables['HEADPOND_DIR']}/{name}"
            return float(
                output_of(sys.executable, "-c", PROGRAM, verb, path, 4 * pool_mib, 1, 1, 1, 0, env=variables)
            )

        times = {row: timed(*step) for row, step in STEPS.items()}
        if buffer_report(settings, "status")["spill"]["bytes_in"] < 4 * pool_mib * MIB:
            raise BenchError("the file did not come from the spill device, so there is no figure")
        return times
    finally:
        output_of(headpond, "stop", BUFFER_NAME, "--discard")


def share(samples: Samples, row: str) -> float:
    pairs = zip(samples[Case(row, "disk")], samples[Case(row, "prefault")], strict=True)
    return median(plain / ours for plain, ours in pairs)


def run(settings: Settings) -> Outcome:
    settings.among("prefault", "headpond")
    pool_mib = settings.shrunk(POOL_MIB, 16) // 16 * 16

    def trial(target: str) -> dict[str, float]:
        with tempfile.TemporaryDirectory(dir=settings.disk) as directory:
            if target == "prefault":
                return in_buffer(settings, directory, pool_mib)
            try:
                os.close(os.open(f"{directory}/plain", os.O_WRONLY | os.O_CREAT | os.O_DIRECT))
            except OSError as error:
                raise CannotRunError(f"{settings.disk} has no direct I/O: {error.strerror}") from None
            return on_device(directory, 4 * pool_mib)

    samples = collect(replace(settings, unrepeated_targets=[]), Trial(trial, ["disk", "prefault"]))
    lines = [["GB/s", "a plain file", "the buffer", "share"]]
    for row, title in ROWS.items():
        rates = (4 * pool_mib * MIB / median(samples[Case(row, target)]) for target in ("disk", "prefault"))
        lines.append([title, *(f"{rate:.2f}" for rate in rates), f"{share(samples, row):.0%}"])
    verdicts = [
        Verdict(f"spill-{row}", f"spilling: {ROWS[row]}", share(samples, row), GOAL, "share")
        for row in ("write", "write-full")
    ]
    return Outcome(
        samples, [f"Files of {4 * pool_mib:,} MiB, and a pool of {pool_mib:,} MiB.", table(lines)], verdicts
    )
