"""How long a volume takes to come back after its daemon and keeper were killed."""

import os
import re
import select
import shutil
import signal
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

from measure import BenchError, Case, Samples, Settings, expect, output_of, time_ns
from report import Outcome, Verdict, table, with_spread
from targets import BUFFER_NAME, Place, buffer_report

FILES = 670_000
DIRECTORIES = 90_000
GOAL_NS = 1e9
ROWS = {"rebuild": "from the pool alone, as after a power cut", "revive": "with the state file intact"}


def kill_service(settings: Settings) -> None:
    """The keeper goes first, or it would start another daemon."""
    daemon = buffer_report(settings, "status")["pid"]
    keeper = re.findall(r"^PPid:\s*(\d+)", Path(f"/proc/{daemon}/status").read_text(), re.MULTILINE)[0]
    if not Path(f"/proc/{keeper}/comm").read_text().startswith("headpond"):
        raise BenchError("the buffer's daemon has lost its keeper: run the suite again")
    for process in [os.pidfd_open(int(keeper)), os.pidfd_open(daemon)]:
        signal.pidfd_send_signal(process, signal.SIGKILL)
        select.select([process], [], [])
        os.close(process)
    expect("the killed buffer's state", buffer_report(settings, "status")["state"], "dead")


def inside(settings: Settings) -> Place:
    variables = buffer_report(settings, "env")
    return Place(settings, variables["HEADPOND_DIR"], variables)


def run(settings: Settings) -> Outcome:
    settings.among("prefault", "headpond")
    files, directories = settings.shrunk(FILES), settings.shrunk(DIRECTORIES)
    headpond = settings.program("headpond")
    samples: Samples = {Case(row, "headpond"): [] for row in ROWS}
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as scratch:
        # With no FUSE, since a mount that a killed daemon leaves would not be there after a power cut.
        options = [
            "--no-fuse",
            "--pool",
            f"{scratch}/pool",
            "--size",
            f"{64 + (files + directories) // 2048}M",
        ]
        start = partial(output_of, headpond, "start", BUFFER_NAME, *options)
        start()
        try:
            here = inside(settings)
            here.rows("posix-bench", "--workload", "fill", "--files", files, "--directories", directories)
            for _ in range(settings.repeats):
                kill_service(settings)
                samples[Case("revive", "headpond")].append(time_ns(partial(inside, settings)))
                kill_service(settings)
                shutil.rmtree(Path(here.variables["HEADPOND_STATE"]).parent)
                os.unlink(here.directory)
                samples[Case("rebuild", "headpond")].append(time_ns(start))
            # The root and the program's own two directories come on top.
            expect("what came back", inside(settings).census(), Counter(f=files, d=directories + 3))
        finally:
            output_of(headpond, "stop", BUFFER_NAME, "--discard")
    what = f"{files:,} files in {directories:,} directories"
    lines = [[what, "ms"], *([ROWS[case.row], with_spread(ns, 1e6)] for case, ns in samples.items())]
    verdict = Verdict(
        "recovery", f"rebuilding {what}", median(samples[Case("rebuild", "headpond")]), GOAL_NS, "ns"
    )
    return Outcome(samples, [table(lines)], [verdict])
