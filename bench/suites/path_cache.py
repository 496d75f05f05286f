"""What the cache of whole paths gains in deep trees, and what it costs where it cannot help."""

from functools import partial

from measure import Settings, Trial, collect
from report import Outcome, gain_table
from rows import SPEED_ROWS
from targets import place

FILES = 200_000
DEPTHS = [2, 8, 16]
ROWS = ["create", "stat", "stat-shuffled", "open-shuffled", "rename-shuffled"]
WAYS = {"off": "without the cache", "on": "with it"}


def trial(settings: Settings, depth: int, way: str, target: str) -> dict[str, float]:
    files = settings.shrunk(FILES, 4)
    options = ["--workload", "scale", "--files", files, "--operations", files // 4, "--depth", depth]
    options += ["--no-path-cache"] * (way == "off")
    with place(settings, target, 64 + files // 3500) as here:
        return {f"{row}-{depth}-{way}": ns for row, ns in here.rows("posix-bench", *options).items()}


def run(settings: Settings) -> Outcome:
    targets = settings.among("prefault")
    trials = (Trial(partial(trial, settings, depth, way), targets) for depth in DEPTHS for way in WAYS)
    samples = collect(settings, *trials)
    titles = {
        f"{row}-{depth}": f"{depth} levels: {SPEED_ROWS[row].title}" for depth in DEPTHS for row in ROWS
    }
    return Outcome(samples, [gain_table(samples, titles, WAYS)])
