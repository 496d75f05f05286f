"""What all suites share: the settings, a figure's name, and running programs."""

import os
import shlex
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20


class BenchError(Exception):
    """A failure that the user can act on."""


class CannotRunError(BenchError):
    """This machine lacks what a suite needs. The report says so, and the other suites go on."""


@dataclass(frozen=True)
class Settings:
    build: Path
    suites: list[str]
    rows: list[str]
    targets: list[str]
    unrepeated_targets: list[str]
    transports: list[str]
    processes: list[int]
    calls_processes: list[int]
    layouts: list[str]
    repeats: int
    files: int
    data_mib: int
    shrink: int
    relative: bool
    run_mib: list[int]
    tmpfs: Path
    disk: Path
    buffer_options: list[str]

    def program(self, name: str) -> Path:
        return self.build / "bin" / name

    def shrunk(self, amount: int, least: int = 1) -> int:
        return max(least, amount // self.shrink)

    def teams(self, counts: list[int]) -> list[tuple[int, str]]:
        """Each process count with each layout. One process has only one."""
        several = [(count, layout) for count in counts for layout in self.layouts if count > 1]
        return [(1, "private")] * (1 in counts) + several

    def largest_teams(self) -> list[tuple[int, str]]:
        return self.teams([max(self.processes)])

    def among(self, *targets: str) -> list[str]:
        """Those of a suite's targets that were asked for."""
        if chosen := [target for target in self.targets if target in targets]:
            return chosen
        raise CannotRunError(f"it needs one of these targets: {', '.join(targets)}")


class Case(NamedTuple):
    """One figure. For the row "run", `pool_mib` is the buffer's size."""

    row: str
    target: str
    processes: int = 1
    layout: str = "private"
    pool_mib: int | None = None


# Nanoseconds per operation, one value for each repeat.
Samples = dict[Case, list[float]]


def output_of(*command: object, env: Mapping[str, str] | None = None, with_errors: bool = False) -> str:
    """`env` is added to ours. The standard error goes to the user, or `with_errors` into the output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if with_errors else None,
        text=True,
        env=os.environ | dict(env or {}),
        check=False,
    )
    if done.returncode != 0:
        last_words = f"\n{done.stdout[-2000:]}" if with_errors else ""
        raise BenchError(f"this ended with status {done.returncode}: {shlex.join(words)}{last_words}")
    return done.stdout


def require_programs(*names: str) -> None:
    for name in names:
        if not shutil.which(name):
            raise CannotRunError(f"{name} is not installed")


def time_ns(action: Callable[[], object]) -> int:
    start = time.perf_counter_ns()
    action()
    return time.perf_counter_ns() - start


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"{what}: found {found}, not {wanted}. The work was not done, so there is no figure")


class Trial(NamedTuple):
    """`run` takes a target, and gives the nanoseconds of each of its rows."""

    run: Callable[[str], Mapping[str, float]]
    targets: list[str]
    processes: int = 1
    layout: str = "private"


def collect(settings: Settings, *trials: Trial) -> Samples:
    """Trials and targets take turns, so that a change in the machine's speed hits all."""
    samples: Samples = defaultdict(list)
    for repeat in range(settings.repeats):
        for trial in trials:
            first = repeat % max(1, len(trial.targets))
            for target in trial.targets[first:] + trial.targets[:first]:
                if repeat > 0 and target in settings.unrepeated_targets:
                    continue
                for row, ns in trial.run(target).items():
                    samples[Case(row, target, trial.processes, trial.layout)].append(ns)
    return dict(samples)
