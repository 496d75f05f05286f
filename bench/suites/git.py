"""git commits a source tree."""

import os
import tempfile
from functools import partial
from pathlib import Path

from measure import Settings, Trial, collect, expect, require_programs, time_ns
from report import Outcome, by_title, comparison
from source_tree import TOP, write_archive
from targets import USUAL, place

FILES = 2000
ROWS = {"commit": "git add, git commit", "status": "git status"}
# None of the user's settings, hooks or repositories may play a part.
CLEAN = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
SETTINGS = ["-c", "user.name=Bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0"]


def run(settings: Settings) -> Outcome:
    require_programs("git", "tar")
    files = settings.shrunk(FILES)
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as scratch:
        whole = write_archive(Path(scratch, "whole.tar"), files)
        part = write_archive(Path(scratch, "part.tar"), max(1, files // 8))

        def trial(target: str) -> dict[str, float]:
            archive = part if target == "fuse" else whole
            with place(settings, target, 64 + int(4 * archive.data_mib)) as here:
                here.run("tar", "--extract", "--file", archive.path, "--directory", here.directory)
                top = f"{here.directory}/{TOP}"
                own = {"GIT_DIR": f"{top}/.git", "GIT_WORK_TREE": top, "GIT_INDEX_FILE": f"{top}/.git/index"}
                git = partial(here.run, "git", *SETTINGS, "-C", top, **CLEAN, **own)
                git("init", "--quiet", "--template=")
                commit_ns = time_ns(lambda: (git("add", "--all"), git("commit", "--quiet", "--message=All")))
                status_ns = time_ns(lambda: expect("what git status lists", git("status", "--porcelain"), ""))
                expect("the files committed", git("ls-tree", "-r", "HEAD").count("\n"), archive.kinds["f"])
                git("fsck", "--no-progress")
            return {"commit": commit_ns / archive.kinds["f"], "status": status_ns / archive.kinds["f"]}

        samples = collect(settings, Trial(trial, settings.among(*USUAL)))
    about = f"{files:,} files, {whole.data_mib:.0f} MiB."
    return Outcome(samples, [about, comparison(samples, "µs per file", by_title(ROWS), 1e3)])
