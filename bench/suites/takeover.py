"""How long after a loss is known the lost node's files are served from its replica."""

import json
import os
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack
from statistics import median
from typing import Any

from measure import Case, Settings, Trial, collect, expect, output_of, time_ns
from report import Outcome, Verdict, table, with_spread
from targets import Place
from transport import transports

FILES = 100_000
DIRECTORIES = 1_000
GOAL_NS = 200e6
NODES = ["takeover-0", "takeover-1", "takeover-2"]
ROWS = {"takeover": "from detection, ms", "command": "all of `headpond lost`, ms"}


def report(settings: Settings, *words: str) -> Any:
    return json.loads(output_of(settings.program("headpond"), *words, "--json"))


def inside(settings: Settings, buffer: str) -> Place:
    variables = report(settings, "env", buffer)
    return Place(settings, variables["HEADPOND_DIR"], variables)


def measure(settings: Settings, transport: str) -> dict[str, float]:
    files, directories = settings.shrunk(FILES), settings.shrunk(DIRECTORIES)
    headpond = settings.program("headpond")
    with ExitStack() as stack:
        group = stack.enter_context(tempfile.TemporaryDirectory(dir=settings.tmpfs))
        options = ["--group", group, "--nodes", len(NODES), "--listen", "127.0.0.1", "--transport", transport]
        options += ["--replicas", 2, "--size", f"{64 + files // 1024}M", *settings.buffer_options]
        for node in NODES:
            output_of(headpond, "start", node, "--node", node, *options)
            stack.callback(output_of, headpond, "stop", node, "--discard")
        victim = inside(settings, NODES[0])
        victim.rows("posix-bench", "--workload", "fill", "--files", files, "--directories", directories)
        victim.run("sync", victim.directory)
        # To the others that is a loss like any, and afterwards the buffer can be removed as usual.
        daemon = report(settings, "status", NODES[0])["pid"]
        os.kill(daemon, signal.SIGSTOP)
        stack.callback(os.kill, daemon, signal.SIGCONT)

        found = []
        command_ns = time_ns(lambda: found.extend(report(settings, "lost", "--buffer", NODES[1], NODES[0])))
        # The root and the program's own two directories come on top.
        census = inside(settings, found[0]["buffer"]).census()
        expect("what the stand-in serves", census, Counter(f=files, d=directories + 3))
    return {"takeover": found[0]["takeover_seconds"] * 1e9, "command": command_ns}


def run(settings: Settings) -> Outcome:
    settings.among("prefault", "headpond")
    names = transports(settings)
    samples = collect(settings, Trial(lambda name: measure(settings, name), names))
    lines = [[f"{settings.shrunk(FILES):,} files", *ROWS.values()]]
    lines += [[name, *(with_spread(samples[Case(row, name)], 1e6) for row in ROWS)] for name in names]
    verdicts = [
        Verdict("takeover", f"taking over, on {name}", median(samples[Case("takeover", name)]), GOAL_NS, "ns")
        for name in names
    ]
    return Outcome(samples, [table(lines)], verdicts)
