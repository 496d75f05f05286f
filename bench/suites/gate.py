"""What the gate adds to each call: the same work in the same buffer, with it and without."""

from functools import partial

from measure import CannotRunError, Case, Settings, Trial, collect
from report import Outcome, Verdict, table
from rows import SPEED_ROWS
from targets import Place, buffer_report, place

GOAL_NS = 40
# The best of many short runs, taken in turn: a disturbance costs more than what we look for.
FILES = 5_000
DATA_MIB = 4
ROUNDS = 20
# The calls that each row's operation makes in the buffer.
CALLS = {"create": 2, "stat": 1, "open": 2, "rename": 1, "unlink": 1, "append-128": 1, "read-4k": 1}
WAYS = {"off": "1", "on": "0"}


def trial(settings: Settings, here: Place, way: str, _target: str) -> dict[str, float]:
    options = ["--rows", ",".join(CALLS), "--in-order", "--files", settings.shrunk(FILES, 4)]
    options += ["--data-mib", settings.shrunk(DATA_MIB)]
    figures = here.rows("posix-bench", *options, HEADPOND_NO_GATE=WAYS[way])
    return {f"{row}-{way}": ns for row, ns in figures.items()}


def run(settings: Settings) -> Outcome:
    targets = settings.among("prefault")
    with place(settings, "prefault", 128) as here:
        if not buffer_report(settings, "status")["gate"]:
            raise CannotRunError("the gate is off: see headpond doctor")
        turns = [Trial(partial(trial, settings, here, way), targets) for way in WAYS]
        samples = collect(settings, *turns * settings.shrunk(ROUNDS))
    lines = [["ns per operation, at best", "without the gate", "with it", "added to each call"]]
    added = []
    for row, calls in CALLS.items():
        off, on = (min(samples[Case(f"{row}-{way}", "prefault")]) for way in WAYS)
        added.append((on - off) / calls)
        lines.append([SPEED_ROWS[row].title, f"{off:.0f}", f"{on:.0f}", f"{added[-1]:.0f}"])
    verdict = Verdict("gate", "added to a call by the gate, in the dearest row", max(added), GOAL_NS, "ns")
    return Outcome(samples, [table(lines)], [verdict])
