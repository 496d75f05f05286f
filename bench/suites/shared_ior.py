"""IOR on two nodes, in the shared tree and in UnifyFS."""

import tempfile
from functools import partial
from pathlib import Path

import nodes
import rivalry
from measure import MIB, Settings, Trial, collect, expect
from mpi import launcher_of, run_on_nodes
from report import Outcome
from rivalry import NODES, RIVAL
from suites.ior import DATA_MIB, rates_in

RIVAL_SHIFTED_MIB = 64  # Its remote reads would take minutes with all the data.
LAYOUTS = {"private": "a file each", "shared": "one file"}
ROWS = {"write": "write", "read": "read", "read-shifted": "read, shifted by a node"}


def trial(settings: Settings, layout: str, is_shifted: bool, target: str) -> dict[str, float]:
    each_mib = settings.shrunk((RIVAL_SHIFTED_MIB if is_shifted and target == RIVAL else DATA_MIB) // NODES)
    options = ["-a", "POSIX", "-t", "1m", "-b", f"{each_mib}m", "-G", "1", "-k"]
    options += ["-F"] * (layout == "private") + ["-C"] * is_shifted
    pool_mib = 16 + NODES * each_mib * 5 // 4
    with (
        tempfile.TemporaryDirectory() as scratch,
        rivalry.two_places(settings, target, pool_mib, transfer_bytes=MIB) as (places, group),
    ):
        summary = Path(scratch, "summary")
        timed = ["-w", "-r", "-e", "-O", "summaryFormat=JSON", "-O", f"summaryFile={summary}"]
        run_on_nodes(places, "ior", *options, *timed, "-o", name="data")
        rates = rates_in(summary, NODES, each_mib)
        if group and is_shifted:
            fetched = nodes.total(group, "remote_bytes_read")
            expect("that all was read from another node", fetched >= NODES * each_mib * MIB, True)
        # Not -W: its pass comes before the timed read, which would then find everything cached.
        run_on_nodes(places, "ior", *options, "-r", "-R", "-o", name="data")
    if is_shifted:
        return {f"read-shifted-{layout}": rates["read"]}
    return {f"{row}-{layout}": ns for row, ns in rates.items()}


def run(settings: Settings) -> Outcome:
    launcher_of("ior")
    targets, not_run = rivalry.contenders(settings)
    trials = (
        Trial(partial(trial, settings, layout, is_shifted), targets)
        for layout in LAYOUTS
        for is_shifted in (False, True)
    )
    titles = {
        f"{row}-{layout}": f"{files}: {title}"
        for layout, files in LAYOUTS.items()
        for row, title in ROWS.items()
    }
    return rivalry.outcome(collect(settings, *trials), "µs per MiB", titles, 1e3, not_run)
