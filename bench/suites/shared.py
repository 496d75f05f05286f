"""The rows of "calls" in a node's own part of the shared tree, against the same in its local directory."""

from collections import Counter, defaultdict
from functools import partial
from statistics import mean, median

import nodes
from measure import Case, Settings, Trial, collect
from report import Outcome, Verdict, table, with_spread
from rows import DATA_MIB, FILES, GROUPS, SHUFFLED, SPEED_ROWS
from targets import Place
from transport import transports

GOAL = 0.8
# So that a drift in the machine's speed hits both alike.
TURNS = ["local", "shared", "shared", "local"]


def trial(settings: Settings, messages: Counter[str], transport: str) -> dict[str, float]:
    files, data_mib = settings.shrunk(FILES), settings.shrunk(DATA_MIB)

    def time_rows(here: Place, rows: list[str]) -> dict[str, float]:
        suffix = SHUFFLED if rows[0].endswith(SHUFFLED) else ""
        options = ["--rows", ",".join(row.removesuffix(suffix) for row in rows)]
        options += ["--files", str(files), "--data-mib", str(data_mib)] + ["--in-order"] * (not suffix)
        return {row + suffix: ns for row, ns in here.rows("posix-bench", *options).items()}

    times = defaultdict(list)
    with nodes.sharing(settings, transport, 16, 64 + data_mib * 5 // 4 + files // 512) as group:
        places = {"local": group[1].local, "shared": group[1].make_directory("own")}
        before = nodes.total(group, "messages_sent")
        for rows in GROUPS:
            time_rows(places["local"], rows)  # Or the first turn alone would pay for first touches.
            for way in TURNS:
                for row, ns in time_rows(places[way], rows).items():
                    times[f"{row}-{way}"].append(ns)
        messages[transport] += nodes.total(group, "messages_sent") - before
    return {row: mean(values) for row, values in times.items()}


def run(settings: Settings) -> Outcome:
    settings.among("prefault")
    names = transports(settings)
    messages: Counter[str] = Counter()
    samples = collect(settings, Trial(partial(trial, settings, messages), names))
    lines = [["ns per operation", *(f"{name}, {way}" for name in names for way in TURNS[:2])]]
    for row, about in SPEED_ROWS.items():
        cases = (Case(f"{row}-{way}", name) for name in names for way in TURNS[:2])
        lines.append([about.title, *(with_spread(samples[case]) for case in cases)])
    verdicts = []
    for name in names:
        for row, about in SPEED_ROWS.items():
            local, shared = (median(samples[Case(f"{row}-{way}", name)]) for way in TURNS[:2])
            verdicts.append(Verdict(row, f"{name}: {about.title}, of local", local / shared, GOAL, "share"))
    text = f"One process, on a node that is not the root's home. {nodes.NOTE}\nMessages during all the rows: "
    text += ", ".join(f"{messages[name]:,} on {name}" for name in names) + "."
    return Outcome(samples, [text, table(lines)], verdicts)
