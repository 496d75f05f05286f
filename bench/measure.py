"""Runs posix-bench and headpond, and collects samples."""

import json
import mmap
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rows import BUFFERS, GROUPS, OVERHEAD_ROWS, SHUFFLED, Case, Samples


class BenchError(Exception):
    """A failure that the user can act on."""


@dataclass(frozen=True)
class Settings:
    build: Path
    rows: list[str]
    targets: list[str]
    processes: list[int]
    layouts: list[str]
    repeats: int
    files: int
    data_mib: int
    relative: bool
    run_mib: list[int]
    tmpfs: Path
    disk: Path
    buffer_options: list[str]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"this ended with status {done.returncode}: {shlex.join(words)}")
    return done.stdout


def headpond_run(settings: Settings, pool_mib: int, *options: str) -> list[object]:
    headpond = settings.build / "bin/headpond"
    return [headpond, "run", "--size", f"{pool_mib}M", *options, *settings.buffer_options, "--"]


def warm_memory(mib: int) -> None:
    """A hypervisor may take back memory that has lain free, and the next to touch it would pay for that."""
    mmap.mmap(-1, mib << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def run_binary(
    settings: Settings, target: str, rows: list[str], processes: int, layout: str
) -> dict[str, float]:
    suffix = SHUFFLED if rows[0].endswith(SHUFFLED) else ""
    rows = [row.removesuffix(suffix) for row in rows]
    command: list[object] = [settings.build / "bin/posix-bench", "--rows", ",".join(rows)]
    command += ["--files", settings.files, "--data-mib", settings.data_mib, "--processes", processes]
    flags = {"--shared": layout == "shared", "--in-order": not suffix, "--relative": settings.relative}
    command += [flag for flag, wanted in flags.items() if wanted]
    moves_data = rows[0] not in [*GROUPS[0], *OVERHEAD_ROWS]
    pool_mib = 128 + 8 * processes + (settings.data_mib * 5 // 4 if moves_data else settings.files // 512)
    warm_memory(pool_mib)
    parent = settings.disk if target == "disk" else settings.tmpfs
    with tempfile.TemporaryDirectory(prefix="", dir=parent) as scratch:
        command += ["--outside", scratch]
        if target in BUFFERS:
            prefault = ["--prefault"] if target == "prefault" else []
            output = output_of(*headpond_run(settings, pool_mib, *prefault), *command)
        else:
            output = output_of(*command, scratch)
    if target == "disk":
        os.sync()  # Or the write-back would slow whichever target comes next.
    return {result["row"] + suffix: result["ns"] for result in map(json.loads, output.splitlines())}


def workloads(settings: Settings) -> Iterator[tuple[list[str], int, str]]:
    """The rows, process count and layout of each run of the binary."""
    teams = [(count, layout) for count in settings.processes for layout in settings.layouts if count > 1]
    teams = [(1, "private")] * (1 in settings.processes) + teams
    for team in teams:
        for group in GROUPS:
            if rows := [row for row in group if row in settings.rows]:
                yield rows, *team
    if "scaling" in settings.rows:
        for team in [(1, "private"), (2, "shared")]:
            if team not in teams or "create" not in settings.rows:
                yield ["create"], *team
    if rows := [row for row in OVERHEAD_ROWS if row in settings.rows]:
        yield rows, 1, "private"


def time_empty_run(settings: Settings, pool_mib: int) -> float:
    start = time.perf_counter_ns()
    output_of(*headpond_run(settings, pool_mib), "true")
    return time.perf_counter_ns() - start


def measure(settings: Settings) -> Samples:
    samples: Samples = defaultdict(list)
    for repeat in range(settings.repeats):
        print(f"repeat {repeat + 1} of {settings.repeats}", file=sys.stderr)
        # Targets take turns, and turns at going first, so that a change in the machine's speed hits all.
        first = repeat % len(settings.targets)
        for rows, processes, layout in workloads(settings):
            for target in settings.targets[first:] + settings.targets[:first]:
                for row, ns in run_binary(settings, target, rows, processes, layout).items():
                    samples[Case(row, target, processes, layout)].append(ns)
        if "run" in settings.rows and set(settings.targets) & set(BUFFERS):
            for pool_mib in settings.run_mib:
                samples[Case("run", "headpond", pool_mib=pool_mib)].append(time_empty_run(settings, pool_mib))
    return dict(samples)
