"""The benchmark's report as a page, and its headline plot."""

import json
import re
import sys
from xml.etree import ElementTree

import pytest

import support

SVG = "{http://www.w3.org/2000/svg}"


def drive(*options, status=0):
    command = [sys.executable, support.ROOT / "bench/run", *options]
    return support.execute(*command, env={"HEADPOND_BUILD": support.BUILD}, status=status)


def saved(path, times, **more):
    """A report with these samples of the suite "calls": {(row, target): nanoseconds}."""
    case = {"suite": "calls", "processes": 1, "layout": "private", "pool_mib": None}
    report = {
        "machine": {"cpu": "<script>&", "cores": "2", "kernel": "6.1", "libc": "glibc"},
        "settings": {"repeats": 3, "shrink": 1, "files": 10, "data_mib": 1, "buffer_options": []},
        "suites": {"calls": {"not_run": ["<script>"]}},
        "results": [case | {"row": r, "target": t, "samples_ns": ns} for (r, t), ns in times.items()],
        "goals": [],
    }
    path.write_text(json.dumps(report | more))
    return path


def test_a_saved_run_gives_the_same_page(tmp_path):
    work = ["--quick", "--rows", "stat,run", "--files", 100, "--run-mib", 16]
    drive(*work, "--json", tmp_path / "run.json", "--html", tmp_path / "now.html", "--", "--no-fuse")
    drive("--from", tmp_path / "run.json", "--html", tmp_path / "later.html")
    page = (tmp_path / "now.html").read_text()
    assert page == (tmp_path / "later.html").read_text()
    plots = [ElementTree.fromstring(svg) for svg in re.findall(r"(?s)<svg.*?</svg>", page)]
    assert len(plots) == 3
    assert "<td>stat<td>" in page
    assert not re.search(r'src=|url\(|@import|href="[^#]', page)


def test_bars_are_as_long_as_their_speed_ups_and_text_stays_text(tmp_path):
    times = {("stat", "prefault"): [90, 100, 400], ("stat", "tmpfs"): [1200]}
    times |= {("open", "prefault"): [2000], ("open", "tmpfs"): [1000], ("<b>", "disk"): [5]}
    report = saved(tmp_path / "run.json", times)
    drive("--from", report, "--svg", tmp_path / "plot.svg", "--html", tmp_path / "page.html")
    plot = ElementTree.parse(tmp_path / "plot.svg")
    _, stat, opening = (float(bar.get("width")) for bar in plot.iter(SVG + "rect"))
    assert stat / opening == pytest.approx(12 / 0.5, rel=0.01)
    words = " | ".join(text.text for text in plot.iter(SVG + "text"))
    assert "stat | 12\u00d7 | 100 ns | 1.2 µs" in words
    assert "<script>&" in words
    assert "not the usual one" in words
    assert not re.search("<script>|<b>", (tmp_path / "page.html").read_text())


def test_what_cannot_be_drawn_is_refused(tmp_path):
    def refusal(report, output="plot.svg"):
        return drive("--from", report, "--svg", tmp_path / output, status=1).stderr

    report = tmp_path / "run.json"
    assert "no headline" in refusal(saved(report, {("stat", "tmpfs"): [1]}))
    assert "a file of their own" in refusal(report, "run.json")
    assert "newer Headpond" in refusal(saved(report, {}, version=2))
    for text in ["", "[]", '{"suites": 3}']:
        report.write_text(text)
        assert "is not what bench/run --json writes" in refusal(report)
    assert not (tmp_path / "plot.svg").exists()
