"""Turns samples and verdicts into Markdown tables and JSON."""

import json
import os
import platform
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

import unifyfs
from measure import Case, Samples, Settings
from targets import TARGETS

VERSION = 1  # Of the JSON.
MACHINE = "{cpu}, {cores} cores, Linux {kernel}, {libc}."

# A "ratio" or a "share" must reach its goal. The others must stay within theirs.
Unit = Literal["ratio", "share", "growth", "ns", "bytes"]


class Verdict(NamedTuple):
    row: str
    title: str
    value: float
    goal: float
    unit: Unit

    @property
    def met(self) -> bool:
        return self.value >= self.goal if self.unit in ("ratio", "share") else self.value <= self.goal


@dataclass
class Outcome:
    """What one suite found."""

    samples: Samples = field(default_factory=dict)
    paragraphs: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    failed: bool = False
    seconds: float = 0


def speed_up(samples: Samples, case: Case, baseline: Case) -> float | None:
    if case not in samples or baseline not in samples:
        return None
    return median(samples[baseline]) / median(samples[case])


def with_spread(values: list[float], divisor: float = 1) -> str:
    middle = median(values)
    text = f"{middle / divisor:,.0f}" if middle / divisor >= 100 else f"{middle / divisor:.3g}"
    return text if len(values) == 1 else f"{text} ±{(max(values) - min(values)) / 2 / middle:.0%}"


def amount(value: float, unit: Unit, scale: float = 0) -> str:
    if unit in ("ratio", "growth"):
        return f"{value:.1f}x" if value >= 10 else f"{value:.2f}x"
    if unit == "share":
        return f"{value:.0%}"
    if unit == "bytes":
        return f"{value:.0f} B"
    return f"{value / 1e6:.4g} ms" if max(value, scale) >= 1e5 else f"{value:.0f} ns"


def table(lines: list[list[str]]) -> str:
    """Markdown that is also aligned in a terminal. The first line is the heading."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = (
        [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
        for line in [lines[0], rule, *lines[1:]]
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def comparison(samples: Samples, heading: str, lines: Mapping[str, Case], divisor: float = 1) -> str:
    """A line for each title and a column for each target. The cases' own targets are ignored."""

    def cell(case: Case) -> str:
        if case not in samples:
            return "-"
        ratio = case.target != "tmpfs" and speed_up(samples, case, case._replace(target="tmpfs"))
        return with_spread(samples[case], divisor) + (f" ({amount(ratio, 'ratio')})" if ratio else "")

    def has(case: Case, target: str) -> bool:
        return case._replace(target=target) in samples

    targets = [target for target in TARGETS if any(has(case, target) for case in lines.values())]
    body = [
        [title, *(cell(case._replace(target=target)) for target in targets)]
        for title, case in lines.items()
        if any(has(case, target) for target in targets)
    ]
    return table([[heading, *(TARGETS[target] for target in targets)], *body])


def by_title(titles: Mapping[str, str], processes: int = 1, layout: str = "private") -> dict[str, Case]:
    """The lines of a comparison, from a title for each row."""
    return {title: Case(row, "", processes, layout) for row, title in titles.items()}


def gain_table(samples: Samples, titles: Mapping[str, str], ways: Mapping[str, str]) -> str:
    """Compares two ways of doing each row on a prefaulted buffer. Their samples are under "ROW-WAY"."""
    lines = [["ns per operation", *ways.values(), "gain"]]
    for row, title in titles.items():
        before, after = (samples[Case(f"{row}-{way}", "prefault")] for way in ways)
        gain = amount(median(before) / median(after), "ratio")
        lines.append([title, with_spread(before), with_spread(after), gain])
    return table(lines)


def goal_table(verdicts: list[Verdict]) -> str:
    lines = [["", "measured", "goal", "met"]]
    for verdict in verdicts:
        sign = "≥" if verdict.unit in ("ratio", "share") else "≤"
        is_factor = verdict.unit in ("ratio", "growth")
        goal = f"{verdict.goal:g}x" if is_factor else amount(verdict.goal, verdict.unit)
        measured = amount(verdict.value, verdict.unit, verdict.goal)
        lines.append([verdict.title, measured, f"{sign} {goal}", "yes" if verdict.met else "NO"])
    return table(lines)


def machine() -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": str(len(os.sched_getaffinity(0))),
        "kernel": platform.release(),
        "libc": " ".join(platform.libc_ver()),
    }


def preamble(settings: Settings) -> str:
    text = MACHINE.format_map(machine()) + "\n"
    text += f"Median of {settings.repeats}, ± half the range; a figure with no ± was taken once.\n"
    text += "In brackets: times faster than tmpfs."
    if settings.shrink > 1:
        text += f"\nThe work is shrunk {settings.shrink} times, and the goals are not set for that."
    return text


def paragraphs_of(outcome: Outcome) -> list[str]:
    return outcome.paragraphs + [unifyfs.NOTE] * any(case.target == "unifyfs" for case in outcome.samples)


def as_markdown(title: str, outcome: Outcome) -> str:
    parts = [f"### {title}", *paragraphs_of(outcome)]
    parts += [goal_table(outcome.verdicts)] if outcome.verdicts else []
    parts += [f"Not run: {reason}." for reason in outcome.not_run]
    return "\n\n".join(parts)


def as_json(settings: Settings, titles: Mapping[str, str], outcomes: Mapping[str, Outcome]) -> str:
    report = {
        "version": VERSION,
        "machine": machine(),
        "settings": asdict(settings),
        "suites": {
            name: {
                "title": titles[name],
                "seconds": o.seconds,
                "paragraphs": paragraphs_of(o),
                "not_run": o.not_run,
            }
            for name, o in outcomes.items()
        },
        "results": [
            {"suite": name} | case._asdict() | {"median_ns": median(values), "samples_ns": values}
            for name, outcome in outcomes.items()
            for case, values in outcome.samples.items()
        ],
        "goals": [
            {"suite": name} | verdict._asdict() | {"met": verdict.met}
            for name, outcome in outcomes.items()
            for verdict in outcome.verdicts
        ],
    }
    return json.dumps(report, indent=1, default=str) + "\n"
