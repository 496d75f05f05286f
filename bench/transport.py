"""The bare transport between two processes: the baseline of the suites between nodes."""

from pathlib import Path
from typing import NamedTuple

from measure import MIB, CannotRunError, Settings, output_of

TRANSPORTS = ("margo:na+sm", "margo:ofi+tcp", "grpc")


class Bare(NamedTuple):
    """`rows` has the nanoseconds for a call (round-trip, round-trip-4k) or a MiB (pull, pull-2, push)."""

    rows: dict[str, float]

    @property
    def round_trip_ns(self) -> float:
        return self.rows["round-trip"]

    @property
    def bytes_per_second(self) -> float:
        """The best of its ways to move bulk data."""
        return MIB * 1e9 / min(self.rows[row] for row in ("pull", "pull-2", "push"))


def transports(settings: Settings) -> list[str]:
    """Those that were asked for and built."""
    modules = settings.build / "lib/headpond"
    found = [name for name in settings.transports if (modules / f"{name.split(':')[0]}.so").exists()]
    if not found:
        raise CannotRunError(f"Headpond was built with none of {', '.join(settings.transports)}")
    return found


def bare(build: Path, transport: str, mib: int = 256) -> Bare:
    """Moves `mib` MiB three times, between memory that is already backed."""
    lines = output_of(build / "bin/transport-bench", transport, mib).splitlines()
    return Bare({row: float(ns) for row, ns in map(str.split, lines)})
