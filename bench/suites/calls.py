"""One kind of call at a time, and what the preload and the command cost."""

import tempfile
from collections.abc import Iterator
from functools import partial
from statistics import median

from measure import Case, Samples, Settings, Trial, collect, output_of, time_ns
from report import Outcome, Verdict, amount, by_title, comparison, speed_up
from rows import CHEAP_SYSCALL_NS, DATA_MIB, FILES, GROUPS, OVERHEAD_ROWS, RUN, SCALING, SHUFFLED, SPEED_ROWS
from targets import BUFFERS, TARGETS, Place, place

PRELOADED = ("prefault", "headpond")
# These would take minutes with all the work.
LESS_WORK = {"fuse": 32, "disk": 4, "unifyfs": 16}
SYSCALL = Case("syscall", "tmpfs")


def trial(settings: Settings, rows: list[str], processes: int, layout: str, target: str) -> dict[str, float]:
    suffix = SHUFFLED if rows[0].endswith(SHUFFLED) else ""
    rows = [row.removesuffix(suffix) for row in rows]
    files = max(processes, settings.files // LESS_WORK.get(target, 1))
    data_mib = max(processes, settings.data_mib // LESS_WORK.get(target, 1))
    options = ["--rows", ",".join(rows), "--files", files, "--data-mib", data_mib, "--processes", processes]
    flags = {"--shared": layout == "shared", "--in-order": not suffix, "--relative": settings.relative}
    options += [flag for flag, wanted in flags.items() if wanted]
    moves_data = rows[0] not in [*GROUPS[0], *OVERHEAD_ROWS]
    pool_mib = 128 + 8 * processes + (data_mib * 5 // 4 if moves_data else files // 512)
    with place(settings, target, pool_mib) as here:
        figures = here.rows("posix-bench", *options, "--outside", settings.tmpfs)
    return {row + suffix: ns for row, ns in figures.items()}


def workloads(settings: Settings) -> Iterator[tuple[list[str], int, str, list[str]]]:
    """The rows, process count, layout and targets of each trial."""

    def among(*targets: str) -> list[str]:
        return [target for target in settings.targets if target in targets]

    teams = settings.teams(settings.calls_processes)
    for team in teams:
        for group in GROUPS:
            if rows := [row for row in group if row in settings.rows]:
                targets = [*BUFFERS, "tmpfs", "disk"]
                # UnifyFS does not survive a fork, and its other rows would wait milliseconds for each call.
                targets += ["unifyfs"] * (team[0] == 1 and "read-4k" in group)
                yield rows, *team, among(*targets)
    if "scaling" in settings.rows:
        for team in [(1, "private"), (2, "shared")]:
            if team not in teams or "create" not in settings.rows:
                yield ["create"], *team, among("prefault", "tmpfs")
    if rows := [row for row in OVERHEAD_ROWS if row in settings.rows]:
        yield rows, 1, "private", among(*PRELOADED, "tmpfs")


def measure(settings: Settings) -> Samples:
    trials = (
        Trial(partial(trial, settings, rows, processes, layout), targets, processes, layout)
        for rows, processes, layout, targets in workloads(settings)
    )
    samples = collect(settings, *trials)
    if "run" in settings.rows and set(settings.targets) & set(PRELOADED):
        for pool_mib in settings.run_mib:
            options = ["--size", f"{pool_mib}M", *settings.buffer_options]
            empty_run = partial(output_of, settings.program("headpond"), "run", *options, "--", "true")
            times = [float(time_ns(empty_run)) for _ in range(settings.repeats)]
            samples[Case("run", "headpond", pool_mib=pool_mib)] = times
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as scratch:
        samples[SYSCALL] = [Place(settings, scratch).rows("posix-bench", "--rows", "syscall")["syscall"]]
    return samples


def verdicts(samples: Samples) -> Iterator[Verdict]:
    """One for each goal whose figures were measured."""
    is_cheap = median(samples[SYSCALL]) < CHEAP_SYSCALL_NS
    for name, row in SPEED_ROWS.items():
        case = Case(name, "prefault")
        if is_cheap and row.goal_ns and case in samples:
            yield Verdict(name, row.title, median(samples[case]), row.goal_ns, "ns")
        elif ratio := speed_up(samples, case, Case(name, "tmpfs")):
            yield Verdict(name, f"{row.title}, against tmpfs", ratio, row.goal, "ratio")
    if ratio := speed_up(samples, Case("create", "prefault", 2, "shared"), Case("create", "prefault")):
        yield Verdict("scaling", SCALING.title, ratio, SCALING.goal, "ratio")
    for name, row in OVERHEAD_ROWS.items():
        # The pool plays no part in these rows, so both kinds of buffer count as one.
        preloaded = [value for target in PRELOADED for value in samples.get(Case(name, target), [])]
        if preloaded and (plain := samples.get(Case(name, "tmpfs"))):
            yield Verdict(name, row.title, median(preloaded) - median(plain), row.goal, "ns")
    for case, values in samples.items():
        if case.row == "run":
            yield Verdict("run", RUN.title.format(case.pool_mib), median(values), RUN.goal, "ns")


def describe(settings: Settings, samples: Samples) -> str:
    text = f"{settings.files:,} files, named by {'relative' if settings.relative else 'absolute'} paths"
    text += f"; {settings.data_mib:,} MiB of data"
    text += "".join(f"; 1/{n} of both on {TARGETS[t]}" for t, n in LESS_WORK.items() if t in settings.targets)
    text += f".\nA system call costs {amount(median(samples[SYSCALL]), 'ns')}."
    if (settings.files, settings.data_mib) != (FILES, DATA_MIB):
        text += f"\nThe goals are set for {FILES:,} files and {DATA_MIB:,} MiB, unlike this run."
    return text


def run(settings: Settings) -> Outcome:
    samples = measure(settings)
    paragraphs = [describe(settings, samples)]
    titles = {name: row.title for name, row in SPEED_ROWS.items()}
    for processes, layout in sorted({(c.processes, c.layout) for c in samples if c.row in SPEED_ROWS}):
        sharing = "one directory and one file" if layout == "shared" else "a directory and a file each"
        paragraphs.append("One process:" if processes == 1 else f"{processes} processes, {sharing}:")
        paragraphs.append(comparison(samples, "ns per operation", by_title(titles, processes, layout)))
    return Outcome(samples, paragraphs, list(verdicts(samples)))
