"""How long the verifier takes over a million files: alone, and when a persistent buffer changes hands."""

import json
import tempfile
from functools import partial
from statistics import median

from measure import Case, Samples, Settings, expect, output_of, time_ns
from report import Outcome, Verdict, table, with_spread
from targets import BUFFER_NAME, Place, buffer_report

FILES = 1_000_000
DIRECTORIES = 1_000
GOAL_NS = 1e9
ROWS = {
    "check": "headpond check",
    "commit": "headpond buffer commit: a copy, its check, and a new checkpoint",
    "find": "baseline: find, asking each file's size through the preload",
}


def run(settings: Settings) -> Outcome:
    settings.among("prefault", "headpond")
    files, directories = settings.shrunk(FILES), settings.shrunk(DIRECTORIES)
    samples: Samples = {Case(row, "headpond"): [] for row in ROWS}
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as store:
        headpond = partial(output_of, settings.program("headpond"), env={"HEADPOND_STORE": store})
        headpond("buffer", "create", "data", "--size", f"{64 + files // 2048}M")
        headpond("start", BUFFER_NAME, "--no-fuse", "--persistent", "data")
        try:
            variables = buffer_report(settings, "env")
            here = Place(settings, variables["HEADPOND_DIR"], variables)
            here.rows("posix-bench", "--workload", "fill", "--files", files, "--directories", directories)
            for _ in range(settings.repeats):
                commit = partial(headpond, "buffer", "commit", "data")
                samples[Case("commit", "headpond")].append(time_ns(commit))
                walk = partial(here.run, "find", here.directory, "-size", "+1G")
                samples[Case("find", "headpond")].append(time_ns(walk))
        finally:
            headpond("stop", BUFFER_NAME)
        check = partial(headpond, "check", f"{store}/data/pool", "--json")
        expect("the files that were checked", json.loads(check())["files"], files)
        samples[Case("check", "headpond")] = [time_ns(check) for _ in range(settings.repeats)]
    what = f"{files:,} files"
    baseline = median(samples[Case("find", "headpond")])
    lines = [[what, "ms", "against the baseline"]]
    lines += [
        [ROWS[case.row], with_spread(ns, 1e6), f"{median(ns) / baseline:.2f}x"]
        for case, ns in samples.items()
    ]
    verdict = Verdict("verify", f"checking {what}", median(samples[Case("check", "headpond")]), GOAL_NS, "ns")
    return Outcome(samples, [table(lines)], [verdict])
