"""GNU tar unpacks a source tree."""

import tempfile
from functools import partial
from pathlib import Path

from measure import Case, Settings, Trial, collect, expect, require_programs, time_ns
from report import Outcome, Verdict, by_title, comparison, speed_up
from source_tree import TOP, write_archive
from targets import USUAL, place

FILES = 20_000
GOAL = 2


def run(settings: Settings) -> Outcome:
    require_programs("tar")
    files = settings.shrunk(FILES)
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as scratch:
        whole = write_archive(Path(scratch, "whole.tar"), files)
        # FUSE would take minutes with all of it.
        part = write_archive(Path(scratch, "part.tar"), max(1, files // 20))

        def trial(target: str) -> dict[str, float]:
            archive = part if target == "fuse" else whole
            with place(settings, target, 64 + int(2 * archive.data_mib)) as here:
                tar = partial(here.run, "tar", "--file", archive.path, "--directory", here.directory)
                ns = time_ns(partial(tar, "--extract", "--same-permissions"))
                expect("what was unpacked", here.census(TOP), archive.kinds)
                tar("--compare")
            return {"unpack": ns / archive.kinds["f"]}

        samples = collect(settings, Trial(trial, settings.among(*USUAL)))
    about = f"{files:,} files in {whole.kinds['d']:,} directories, {whole.data_mib:.0f} MiB."
    ratio = speed_up(samples, Case("unpack", "prefault"), Case("unpack", "tmpfs"))
    return Outcome(
        samples,
        [about, comparison(samples, "µs per file", by_title({"unpack": "tar unpack"}), 1e3)],
        [Verdict("unpack", "tar unpack, against tmpfs", ratio, GOAL, "ratio")] if ratio else [],
    )
