"""Staging between nodes that all run on this machine, beside the bare transport."""

import json
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from measure import MIB, Case, Samples, Settings, expect, output_of, time_ns
from report import Outcome, Verdict, table, with_spread
from targets import BUFFER_NAME, Place
from transport import bare, transports

LARGE_MIB = 1024
SMALL_FILES = 50_000
SMALL_BYTES = 4096
GOAL = 0.85
# Each row's title, and whether its samples are for a MiB. The others are for a call or a file.
ROWS = {
    "bare": ("Bare transport, MiB/s", True),
    "copy": ("Copy of a large file, MiB/s", True),
    "broadcast": ("Broadcast of it to one more node, MiB/s", True),
    "round-trip": ("Bare round trip, µs", False),
    "copy-small": ("Copy of 4 KiB files, µs each", False),
    "broadcast-small": ("Broadcast of them to one more node, µs each", False),
}


class Node:
    def __init__(self, settings: Settings, name: str) -> None:
        self.name = name
        self.command = partial(output_of, settings.program("headpond"))
        variables = json.loads(self.command("env", name, "--json"))
        self.place = Place(settings, variables["HEADPOND_DIR"], variables)

    def stage(self, *words: object) -> None:
        self.command("stage", *words, "--buffer", self.name)

    def shell(self, script: str) -> str:
        return self.place.run("sh", "-c", f'cd "$HEADPOND_DIR" && {script}')


@contextmanager
def two_nodes(settings: Settings, transport: str, directory: Path, mib: int) -> Iterator[list[Node]]:
    headpond = partial(output_of, settings.program("headpond"))
    options = ["--size", f"{mib}M", "--prefault", "--no-fuse", "--transport", transport]
    options += ["--group", str(directory), "--nodes", "2", "--listen", "127.0.0.1"]
    names = [f"{BUFFER_NAME}-{index}" for index in range(2)]
    with ExitStack() as stack:
        for index, name in enumerate(names):
            headpond("start", name, *options, "--node", f"n{index}")
            stack.callback(headpond, "stop", name, "--discard")
        yield [Node(settings, name) for name in names]


def measure_once(nodes: list[Node], source: Path, mib: int, files: int, digest: str) -> dict[str, float]:
    """Times whole commands. The copy's source is what the broadcast has left on the first node."""
    first, second = nodes
    found = {}
    for suffix, name, units in [("", "large", mib), ("-small", "small", files)]:
        for row, words in [
            ("broadcast", ["in", "--broadcast", str(source / name), name]),
            ("copy", ["copy", f"n0:{name}", f"n1:{name}"]),
        ]:
            found[row + suffix] = (
                time_ns(partial(second.stage if row == "copy" else first.stage, *words)) / units
            )
            if name == "large":
                expect(f"the {row}'s checksum", second.shell("cksum large"), digest)
            else:
                expect(f"the {row}'s files", second.place.census(name), Counter(f=files, d=1))
            second.shell(f"rm -r {name}")
        first.shell(f"rm -r {name}")
    return found


def run(settings: Settings) -> Outcome:
    settings.among("prefault")
    names = transports(settings)
    mib, files = settings.shrunk(LARGE_MIB, 8), settings.shrunk(SMALL_FILES)
    samples: Samples = defaultdict(list)
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as directory:
        scratch = Path(directory)
        (scratch / "small").mkdir()
        with (scratch / "large").open("wb") as file:
            block = os.urandom(MIB)
            for number in range(mib):
                file.write(number.to_bytes(8, "little") + block[8:])
        for number in range(files):
            (scratch / "small" / str(number)).write_bytes(block[:SMALL_BYTES])
        digest = output_of("sh", "-c", 'cd "$1" && cksum large', "-", scratch)
        for transport in names:
            with two_nodes(settings, transport, scratch, mib * 9 // 8 + 96) as nodes:
                for _ in range(settings.repeats):
                    baseline = bare(settings.build, transport, min(mib, 256))
                    found = measure_once(nodes, scratch, mib, files, digest)
                    found |= {
                        "bare": MIB * 1e9 / baseline.bytes_per_second,
                        "round-trip": baseline.round_trip_ns,
                    }
                    for row, ns in found.items():
                        samples[Case(row, transport)].append(ns)

    def cell(row: str, transport: str) -> str:
        values = samples[Case(row, transport)]
        return with_spread([1e9 / ns for ns in values]) if ROWS[row][1] else with_spread(values, 1e3)

    def share(transport: str) -> float:
        return median(samples[Case("bare", transport)]) / median(samples[Case("copy", transport)])

    lines = [
        ["", *names],
        *([title, *(cell(row, name) for name in names)] for row, (title, _) in ROWS.items()),
    ]
    verdicts = [Verdict("copy", f"copy against bare {name}", share(name), GOAL, "share") for name in names]
    return Outcome(dict(samples), [table(lines)], verdicts)
