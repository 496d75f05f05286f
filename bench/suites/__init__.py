"""The suites of bench/run, one in each file. docs/performance.md gives their methods."""

from collections.abc import Callable
from typing import NamedTuple

from measure import Settings
from report import Outcome

from suites import calls, large, recovery, scale


class Suite(NamedTuple):
    title: str
    run: Callable[[Settings], Outcome]


SUITES = {
    "calls": Suite("Single calls", calls.run),
    "large": Suite("Large reads and writes", large.run),
    "scale": Suite("Millions of files", scale.run),
    "recovery": Suite("Recovery", recovery.run),
}
