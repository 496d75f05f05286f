"""mdtest on two nodes, in the shared tree and in UnifyFS."""

from functools import partial

import rivalry
from measure import Settings, Trial, collect
from mpi import launcher_of, run_on_nodes
from report import Outcome
from rivalry import NODES, RIVAL
from suites.mdtest import ROWS, rates_in

FILES = 10_000
RIVAL_FILES = 200
LAYOUTS = {"private": "a directory each", "shared": "one directory"}
# mdtest shifts once more for each phase, so on two nodes a rank opens its own files again.
SHIFTED_ROWS = ["stat", "unlink"]


def trial(settings: Settings, layout: str, is_shifted: bool, target: str) -> dict[str, float]:
    each = settings.shrunk((RIVAL_FILES if target == RIVAL else FILES) // NODES)
    options = ["-F", "-n", each] + ["-u"] * (layout == "private") + ["-N", 1] * is_shifted
    with rivalry.two_places(settings, target, 16 + each // 128, files=NODES * each) as (places, _):
        rates = rates_in(run_on_nodes(places, "mdtest", *options, "-d", name="tree"), NODES, each)
    if is_shifted:
        return {f"{row}-shifted-{layout}": rates[row] for row in SHIFTED_ROWS}
    return {f"{row}-{layout}": ns for row, ns in rates.items()}


def run(settings: Settings) -> Outcome:
    launcher_of("mdtest")
    targets, not_run = rivalry.contenders(settings)
    trials = (
        Trial(partial(trial, settings, layout, is_shifted), targets)
        for layout in LAYOUTS
        for is_shifted in (False, True)
    )
    rows = {row: row for row in ROWS.values()}
    rows |= {f"{row}-shifted": f"{row}, shifted by a node" for row in SHIFTED_ROWS}
    titles = {
        f"{row}-{layout}": f"{directories}: {title}"
        for layout, directories in LAYOUTS.items()
        for row, title in rows.items()
    }
    return rivalry.outcome(collect(settings, *trials), "µs per operation", titles, 1e3, not_run)
