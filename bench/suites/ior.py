"""IOR's bandwidth through POSIX, with a file for each rank and with one for all."""

import json
import tempfile
from functools import partial
from pathlib import Path

from measure import MIB, Case, Settings, Trial, collect, expect
from mpi import launcher_of, run_ranks
from report import Outcome, comparison
from targets import USUAL, place

DATA_MIB = 512
LESS_DATA = {"fuse": 8, "disk": 8}


def rates_in(summary: Path, ranks: int, each_mib: int) -> dict[str, float]:
    results = json.loads(summary.read_text())["summary"]
    for result in results:
        expect("IOR's ranks and MiB", (result["numTasks"], result["xsizeMiB"]), (ranks, ranks * each_mib))
    return {result["operation"]: 1e9 / result["bwMeanMIB"] for result in results}


def trial(settings: Settings, ranks: int, layout: str, target: str) -> dict[str, float]:
    each_mib = settings.shrunk(DATA_MIB // LESS_DATA.get(target, 1) // ranks)
    # -e syncs within the timed write. -W compares all that was written, in a pass of its own.
    options = ["-a", "POSIX", "-w", "-r", "-e", "-W", "-t", "1m", "-b", f"{each_mib}m"]
    options += ["-F"] * (layout == "private")
    with (
        tempfile.TemporaryDirectory() as scratch,
        place(settings, target, 64 + ranks * each_mib * 5 // 4, transfer_bytes=MIB) as here,
    ):
        summary = Path(scratch, "summary")
        options += ["-O", "summaryFormat=JSON", "-O", f"summaryFile={summary}"]
        run_ranks(here, ranks, "ior", *options, "-o", f"{here.directory}/data")
        return rates_in(summary, ranks, each_mib)


def run(settings: Settings) -> Outcome:
    launcher_of("ior")
    targets = settings.among(*USUAL, "unifyfs")
    teams = settings.largest_teams()
    samples = collect(settings, *(Trial(partial(trial, settings, *team), targets, *team) for team in teams))
    lines: dict[str, Case] = {}
    for ranks, layout in teams:
        files = "one file" if layout == "shared" else "a file each"
        lines |= {f"{row}: {ranks}, {files}": Case(row, "", ranks, layout) for row in ["write", "read"]}
    return Outcome(samples, [comparison(samples, "µs per MiB: ranks", lines, 1e3)])
