"""Turns samples into verdicts, Markdown tables and JSON."""

import json
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from measure import Settings
from rows import (
    BUFFERS,
    DATA_MIB,
    FILES,
    OVERHEAD_ROWS,
    RUN,
    SCALING,
    SPEED_ROWS,
    TARGETS,
    Case,
    Row,
    Samples,
)


class Verdict(NamedTuple):
    row: str
    title: str
    value: float
    goal: float
    unit: str  # A "ratio" must reach its goal; "ns" must stay within it.

    @property
    def met(self) -> bool:
        return self.value >= self.goal if self.unit == "ratio" else self.value <= self.goal


def speed_up(samples: Samples, case: Case, baseline: Case) -> float | None:
    if case not in samples or baseline not in samples:
        return None
    return median(samples[baseline]) / median(samples[case])


def verdicts(samples: Samples) -> Iterator[Verdict]:
    """One for each goal whose figures were measured."""
    for name, row in SPEED_ROWS.items():
        if ratio := speed_up(samples, Case(name, "prefault"), Case(name, "tmpfs")):
            yield Verdict(name, row.title, ratio, row.goal, "ratio")
    if ratio := speed_up(samples, Case("create", "prefault", 2, "shared"), Case("create", "prefault")):
        yield Verdict("scaling", SCALING.title, ratio, SCALING.goal, "ratio")
    for name, row in OVERHEAD_ROWS.items():
        # The pool plays no part in these rows, so both kinds of buffer count as one.
        preloaded = [value for target in BUFFERS for value in samples.get(Case(name, target), [])]
        if preloaded and (plain := samples.get(Case(name, "tmpfs"))):
            yield Verdict(name, row.title, median(preloaded) - median(plain), row.goal, "ns")
    for case, values in samples.items():
        if case.row == "run":
            yield Verdict("run", RUN.title.format(case.pool_mib), median(values), RUN.goal, "ns")


def with_spread(values: list[float]) -> str:
    middle = median(values)
    if len(values) == 1:
        return f"{middle:,.0f}"
    return f"{middle:,.0f} ±{(max(values) - min(values)) / 2 / middle:.0%}"


def amount(value: float, unit: str, scale: float = 0) -> str:
    if unit == "ratio":
        return f"{value:.1f}x" if value >= 10 else f"{value:.2f}x"
    return f"{value / 1e6:.3g} ms" if max(value, scale) >= 1e5 else f"{value:.0f} ns"


def table(lines: list[list[str]]) -> str:
    """Markdown that is also aligned in a terminal. The first line is the heading."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = (
        [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
        for line in [lines[0], rule, *lines[1:]]
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def speed_table(samples: Samples, processes: int, layout: str) -> str:
    targets = [name for name in TARGETS if any(c.target == name and c.row in SPEED_ROWS for c in samples)]
    pairs = [
        (ours, other) for other in targets for ours in targets if ours in BUFFERS and other not in BUFFERS
    ]
    pairs = [pair for pair in pairs if pair != ("headpond", "disk")]
    heading = ["ns per operation", *(TARGETS[target] for target in targets)]
    heading += [f"{other} / {TARGETS[ours]}" for ours, other in pairs]

    def line(name: str, row: Row) -> list[str]:
        cases = {target: Case(name, target, processes, layout) for target in targets}
        if any(case not in samples for case in cases.values()):
            return []
        ratios = (speed_up(samples, cases[ours], cases[other]) or 0 for ours, other in pairs)
        times = (with_spread(samples[case]) for case in cases.values())
        return [row.title, *times, *(amount(ratio, "ratio") for ratio in ratios)]

    return table([heading, *filter(None, (line(name, row) for name, row in SPEED_ROWS.items()))])


def goal_table(found: list[Verdict]) -> str:
    lines = [["", "measured", "goal", "met"]]
    for verdict in found:
        is_ratio = verdict.unit == "ratio"
        goal = f"≥ {verdict.goal:g}x" if is_ratio else f"≤ {amount(verdict.goal, 'ns')}"
        title = verdict.title + (", against tmpfs" if verdict.row in SPEED_ROWS else "")
        measured = amount(verdict.value, verdict.unit, verdict.goal)
        lines.append([title, measured, goal, "yes" if verdict.met else "NO"])
    return table(lines)


def machine() -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": str(len(os.sched_getaffinity(0))),
        "kernel": platform.release(),
        "libc": " ".join(platform.libc_ver()),
    }


def as_markdown(settings: Settings, samples: Samples) -> str:
    parts = [
        "{cpu}, {cores} cores, Linux {kernel}, {libc}.\n".format_map(machine())
        + f"{settings.files:,} files, named by "
        + f"{'relative' if settings.relative else 'absolute'} paths; {settings.data_mib:,} MiB of data; "
        + f"median of {settings.repeats}, ± half the range."
    ]
    for processes, layout in sorted({(c.processes, c.layout) for c in samples if c.row in SPEED_ROWS}):
        sharing = "one directory and one file" if layout == "shared" else "a directory and a file each"
        parts.append("### One process" if processes == 1 else f"### {processes} processes, {sharing}")
        parts.append(speed_table(samples, processes, layout))
    if found := list(verdicts(samples)):
        parts += ["### Goals", goal_table(found)]
        if (settings.files, settings.data_mib) != (FILES, DATA_MIB):
            parts.append(f"The goals are set for {FILES:,} files and {DATA_MIB:,} MiB, unlike this run.")
    return "\n\n".join(parts)


def as_json(settings: Settings, samples: Samples) -> str:
    results = [
        case._asdict() | {"median_ns": median(values), "samples_ns": values}
        for case, values in samples.items()
    ]
    goals = [verdict._asdict() | {"met": verdict.met} for verdict in verdicts(samples)]
    report = {"machine": machine(), "settings": asdict(settings), "results": results, "goals": goals}
    return json.dumps(report, indent=1, default=str) + "\n"
