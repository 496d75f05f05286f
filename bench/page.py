"""Turns a report, as report.as_json gives it, into one HTML page that needs nothing else."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from html import escape
from pathlib import Path
from statistics import median
from typing import Any

import plots
from measure import BenchError, Case, Samples
from plots import Bar, Figure
from report import MACHINE, VERSION, Verdict, goal_table
from rows import DATA_MIB, FILES, OVERHEAD_ROWS, SHUFFLED, SPEED_ROWS
from targets import TARGETS

Report = Mapping[str, Any]

NAME_ROWS = ["create", "stat", "open", "rename", "unlink"]
# For each heading: the suite, row and title of each bar.
HEADLINE = {
    "Names, in order": [("calls", row, SPEED_ROWS[row].title) for row in NAME_ROWS],
    "Names, shuffled": [("calls", row + SHUFFLED, SPEED_ROWS[row].title) for row in NAME_ROWS[1:]],
    "Data": [
        ("calls", name, row.title)
        for name, row in SPEED_ROWS.items()
        if name.removesuffix(SHUFFLED) not in NAME_ROWS
    ],
    "Whole workloads": [
        ("tar", "unpack", "tar unpack, per file"),
        ("git", "commit", "git commit, per file"),
        ("mixes", "mail-server", "mail server, per round"),
        ("mixes", "file-server", "file server, per round"),
    ],
}
# These compare ways of doing each row on one target, and name their rows "ROW-WAY". The words in WAY:
WAY_WORDS = {"gate": 1, "counting": 1, "get-put": 2, "path-cache": 1}
# Differences, and plain copies of memory. Neither has a ratio to tmpfs.
UNDRAWN_ROWS = (*OVERHEAD_ROWS, "copy-in-1m", "copy-out-1m")
STYLE = """
:root{color-scheme:light dark;--paper:#fff;--ink:#1f2328;--grid:#dde2e7;--link:#0b6fc2;--bad:#c5221f}
@media(prefers-color-scheme:dark){:root{--paper:#0d1117;--ink:#e6edf3;--grid:#30363d;--link:#58a6ff;--bad:#ff7b72}}
body{font:15px/1.5 Helvetica,Arial,sans-serif;background:var(--paper);color:var(--ink);max-width:860px;
margin:2em auto;padding:0 1em}
h2{margin-top:2em}a{color:var(--link)}nav a{margin-right:1em;display:inline-block}
svg{max-width:100%;height:auto;display:block;margin:1em 0}.table{overflow-x:auto;margin:1em 0}
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
th,td{padding:.25em .7em;text-align:right;border-bottom:1px solid var(--grid)}td{white-space:nowrap}
th:first-child,td:first-child{text-align:left;white-space:normal}.missed{color:var(--bad);font-weight:bold}
"""


def load(path: Path) -> Report:
    """Refuses what cannot be drawn."""
    try:
        report: Report = json.loads(path.read_bytes())
        if report.get("version", 1) > VERSION:
            raise BenchError(f"{path} is from a newer Headpond: draw it with that one's bench/run")
        as_html(report)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise BenchError(f"{path} is not what bench/run --json writes: {error!r}") from error
    return report


def samples_of(report: Report, suite: str) -> Samples:
    """Leaves out what a logarithmic scale cannot show."""
    return {
        Case(*(result[field] for field in Case._fields)): result["samples_ns"]
        for result in report["results"]
        if result["suite"] == suite and all(0 < ns < math.inf for ns in result["samples_ns"])
    }


def ratio_of(own: list[float], baseline: list[float]) -> Figure:
    """The range is that of our own samples, against the baseline's median."""
    return Figure(*(median(baseline) / ns for ns in (median(own), max(own), min(own))))


def conditions(report: Report) -> list[str]:
    settings = report["settings"]
    method = f"Median of {settings['repeats']}; the lines show the range of the runs."
    if settings["shrink"] > 1 or (settings["files"], settings["data_mib"]) != (FILES, DATA_MIB):
        method += " The amount of work is not the usual one."
    return [MACHINE.format_map(report["machine"]), method]


def headline(report: Report) -> str | None:
    groups: dict[str, list[Bar]] = defaultdict(list)
    for heading, rows in HEADLINE.items():
        for suite, row, title in rows:
            own, tmpfs = (
                samples_of(report, suite).get(Case(row, target)) for target in ("prefault", "tmpfs")
            )
            if own and tmpfs:
                groups[heading].append(Bar(title, ratio_of(own, tmpfs), median(own), median(tmpfs)))
    if not groups:
        return None
    options = " ".join(report["settings"]["buffer_options"])
    about = "One unmodified process, on a prefaulted pool " + (f"with {options}" if options else "in DRAM")
    if "calls" in report["suites"]:
        about += "; single calls on {files:,} files and {data_mib:,} MiB".format_map(report["settings"])
    return plots.bars("Times faster than tmpfs", about, groups, conditions(report))


def suite_plots(suite: str, samples: Samples) -> list[str]:
    """Speed-ups for the rows that tmpfs ran too, and times for the others."""
    ratios: dict[str, dict[str, Figure]] = defaultdict(dict)
    times: dict[str, dict[str, Figure]] = defaultdict(dict)
    if words := WAY_WORDS.get(suite):
        named = ((case.row.rsplit("-", words), values) for case, values in samples.items())
        samples = {Case(row, "-".join(way)): values for (row, *way), values in named}
    for case, values in samples.items():
        if case.row in UNDRAWN_ROWS:
            continue
        title = (
            SPEED_ROWS[case.row].title
            if suite in ("calls", "gate", "counting") and case.row in SPEED_ROWS
            else case.row
        )
        title += f", {case.processes} processes, {case.layout}" * (case.processes > 1)
        title += f", {case.pool_mib} MiB" * (case.pool_mib is not None)
        series = TARGETS.get(case.target, case.target)
        baseline = samples.get(case._replace(target="tmpfs"))
        if not baseline:
            times[title][series] = Figure(median(values), min(values), max(values))
        elif case.target != "tmpfs":
            ratios[title][series] = ratio_of(values, baseline)
        elif not any(other._replace(target="tmpfs") == case != other for other in samples):
            times[title][series] = Figure(median(values), min(values), max(values))
    order = list(dict.fromkeys([*TARGETS.values(), *(TARGETS.get(c.target, c.target) for c in samples)]))
    kinds = [
        ("Times faster than tmpfs (further right is better)", ratios, True),
        ("Time for each unit of work (further left is better)", times, False),
    ]
    return [plots.dots(title, rows, order, are_ratios) for title, rows, are_ratios in kinds if rows]


def inline(markdown: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(markdown))


def block(markdown: str) -> str:
    """A paragraph, or a table from report.table."""
    if not markdown.startswith("| "):
        return f"<p>{inline(markdown)}</p>"
    heading, _, *body = ([cell.strip() for cell in row[2:-2].split(" | ")] for row in markdown.splitlines())
    rows = ["<tr>" + "".join(f"<th>{inline(cell)}" for cell in heading)]
    for cells in body:
        start = '<tr class="missed">' if cells[-1] == "NO" else "<tr>"
        rows.append(start + "".join(f"<td>{inline(cell)}" for cell in cells))
    return '<div class="table"><table>\n' + "\n".join(rows) + "\n</table></div>"


def as_html(report: Report) -> str:
    titles = {name: escape(suite.get("title", name)) for name, suite in report["suites"].items()}
    parts = ["<h1>Headpond benchmarks</h1>", block(" ".join(conditions(report)))]
    if goals := report["goals"]:
        parts.append(block(f"{sum(goal['met'] for goal in goals)} of {len(goals)} goals are met."))
    links = "".join(f'<a href="#{escape(name)}">{title}</a> ' for name, title in titles.items())
    parts += [f"<nav>{links}</nav>", headline(report) or ""]
    for name, suite in report["suites"].items():
        parts.append(f'<h2 id="{escape(name)}">{titles[name]}</h2>')
        parts += suite_plots(name, samples_of(report, name))
        parts += map(block, suite.get("paragraphs", []))
        verdicts = [
            Verdict(*(goal[key] for key in Verdict._fields)) for goal in goals if goal["suite"] == name
        ]
        parts += [block(goal_table(verdicts))] if verdicts else []
        parts += [block(f"Not run: {reason}.") for reason in suite["not_run"]]
    parts.append(block("In the tables: ± half the range, and in brackets times faster than tmpfs."))
    head = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>Headpond benchmarks</title>\n'
    head += f'<meta name="viewport" content="width=device-width">\n<style>{STYLE}</style>\n'
    return head + "\n".join(parts) + "\n</html>\n"
