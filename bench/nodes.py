"""Buffers that share a tree. Each stands for a node, but all are daemons on this machine's loopback."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle

from measure import BenchError, Settings, output_of
from targets import BUFFER_NAME, Place, prepare_memory

NOTE = "The nodes are emulated: they are daemons on one machine, and share its cores and its memory."
CUE_NS = 5_000_000


class Node:
    def __init__(self, settings: Settings, name: str) -> None:
        self.settings, self.name = settings, name
        variables = json.loads(output_of(settings.program("headpond"), "env", name, "--json"))
        self.local = Place(settings, variables["HEADPOND_DIR"], variables)
        self.shared = Place(settings, variables["HEADPOND_SHARED"], variables)

    def counter(self, name: str) -> int:
        status = json.loads(output_of(self.settings.program("headpond"), "status", self.name, "--json"))
        return int(status["shared"][name])

    def make_directory(self, name: str) -> Place:
        """This node becomes its home."""
        path = f"{self.shared.directory}/{name}"
        self.shared.run("mkdir", path)
        return Place(self.settings, path, self.shared.variables)


def total(nodes: Sequence[Node], counter: str) -> int:
    return sum(node.counter(counter) for node in nodes)


@contextmanager
def sharing(settings: Settings, transport: str, *pools_mib: int) -> Iterator[list[Node]]:
    """A prefaulted buffer for each pool. The first is the home of the tree's root."""
    prepare_memory(sum(pools_mib))
    headpond = partial(output_of, settings.program("headpond"))
    names = [f"{BUFFER_NAME}-{index}" for index in range(len(pools_mib))]
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as directory, ExitStack() as stack:
        options = ["--shared", "--prefault", "--no-fuse", "--transport", transport, "--listen", "127.0.0.1"]
        options += ["--group", directory, "--nodes", str(len(names)), *settings.buffer_options]
        for index, (name, mib) in enumerate(zip(names, pools_mib, strict=True)):
            headpond("start", name, "--size", f"{mib}M", "--node", f"n{index}", *options)
            stack.callback(headpond, "stop", name, "--discard")
        nodes = [Node(settings, name) for name in names]
        for node in nodes:
            node.shared.run("ls", node.shared.directory)  # Waits until the group has formed.
        yield nodes


class Task:
    """A run of node-bench, whose usage gives the actions and their numbers."""

    def __init__(self, here: Place, action: str, name: str, *numbers: int) -> None:
        program = str(here.settings.program("node-bench"))
        self.command = [program, action, f"{here.directory}/{name}", *map(str, numbers)]
        self.variables = here.variables


def time_tasks(*tasks: Task) -> int:
    """Starts them together, and gives the nanoseconds from the first start to the last end."""
    with ExitStack() as stack:
        processes = []
        for task, cpu in zip(tasks, cycle(sorted(os.sched_getaffinity(0)))):
            process = subprocess.Popen(
                task.command,
                env=os.environ | task.variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
            if not process.stdout or process.stdout.readline() != "ready\n":
                raise BenchError(f"this did not start: {' '.join(task.command)}")
            if len(tasks) > 1:
                os.sched_setaffinity(process.pid, {cpu})
        cue = time.monotonic_ns() + CUE_NS
        for process in processes:
            print(cue, file=process.stdin, flush=True)
        times = []
        for task, process in zip(tasks, processes, strict=True):
            times += [int(word) for word in process.communicate()[0].split()]
            if process.returncode != 0:
                raise BenchError(f"this ended with status {process.returncode}: {' '.join(task.command)}")
    return max(times) - min(times)
