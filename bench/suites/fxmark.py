"""How single operations scale with the number of processes, after FxMark."""

from functools import partial

from measure import Case, Settings, Trial, collect
from report import Outcome, amount, comparison, speed_up, table
from targets import TARGETS, place

OPERATIONS = 50_000
ROWS = {
    "read": "read a block",
    "read-same": "read the first block",
    "overwrite": "overwrite a block",
    "append": "append a block",
    "truncate": "cut off a block",
    "open": "open any of 1,000",
    "open-same": "open the same file",
    "list": "list 1,000 files",
    "create": "create",
    "rename": "rename",
    "move": "move in from another directory",
    "unlink": "unlink",
}


def trial(settings: Settings, processes: int, layout: str, target: str) -> dict[str, float]:
    operations = settings.shrunk(OPERATIONS // (5 if target == "disk" else 1))
    options = ["--workload", "fxmark", "--operations", operations, "--processes", processes]
    options += ["--shared"] * (layout == "shared")
    with place(settings, target, 64 + processes * (8 + operations // 200)) as here:
        return here.rows("posix-bench", *options)


def run(settings: Settings) -> Outcome:
    targets = settings.among("prefault", "pmem", "tmpfs", "disk")
    teams = settings.teams(settings.processes)
    samples = collect(settings, *(Trial(partial(trial, settings, *team), targets, *team) for team in teams))
    lines = {
        f"{title}: {processes}" + f", {layout}" * (processes > 1): Case(row, "", processes, layout)
        for row, title in ROWS.items()
        for processes, layout in teams
    }
    paragraphs = [comparison(samples, "ns per operation: processes", lines)]

    gains = [["rate, against one process", *(TARGETS[target] for target in targets)]]
    for title, case in lines.items():
        ratios = [speed_up(samples, case._replace(target=t), Case(case.row, t)) for t in targets]
        if case.processes > 1 and all(ratios):
            gains.append([title, *(amount(ratio or 0, "ratio") for ratio in ratios)])
    return Outcome(samples, paragraphs + [table(gains)] * (len(gains) > 1))
