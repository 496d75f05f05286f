"""A create and a stat in another node's directory, against one round trip of the bare transport."""

from collections import defaultdict
from functools import partial
from statistics import median

import nodes
from measure import Case, Settings, Trial, collect, expect
from nodes import Task, time_tasks
from report import Outcome, Verdict, amount, table, with_spread
from transport import bare, transports

FILES = 5000
BARE_MIB = 512  # Which makes 4,096 round trips.
GOAL = 1.5
WITH_GOALS = {"create": "create+close in a busy directory", "stat": "stat of a file of the directory's home"}
ROWS = WITH_GOALS | {
    "stat-third": "stat of a third node's file",
    "stat-again": "stat of a file that was seen before",
    "create-alone": "create+close in a directory that gets handed over",
}


def trial(settings: Settings, messages: dict[Case, list[float]], transport: str) -> dict[str, float]:
    files = settings.shrunk(FILES, 100)
    found = {"round-trip": bare(settings.build, transport, settings.shrunk(BARE_MIB, 8)).round_trip_ns}
    with nodes.sharing(settings, transport, *[16 + files // 128] * 3) as group:
        home, caller, third = group
        home.make_directory("busy")
        home.make_directory("quiet")
        # With several writers, the directory stays with its home. This also makes every connection.
        for index, node in enumerate(group):
            time_tasks(Task(node.shared, "create", f"busy/first-{index}", 1))
        time_tasks(Task(caller.shared, "stat", "busy/first-2", 1))
        time_tasks(Task(home.shared, "create", "busy/home", files))
        time_tasks(Task(third.shared, "create", "busy/third", files))
        before = nodes.total(group, "messages_sent")
        for row, action, prefix in [
            ("create", "create", "busy/caller"),
            ("stat", "stat", "busy/home"),
            ("stat-again", "stat", "busy/home"),
            ("stat-third", "stat", "busy/third"),
            ("create-alone", "create", "quiet/caller"),
        ]:
            found[row] = time_tasks(Task(caller.shared, action, prefix, files)) / files
            sent = nodes.total(group, "messages_sent") - before
            before += sent
            messages[Case(row, transport)].append(sent / files)
            if row in WITH_GOALS:
                expect(f"that each {row} sent a message", sent >= files, True)
        for name, count in [("busy", 3 * files + len(group)), ("quiet", files)]:
            listing = home.shared.run("ls", "-U", f"{home.shared.directory}/{name}")
            expect(f"the names in {name}", len(listing.split()), count)
    return found


def run(settings: Settings) -> Outcome:
    settings.among("prefault")
    names = transports(settings)
    messages: dict[Case, list[float]] = defaultdict(list)
    samples = collect(settings, Trial(partial(trial, settings, messages), names))

    def trips(case: Case) -> float:
        return median(samples[case]) / median(samples[case._replace(row="round-trip")])

    lines = [["", "transport", "µs", "round trips", "messages"]]
    for name in names:
        lines.append(["bare round trip", name, with_spread(samples[Case("round-trip", name)], 1e3), "-", "-"])
        for row, title in ROWS.items():
            case = Case(row, name)
            cost = [with_spread(samples[case], 1e3), amount(trips(case), "growth")]
            lines.append([title, name, *cost, f"{median(messages[case]):.2f}"])
    verdicts = [
        Verdict(row, f"{name}: {title}, in round trips", trips(Case(row, name)), GOAL, "growth")
        for name in names
        for row, title in WITH_GOALS.items()
    ]
    text = f"For each operation. Messages are the calls that all three daemons made. {nodes.NOTE}"
    return Outcome(samples, [text, table(lines)], verdicts)
