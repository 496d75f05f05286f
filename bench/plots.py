"""Draws figures as SVG. Each plot brings its own background, light or dark as the reader prefers."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

WIDTH = 860
MARGIN = 20
LETTER = 6.9  # The mean width of one, in the font below.
# For a light page and a dark one. They stay apart for colour-blind readers, and the marks differ too.
COLOURS = [
    ("#0b6fc2", "#58a6ff"),
    ("#d9730d", "#f0a34a"),
    ("#11906b", "#3fc79a"),
    ("#c2569b", "#e58cc4"),
    ("#6e7781", "#9ea7b3"),
    ("#8a6d00", "#d9c34a"),
    ("#6f42c1", "#b392f0"),
]
MARKS = [
    "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
    "M-4-4h8v8h-8z",
    "M0-6l5 6l-5 6l-5-6z",
    "M0-5l5.5 9.5h-11z",
    "M-5-1.5h3.5v-3.5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5z",
    "M0 5l5.5-9.5h-11z",
    "M-4-5l9.5 5l-9.5 5z",
]


class Figure(NamedTuple):
    value: float
    low: float
    high: float


class Bar(NamedTuple):
    title: str
    ratio: Figure
    own_ns: float
    baseline_ns: float


def style() -> str:
    def theme(side: int, paper: str, ink: str, faint: str, grid: str) -> str:
        rules = f".paper{{fill:{paper};stroke:{grid}}}.plot text{{fill:{ink}}}.plot .faint{{fill:{faint}}}"
        rules += f".grid{{stroke:{grid}}}.rule{{stroke:{ink}}}"
        for series, colours in enumerate(COLOURS):
            rules += f".s{series}{{fill:{colours[side]};stroke:{colours[side]}}}"
            rules += f".plot .t{series}{{fill:{colours[side]}}}"
        return rules

    return (
        ".plot text{font:13px Helvetica,Arial,sans-serif}.plot .strong{font-weight:bold}"
        ".plot .title{font-size:19px;font-weight:bold}.plot .small{font-size:11px}"
        + theme(0, "#fff", "#1f2328", "#59636e", "#dde2e7")
        + f"@media(prefers-color-scheme:dark){{{theme(1, '#0d1117', '#e6edf3', '#9ea7b3', '#30363d')}}}"
    )


def times(ratio: float) -> str:
    return (
        f"{ratio:.0f}" if ratio >= 9.95 else f"{ratio:.1f}" if ratio >= 0.995 else f"{ratio:.2g}"
    ) + "\u00d7"


def duration(ns: float) -> str:
    rounded = float(f"{ns:.3g}")
    size, unit = next(u for u in [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns")] if max(rounded, 1) >= u[0])
    return f"{rounded / size:g} {unit}"


def text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
    """`y` is the middle of the line."""
    return f'<text x="{x:.1f}" y="{y + 4.5:.1f}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, kind: str, more: str = "") -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" class="{kind}" {more}/>'


def mark(x: float, y: float, series: int, tip: str) -> str:
    shape = f'd="{MARKS[series % len(MARKS)]}" class="s{series % len(COLOURS)}"'
    return f'<path transform="translate({x:.1f} {y:.1f})" {shape}><title>{escape(tip)}</title></path>'


def picture(title: str, height: float, parts: Sequence[str]) -> str:
    size = f'width="{WIDTH}" height="{height:.0f}" viewBox="0 0 {WIDTH} {height:.0f}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img" {size}>',
        f"<title>{escape(title)}</title>",
        f"<style>{style()}</style>",
        f'<rect class="paper" x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1:.0f}" rx="8"/>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


def bars(title: str, subtitle: str, groups: Mapping[str, Sequence[Bar]], notes: Sequence[str]) -> str:
    """Speed-ups over tmpfs on a linear scale, each beside the two times that it comes from."""
    left, right, own, baseline = 200, WIDTH - 230, WIDTH - 105, WIDTH - MARGIN
    most = max(1, *(bar.ratio.high for group in groups.values() for bar in group))

    def x(ratio: float) -> float:
        return left + (right - left) * ratio / most

    parts = [text(MARGIN, 28, title, "title"), text(MARGIN, 51, subtitle, "faint")]
    y = top = 80.0
    parts += [text(own, y, "Headpond", "faint", "end"), text(baseline, y, "tmpfs", "faint", "end")]
    parts.append(text(x(1) + 5, y, f"tmpfs = {times(1).replace('.0', '')}", "faint small"))
    for heading, group in groups.items():
        parts += [text(MARGIN, y, heading, "strong"), line(MARGIN, y + 11, baseline, y + 11, "grid")]
        y += 4
        for name, ratio, own_ns, baseline_ns in group:
            y += 23
            size = f'width="{x(ratio.value) - left:.1f}" height="13"'
            parts.append(f'<rect x="{left}" y="{y - 6.5}" {size} rx="2" class="s{int(ratio.value < 1)}"/>')
            parts.append(line(x(ratio.low), y + 9, x(ratio.high), y + 9, "rule"))
            parts.append(text(left - 10, y, name, anchor="end"))
            parts.append(text(x(max(ratio.value, 1)) + 7, y, times(ratio.value), "strong"))
            parts.append(text(own, y, duration(own_ns), anchor="end"))
            parts.append(text(baseline, y, duration(baseline_ns), "faint", "end"))
        y += 28
    parts.append(line(x(1), top - 6, x(1), y - 16, "rule", 'stroke-dasharray="3 3"'))
    parts += [text(MARGIN, y + 16 * index, note, "faint small") for index, note in enumerate(notes)]
    return picture(title, y + 16 * len(notes) + 6, parts)


def log_ticks(low: float, high: float) -> list[float]:
    """Round numbers, from the last below `low` to the first above `high`."""
    steps = [1] if high / low > 2000 else [1, 2, 5]
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    ticks = [step * 10.0**power for power in powers for step in steps]
    first, last = max(t for t in ticks if t < low), min(t for t in ticks if t > high)
    return [tick for tick in ticks if first <= tick <= last]


def dots(title: str, rows: Mapping[str, Mapping[str, Figure]], order: Sequence[str], are_ratios: bool) -> str:
    """A line for each row and a mark for each series, on a logarithmic scale.

    A series has its look from its place in `order`. The first in each row also gets its figure in writing.
    """
    figures = [figure for row in rows.values() for figure in row.values()]
    ends = [end for figure in figures for end in (figure.low, figure.high)] + [1.0] * are_ratios
    ticks = log_ticks(min(ends), max(ends))
    left, right = MARGIN + 10 + min(330, LETTER * max(map(len, rows))), WIDTH - 100
    label = times if are_ratios else duration

    def x(value: float) -> float:
        return left + (right - left) * math.log(value / ticks[0]) / math.log(ticks[-1] / ticks[0])

    parts, at, y = [text(MARGIN, 22, title, "strong")], float(MARGIN), 46.0
    for name in (name for name in order if any(name in row for row in rows.values())):
        if at + LETTER * len(name) > WIDTH - 2 * MARGIN:
            at, y = MARGIN, y + 20
        parts += [mark(at + 6, y, order.index(name), name), text(at + 17, y, name)]
        at += 44 + LETTER * len(name)
    top = y + 38
    bottom = top + 22 * len(rows)
    for tick in ticks:
        parts.append(line(x(tick), top, x(tick), bottom, "rule" if are_ratios and tick == 1 else "grid"))
        words = f"{tick:g}\u00d7" if are_ratios else duration(tick)
        parts.append(text(x(tick), top - 10, words, "faint small", "middle"))
    for index, (name, row) in enumerate(rows.items()):
        y = top + 11 + 22 * index
        parts += [text(left - 10, y, name, anchor="end"), line(left, y, right, y, "grid")]
        present = [series for series in order if series in row]
        for series in reversed(present):
            (value, low, high), look = row[series], order.index(series)
            parts.append(line(x(low), y, x(high), y, f"s{look % len(COLOURS)}", 'stroke-width="2"'))
            parts.append(mark(x(value), y, look, f"{series}: {label(value)}"))
        colour = f"strong t{order.index(present[0]) % len(COLOURS)}"
        parts.append(text(WIDTH - MARGIN, y, label(row[present[0]].value), colour, "end"))
    return picture(title, bottom + 14, parts)
