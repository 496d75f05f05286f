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
# Arguments: the verb, the path, MiB in all and in a call, the threads, and flags. Prints its nanoseconds.
PROGRAM = """
import contextlib, mmap, os, sys, time
from concurrent.futures import ThreadPoolExecutor
verb, path, *numbers = sys.argv[1:]
total, step, threads, flags = map(int, numbers)
file = os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)
pieces = [mmap.mmap(-1, step << 20, mmap.MAP_PRIVATE) for _ in range(threads)]
for piece in pieces:
    with contextlib.suppress(OSError):
        piece.madvise(mmap.MADV_HUGEPAGE)  # As a pool has. A device moves those faster.
    piece[:] = os.urandom(step << 20)

def work(thread):
    piece = pieces[thread]
    for at in range(thread * step << 20, total << 20, threads * step << 20):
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
    """Around the page cache and with no sync, as the daemon does for a DRAM pool. The better of two shapes."""
    times: dict[str, list[float]] = {"write": [], "read": []}
    for threads in 1, 2:
        for verb, found in times.items():
            shape = total_mib, 16, threads, os.O_DIRECT
            found.append(float(output_of(sys.executable, "-c", PROGRAM, verb, f"{directory}/plain", *shape)))
        Path(directory, "plain").unlink()
    return {row: min(times[row.removesuffix("-full")]) for row in ROWS}


def in_buffer(settings: Settings, directory: str, pool_mib: int) -> dict[str, float]:
    headpond = settings.program("headpond")
    options = ["--no-fuse", "--prefault", "--size", f"{pool_mib}M", "--spill", directory]
    output_of(headpond, "start", BUFFER_NAME, *options)
    try:
        variables = buffer_report(settings, "env")

        def timed(verb: str, name: str) -> float:
            path = f"{variables['HEADPOND_DIR']}/{name}"
            return float(
                output_of(sys.executable, "-c", PROGRAM, verb, path, 4 * pool_mib, 1, 1, 0, env=variables)
            )

        times = {"write": timed("write", "a"), "write-full": timed("write", "b"), "read": timed("read", "a")}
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
    pool_mib = settings.shrunk(POOL_MIB, 16) // 8 * 8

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
