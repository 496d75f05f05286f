"""What all suites share: the settings, a figure's name, and running programs."""

import os
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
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
    processes: list[int]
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


def output_of(*command: object, env: Mapping[str, str] | None = None, cwd: str | None = None) -> str:
    """`env` is added to ours."""
    words = [str(word) for word in command]
    variables = os.environ | dict(env or {})
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, env=variables, cwd=cwd, check=False
    )
    if done.returncode != 0:
        raise BenchError(f"this ended with status {done.returncode}: {shlex.join(words)}")
    return done.stdout


def time_ns(action: Callable[[], object]) -> int:
    start = time.perf_counter_ns()
    action()
    return time.perf_counter_ns() - start


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"{what}: found {found}, not {wanted}. The work was not done, so there is no figure")


def turns(settings: Settings, targets: list[str]) -> Iterator[str]:
    """Targets take turns, and turns at going first, so that a change in the machine's speed hits all."""
    for repeat in range(settings.repeats):
        first = repeat % len(targets)
        yield from targets[first:] + targets[:first]


def collect(
    settings: Settings,
    targets: list[str],
    trial: Callable[[str], Mapping[str, float]],
    processes: int = 1,
    layout: str = "private",
) -> Samples:
    """Repeats a trial, which takes a target and gives the nanoseconds of each of its rows."""
    samples: Samples = defaultdict(list)
    for target in turns(settings, targets):
        for row, ns in trial(target).items():
            samples[Case(row, target, processes, layout)].append(ns)
    return dict(samples)
