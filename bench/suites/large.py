"""Large reads and writes, as a share of a plain memory copy by the same process."""

from statistics import median

from measure import MIB, Case, Samples, Settings, Trial, collect
from report import Outcome, Verdict, table
from targets import TARGETS, place

DATA_MIB = 1024
GOAL = 0.9
# The title of each call, and the copy that it is held against.
CALLS = {
    "extend": ("write {} MiB at the end", "copy-in"),
    "overwrite": ("overwrite {} MiB", "copy-in"),
    "read": ("read {} MiB", "copy-out"),
}


def share(samples: Samples, case: Case, copy: Case) -> float:
    """Each call is held against the copy of its own trial."""
    return median(plain / ours for plain, ours in zip(samples[copy], samples[case], strict=True))


def run(settings: Settings) -> Outcome:
    data_mib = settings.shrunk(DATA_MIB)
    targets = settings.among("prefault", "pmem", "tmpfs")

    def trial(target: str) -> dict[str, float]:
        with place(settings, target, 128 + data_mib * 5 // 4) as here:
            return here.rows("posix-bench", "--workload", "copy", "--data-mib", data_mib)

    samples = collect(settings, Trial(trial, targets))
    lines = [["GB/s (share of the copy's)", "memory copy", *(TARGETS[target] for target in targets)]]
    verdicts = []
    for mib in (size for size in (1, 64) if size <= data_mib):
        for call, (title, copy) in CALLS.items():
            row, plain = f"{call}-{mib}m", f"{copy}-{mib}m"
            copy_ns = median(ns for target in targets for ns in samples[Case(plain, target)])
            lines.append([title.format(mib), f"{mib * MIB / copy_ns:.1f}"])
            for target in targets:
                part = share(samples, Case(row, target), Case(plain, target))
                lines[-1].append(f"{mib * MIB / median(samples[Case(row, target)]):.1f} ({part:.0%})")
                if target == "prefault":
                    verdicts.append(Verdict(row, f"{title.format(mib)}, against a copy", part, GOAL, "share"))
    return Outcome(samples, [f"A file of {data_mib:,} MiB, from start to end.", table(lines)], verdicts)
