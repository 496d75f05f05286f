"""A mail server's and a file server's mixes of calls, after Filebench's varmail and fileserver."""

from functools import partial

from measure import Settings, Trial, collect
from report import Outcome, by_title, comparison
from targets import USUAL, place

# Files, rounds, and the room that a file needs in KiB.
MIXES = {"mail-server": (1000, 20_000, 64), "file-server": (10_000, 10_000, 192)}
# These would take minutes with all the rounds.
FEWER_ROUNDS = {"fuse": 20, "disk": 20}
MOST_FILES = {"fuse": 2000, "disk": 2000}


def trial(settings: Settings, mix: str, target: str) -> dict[str, float]:
    files, rounds, file_kib = MIXES[mix]
    files = settings.shrunk(min(files, MOST_FILES.get(target, files)), 20)
    options = ["--files", files, "--operations", settings.shrunk(rounds // FEWER_ROUNDS.get(target, 1), 10)]
    with place(settings, target, 64 + files * file_kib // 1024) as here:
        return here.rows("posix-bench", "--workload", mix, *options)


def run(settings: Settings) -> Outcome:
    targets = settings.among(*USUAL)
    samples = collect(settings, *(Trial(partial(trial, settings, mix), targets) for mix in MIXES))
    titles = {mix: mix.replace("-", " ") for mix in MIXES}
    return Outcome(samples, [comparison(samples, "µs per round", by_title(titles), 1e3)])
