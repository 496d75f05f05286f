"""LevelDB, filled and read."""

from measure import CannotRunError, Settings, Trial, collect
from report import Outcome, by_title, comparison
from targets import place

ENTRIES = 200_000
ROWS = {
    "fill-ordered": "fill in order",
    "fill-random": "fill at random",
    "fill-sync": "fill, syncing each entry",
    "read-random": "read at random",
    "read-ordered": "read in order",
}


def run(settings: Settings) -> Outcome:
    if not settings.program("leveldb-bench").exists():
        raise CannotRunError("leveldb-bench was not built. Install libleveldb-dev, and run scripts/build")
    entries = settings.shrunk(ENTRIES)

    def trial(target: str) -> dict[str, float]:
        with place(settings, target, 64 + entries // 1500) as here:
            return here.rows("leveldb-bench", entries)

    samples = collect(settings, Trial(trial, settings.among("prefault", "pmem", "tmpfs", "disk")))
    not_run = ["FUSE, which refuses LevelDB's shared mappings"] * ("fuse" in settings.targets)
    return Outcome(samples, [comparison(samples, "ns per entry", by_title(ROWS))], not_run=not_run)
