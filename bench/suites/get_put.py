"""What headpond_get and headpond_put gain over open, read or write, and close."""

from functools import partial

from measure import Settings, Trial, collect
from report import Outcome, gain_table
from targets import place

FILES = 50_000
DATA_MIB = 256
SIZES = {256: "256 B", 4096: "4 KiB", 32768: "32 KiB"}
WORKLOADS = {"small-files": "POSIX calls", "get-put": "get, put"}


def trial(settings: Settings, workload: str, target: str) -> dict[str, float]:
    data_mib = settings.shrunk(DATA_MIB)
    options = ["--workload", workload, "--files", settings.shrunk(FILES), "--data-mib", data_mib]
    with place(settings, target, 64 + 2 * data_mib) as here:
        return {f"{row}-{workload}": ns for row, ns in here.rows("posix-bench", *options).items()}


def run(settings: Settings) -> Outcome:
    targets = settings.among("prefault")
    samples = collect(settings, *(Trial(partial(trial, settings, name), targets) for name in WORKLOADS))
    titles = {
        f"{row}-{size}": f"{row} {name}"
        for row in ["create", "read", "replace"]
        for size, name in SIZES.items()
    }
    return Outcome(samples, [gain_table(samples, titles, WORKLOADS)])
