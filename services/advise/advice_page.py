"""The advice as one HTML page, which loads nothing and runs nothing."""

from __future__ import annotations

import html

from advice import Advice
from advice_text import counted, format_seconds, format_size, script_lines, time_at_stake, title
from darshan_log import printable
from file_roles import File, Role, Span

WIDTH, LEFT, BAR, ROW = 920, 290, 480, 22
MAX_DRAWN, MAX_TABULATED, MAX_LABEL = 20, 1000, 36
BLUE, ORANGE, GREY, PALE = "#0072b2", "#d55e00", "#777777", "#e4e4e4"
MEANINGS = {
    Role.INPUT: "Inputs: staged in",
    Role.OUTPUT: "Outputs: staged out",
    Role.UPDATED: "Updated: staged in and out",
    Role.SCRATCH: "Scratch: not staged",
    Role.BUFFERED: "In a buffer already",
    Role.SHARED: "Of several nodes: in the shared tree",
    Role.OTHER: "Others: stay",
}
STYLE = """
body { font: 15px/1.5 sans-serif; color: #222; background: white; max-width: 920px; margin: 2em auto; }
pre { background: #f4f4f4; padding: 1em; overflow-x: auto; }
td, th { padding: 0 1em 0 0; text-align: left; vertical-align: top; }
td:first-child { overflow-wrap: anywhere; }
.warning { border-left: 4px solid #d55e00; padding-left: 1em; }
"""


def escape(text: str) -> str:
    return html.escape(printable(text))


class Drawing:
    """Rows of bars, from the top down. Places along a bar are fractions."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.top = -ROW // 2

    def text(self, x: float, text: str, attributes: str = "") -> None:
        self.parts.append(f'<text x="{x:.0f}" y="{self.top + 14}" {attributes}>{escape(text)}</text>')

    def heading(self, text: str, legend: dict[str, str]) -> None:
        self.top += ROW
        self.text(0, text, 'font-weight="bold" font-size="15"')
        for index, (meaning, colour) in enumerate(legend.items()):
            self.bar((index * 0.33, index * 0.33 + 0.025), colour, 3, 12)
            self.text(LEFT + index * 0.33 * BAR + 18, meaning)
        self.top += ROW + 6

    def bar(self, span: Span, colour: str, offset: int = 1, height: int = 16) -> None:
        start, end = (min(max(place, 0), 1) * BAR for place in span)
        self.parts.append(
            f'<rect x="{LEFT + min(start, BAR - 2):.1f}" y="{self.top + offset}" '
            f'width="{max(end - start, 2):.1f}" height="{height}" fill="{colour}"/>'
        )

    def end_row(self, label: str, value: str) -> None:
        self.text(LEFT - 10, label, 'text-anchor="end"')
        self.text(LEFT + BAR + 10, value)
        self.top += ROW

    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {self.top + 8}" role="img" '
            'aria-label="The job\'s time and files" font-family="sans-serif" font-size="13">'
            f"{''.join(self.parts)}</svg>"
        )


def draw_time(drawing: Drawing, advice: Advice) -> None:
    drawing.heading("Time", {})
    for label, seconds, colour in (
        ("The whole run", advice.run_seconds, PALE),
        ("All I/O", advice.io_seconds, GREY),
        ("At stake: I/O that a buffer would take", advice.seconds_at_stake, BLUE),
    ):
        drawing.bar((0, seconds / (advice.run_seconds or 1)), colour)
        drawing.end_row(label, format_seconds(seconds))


def draw_roles(drawing: Drawing, advice: Advice) -> None:
    drawing.heading("Data", {"in the buffer": BLUE, "outside it": GREY})
    sizes = {role: sum(file.size for file in advice.having(role)) for role in Role if advice.having(role)}
    for role, size in sizes.items():
        drawing.bar((0, size / (max(sizes.values()) or 1)), BLUE if role.is_in_buffer else GREY)
        drawing.end_row(MEANINGS[role], f"{format_size(size)}, {counted(len(advice.having(role)), 'file')}")


def draw_timeline(drawing: Drawing, advice: Advice) -> None:
    drawing.heading("The busiest files", {"first to last read": BLUE, "first to last write": ORANGE})
    start = advice.logs[0].start
    length = max(log.start + log.seconds for log in advice.logs) - start or 1
    for file in advice.files[:MAX_DRAWN]:
        drawing.bar((0, 1), PALE)
        for span, colour, offset in ((file.reading, BLUE, 1), (file.writing, ORANGE, 9)):
            if span:
                drawing.bar(((span[0] - start) / length, (span[1] - start) / length), colour, offset, 8)
        name = printable(file.path)
        label = name if len(name) <= MAX_LABEL else "…" + name[1 - MAX_LABEL :]
        drawing.end_row(label, f"{format_size(file.size)}, {file.role.value}")
    drawing.text(LEFT, "0 s")
    drawing.text(LEFT + BAR, format_seconds(length), 'text-anchor="end"')
    drawing.top += ROW


def table_row(file: File) -> str:
    role = file.role.value + (f": {file.reason}" if file.reason else "")
    sizes = map(format_size, (file.size, file.bytes_read, file.bytes_written))
    cells = [file.path, role, "several" if file.on_several_nodes else "one", *sizes]
    return "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in cells) + "</tr>"


def as_page(advice: Advice) -> str:
    drawing = Drawing()
    for draw in (draw_time, draw_roles, draw_timeline):
        draw(drawing, advice)
    headings = "".join(f"<th>{word}</th>" for word in ("File", "Role", "Nodes", "Size", "Read", "Written"))
    cut = f", the busiest {MAX_TABULATED} of {len(advice.files)}" if len(advice.files) > MAX_TABULATED else ""
    parts = [
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
        f"<title>Headpond's advice</title><style>{STYLE}</style></head><body>",
        f"<h1>Headpond's advice</h1><p>For {escape(title(advice))}</p>",
        *(f'<p class="warning">{escape(warning)}</p>' for warning in advice.warnings),
        "<pre>" + "\n".join(map(escape, script_lines(advice))) + "</pre>",
        f"<p>{escape(time_at_stake(advice))}</p>",
        drawing.svg(),
        "<h2>How this was estimated</h2>",
        *(f"<p>{escape(paragraph)}</p>" for paragraph in advice.method),
        f"<h2>Files{cut}</h2><table><tr>{headings}</tr>",
        *map(table_row, advice.files[:MAX_TABULATED]),
        "</table></body></html>\n",
    ]
    return "\n".join(parts)
