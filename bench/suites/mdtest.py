"""mdtest's rates for empty files, with a directory for each rank and with one for all."""

import re
from functools import partial

from measure import Case, Settings, Trial, collect, expect
from mpi import launcher_of, run_ranks
from report import Outcome, comparison
from targets import USUAL, place

FILES = 50_000
FEWER_FILES = {"fuse": 25, "disk": 5, "unifyfs": 250}
ROWS = {"creation": "create", "stat": "stat", "read": "open", "removal": "unlink"}


def rates_in(output: str, ranks: int, each: int) -> dict[str, float]:
    expect(
        "mdtest's work", re.findall(r"(\d+) tasks, (\d+) files", output), [(str(ranks), str(ranks * each))]
    )
    rates = dict(re.findall(r"^\s*File (\w+)[\s:]+([\d.]+)", output, re.MULTILINE))
    expect("the rates that mdtest left out", ROWS.keys() - rates.keys(), set())
    return {row: 1e9 / float(rates[name]) for name, row in ROWS.items()}


def trial(settings: Settings, ranks: int, layout: str, target: str) -> dict[str, float]:
    each = settings.shrunk(FILES // FEWER_FILES.get(target, 1) // ranks)
    options = ["-F", "-n", each] + ["-u"] * (layout == "private")
    with place(settings, target, 64 + ranks * each // 2048, files=ranks * each) as here:
        output = run_ranks(here, ranks, "mdtest", *options, "-d", f"{here.directory}/tree")
    return rates_in(output, ranks, each)


def run(settings: Settings) -> Outcome:
    launcher_of("mdtest")
    targets = settings.among(*USUAL, "unifyfs")
    teams = settings.largest_teams()
    samples = collect(settings, *(Trial(partial(trial, settings, *team), targets, *team) for team in teams))
    lines: dict[str, Case] = {}
    for ranks, layout in teams:
        sharing = "one directory" if layout == "shared" else "a directory each"
        lines |= {f"{row}: {ranks}, {sharing}": Case(row, "", ranks, layout) for row in ROWS.values()}
    return Outcome(samples, [comparison(samples, "ns per operation: ranks", lines)])
