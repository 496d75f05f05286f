"""What a call costs among ten million files against among one million, and what an empty file takes."""

import os
from statistics import median

from measure import Case, Samples, Settings
from report import Outcome, Verdict, amount, table, with_spread
from rows import GROUPS, SPEED_ROWS
from targets import buffer_report, place

FILES = 1_000_000
FACTOR = 10
DEPTH = 8
SHAPES = {"flat": "one directory", "deep": f"{DEPTH} levels"}
ROWS = GROUPS[0] + GROUPS[1]
GOAL_GROWTH = 2
GOAL_BYTES = 400


def trial(
    settings: Settings, shape: str, files: int, operations: int
) -> tuple[dict[str, float], float, float]:
    """The rows, and the bytes for each file in the pool and in the state file, with nothing deducted."""
    options = ["--workload", "scale", "--files", files, "--operations", operations]
    options += ["--depth", DEPTH] * (shape == "deep")
    with place(settings, "prefault", 64 + files // 3500) as here:
        rows = here.rows("posix-bench", *options)
        pool_bytes = buffer_report(settings, "status")["used_bytes"]
        state_bytes = os.stat(here.variables["HEADPOND_STATE"]).st_blocks * 512
    return rows, pool_bytes / files, state_bytes / files


def case_of(row: str, shape: str, files: int) -> Case:
    return Case(f"{row}-{shape}-{files}", "prefault")


def run(settings: Settings) -> Outcome:
    settings.among("prefault")
    few = settings.shrunk(FILES, 10)
    many = few * FACTOR
    samples: Samples = {}
    space = [["bytes for an empty file", "pool", "DRAM", "both"]]
    verdicts = []
    for shape, name in SHAPES.items():
        taken = {}
        for files in [few, many] * settings.repeats:
            rows, *taken[files] = trial(settings, shape, files, few // 10)
            for row, ns in rows.items():
                samples.setdefault(case_of(row, shape, files), []).append(ns)
        for files, parts in sorted(taken.items()):
            space.append([f"{files:,} in {name}", *(f"{part:.0f}" for part in [*parts, sum(parts)])])
        title = f"an empty file among {many:,} in {name}"
        verdicts.append(Verdict(f"bytes-{shape}", title, sum(taken[many]), GOAL_BYTES, "bytes"))

    times = [["ns per operation", f"{few:,} files", f"{many:,} files", "growth"]]
    for shape, name in SHAPES.items():
        growth = {}
        for row in ROWS:
            before, after = (samples[case_of(row, shape, files)] for files in (few, many))
            title = SPEED_ROWS[row].title
            growth[title] = median(after) / median(before)
            times.append(
                [f"{name}: {title}", *map(with_spread, (before, after)), amount(growth[title], "growth")]
            )
        worst = max(growth, key=growth.__getitem__)
        title = f"the most growth in {name} ({worst})"
        verdicts.append(Verdict(f"growth-{shape}", title, growth[worst], GOAL_GROWTH, "growth"))
    return Outcome(samples, [table(times), table(space)], verdicts)
