"""Rounds of random calls from several nodes, each in a new directory, and the check of what was recorded."""

import collections
import contextlib
import json
import random
import time
from pathlib import Path

import support
from caller import RECORD_BYTES, UNMOUNTED
from linearizability import Call, fault_in, fault_in_appends

NAMES = ["a", "b", "c"]
BEGIN = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from caller import Caller
if "caller" in globals():
    caller.close()
while True:
    try:
        caller = Caller(*arguments)
        break
    except OSError as error:
        if error.errno != errno.EIO:
            raise
"""


class Process:
    """`start` makes a worker whose directory is the tree's root."""

    def __init__(self, name, start, node=None, fuse=False):
        self.name, self.start, self.node, self.fuse, self.worker = name, start, node, fuse, None


def read_log(path, fuse, end, doubtful):
    """A call that never ended was killed before `end`. One that gave an error in `doubtful` is unknown."""
    lines = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
    for index in range(0, len(lines), 2):
        call = Call(*lines[index], ended=end, unknown=True, fuse=fuse)
        if index + 1 < len(lines):
            call.ended, call.value, call.error = lines[index + 1]
            call.unknown = call.error in doubtful
        if call.unknown:
            call.error = None
        # The kernel refuses this by itself, if a directory has moved since it last saw it.
        if not (fuse and (call.verb, call.error) == ("rename", "ESTALE")):
            yield call


class Trial:
    """`doubtful` are the errors that the faults to come may cause. Any other must follow from the model."""

    def __init__(self, processes, directory, seed, doubtful=(), turns=None):
        self.processes, self.directory, self.seed, self.turns = processes, directory, seed, turns
        self.doubtful, self.random, self.rounds = set(doubtful), random.Random(seed), 0
        self.answers = collections.Counter()

    def log(self, process):
        return self.directory / f"{self.arena}.{process.name}"

    def join(self, process):
        process.worker = process.worker or process.start()
        seed = f"{self.arena}.{process.name}"
        arguments = process.name, self.arena, str(self.log(process)), seed, process.fuse, self.turns
        process.worker(BEGIN, arguments=arguments)
        return process.worker("caller.root")

    def begin(self):
        """Each process without FUSE makes a directory, whose home is then its node."""
        self.rounds += 1
        self.arena, self.ends = f"seed-{self.seed}-round-{self.rounds}", {}
        self.makers = [process for process in self.processes if not process.fuse]
        first = self.random.choice(self.makers)
        first.worker = first.worker or first.start()
        assert support.wait_until(
            lambda: first.worker.error("os.mkdir(name, 0o755)", name=self.arena) != "EIO"
        )
        (self.root,) = {self.join(process) for process in self.processes}
        for process in self.makers:
            process.worker("caller.insist('mkdir', caller.root, caller.name, 0o755)")
        self.anchors = [process.name for process in self.makers]

    def living(self):
        return [process for process in self.processes if process.worker]

    def launch(self, mix, count, processes=None, anchors=None):
        self.running = processes or self.living()
        for process in self.running:
            process.worker.send("caller.run(*what)", what=(mix, count, anchors or self.anchors, NAMES))

    def is_over(self):
        return all(process.worker.has_answered() for process in self.running if process.worker)

    def let_pass(self, calls):
        """Returns after that many more calls, or when there will be no more."""

        def lines():
            return sum(self.log(process).read_bytes().count(b"\n") for process in self.processes)

        goal = lines() + 2 * calls
        assert support.wait_until(lambda: lines() >= goal or self.is_over(), 60), self.stuck()

    def has_seen(self, error):
        return any(f'"{error}"' in self.log(process).read_text() for process in self.processes)

    def stuck(self):
        return "\n".join(str(call) for call in self.history() if call.unknown)

    def kill(self, process):
        process.worker.kill()
        process.worker, self.ends[process] = None, time.monotonic()

    def land(self):
        assert support.wait_until(self.is_over, 60), self.stuck()
        for process in (process for process in self.running if process.worker):
            try:
                process.worker.receive()
            except ConnectionAbortedError:
                self.kill(process)

    def work(self, *arguments, **keywords):
        self.launch(*arguments, **keywords)
        self.land()

    def take_over(self, process, anchor):
        """The process makes new names there until that takes no message: its node has the whole directory."""
        process.worker("top = caller.insist('enter', caller.root, anchor)", anchor=anchor)
        use = "for name in names: caller.call('create', top, name, 0o700), caller.call('unlink', top, name)"
        for batch in range(30):
            before, _ = process.node.messages()
            process.worker(use, names=[f"new-{batch}-{index}" for index in range(10)])
            if process.node.messages()[0] == before:
                return True
        return False

    def history(self):
        now = time.monotonic()
        logs = [(self.log(one), one.fuse, self.ends.get(one, now)) for one in self.processes]
        return [call for log in logs for call in read_log(*log, self.doubtful)]

    def fault_in_file(self, appends):
        for process in self.living():
            data = None
            while data is None:
                with contextlib.suppress(*[OSError] * ("EIO" in self.doubtful)):
                    data = process.worker(
                        "read(name) if os.path.exists(name) else b''", name=f"{self.arena}.appended"
                    )
            records = [data[at : at + RECORD_BYTES] for at in range(0, len(data), RECORD_BYTES)]
            # A call that was cut short may leave the room that it was given.
            for _ in (call for call in appends if call.unknown and bytes(RECORD_BYTES) in records):
                records.remove(bytes(RECORD_BYTES))
            if fault := fault_in_appends(appends, [record.decode().strip() for record in records]):
                return f"as {process.name} reads it: {fault}"
        return None

    def fault(self):
        """Ends the round: the nodes look at all that there is, and that is part of the history."""
        self.running = [process for process in self.living() if not process.fuse]
        for process in self.running:
            process.worker.send("caller.survey()")
        self.land()
        history = self.history()
        self.answers.update((call.verb, "unknown" if call.unknown else call.error) for call in history)
        fault = fault_in([call for call in history if call.verb != "append"], self.root)
        if appends := [call for call in history if call.verb == "append"]:
            fault = fault or self.fault_in_file(appends)
        return fault and f"{self.arena}: {fault}"

    def check(self):
        fault = self.fault()
        assert fault is None, fault

    def kill_daemon(self, node):
        assert self.doubtful >= UNMOUNTED
        node.kill_daemon()
        self.land()
        for process in self.living():
            if process.fuse and process.node is node:
                self.kill(process)
