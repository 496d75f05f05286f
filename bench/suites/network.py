"""What the transports themselves cost, on loopback."""

from measure import MIB, Case, Settings, Trial, collect
from report import Outcome, table, with_spread
from transport import bare, transports

CALLS = {"round-trip": "round trip, µs", "round-trip-4k": "with 4 KiB, µs"}
BULK = {"pull": "pull, GB/s", "pull-2": "two pulls at once, GB/s", "push": "push, GB/s"}


def run(settings: Settings) -> Outcome:
    settings.among("prefault", "headpond")
    names = transports(settings)
    samples = collect(
        settings, Trial(lambda name: bare(settings.build, name, settings.shrunk(256)).rows, names)
    )
    lines = [["transport", *CALLS.values(), *BULK.values()]]
    for name in names:
        calls = [with_spread(samples[Case(row, name)], 1e3) for row in CALLS]
        bulk = [with_spread([MIB / ns for ns in samples[Case(row, name)]], 1) for row in BULK]
        lines.append([name, *calls, *bulk])
    return Outcome(samples, [table(lines)], [])
