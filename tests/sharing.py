"""Buffers that share a tree, on this machine's loopback. The fixture `shared` hands them out.

a, b = shared(2, "--no-fuse", "--replicas", "1", "--sync-timeout", "2", size="128M")
a.run("mkdir d; echo hello > d/f")          bash under the preload, in $HEADPOND_SHARED
(b.shared / "d/f").read_text()              through FUSE, as this process has no preload
w = b.worker()                              a Python process there; worker(fuse=True) has no preload
w("fd = os.open(name, os.O_RDWR)", name="d/f")
assert w("os.pread(fd, 5, 0)") == b"hello"  the last expression's value; an OSError is raised here
assert w.error("os.mkdir('d')") == "EEXIST"
w.send("fcntl.flock(fd, fcntl.LOCK_EX)")    for a call that blocks: then w.has_answered(), w.receive()

For faults: w.kill(), a.kill_daemon(), chains.silenced(a), losses.destroy and losses.declare, and
shared.on_network(), whose nodes are joined by a network.Network.
"""

import contextlib
import errno
import pickle
import select
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import support
from groups import Node
from network import Network, address

ROOT_NAME = ".headpond-shared"
WORKER = Path(__file__).with_name("worker.py")


class Worker:
    """See worker.py, which also gives the code read(path) and write(path, data, offset=0)."""

    def __init__(self, directory, prefix=()):
        words = [str(word) for word in [*prefix, sys.executable, "-S", "-B", WORKER, directory]]
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid = None

    def wait_until_ready(self):
        self.pid = self("os.getpid()")
        return self

    def send(self, code, **values):
        self.code = textwrap.dedent(code)
        pickle.dump((self.code, values), self.process.stdin)
        self.process.stdin.flush()

    def has_answered(self, seconds=0):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def receive(self, seconds=60):
        if not self.has_answered(seconds * support.SLACK):
            pytest.fail(f"not done after {seconds * support.SLACK} s: {self.code}")
        value, error = pickle.load(self.process.stdout)
        if error:
            raise error
        return value

    def __call__(self, code, **values):
        self.send(code, **values)
        return self.receive()

    def error(self, code, **values):
        """The name of the errno with which the code fails, or None."""
        try:
            self(code, **values)
        except OSError as error:
            return errno.errorcode[error.errno]
        return None

    def close(self):
        """Lets the process exit."""
        self.process.stdin.close()
        assert self.process.wait(60 * support.SLACK) == 0

    def kill(self):
        self.process.kill()
        self.process.wait(60 * support.SLACK)


class Sharer(Node):
    """A buffer with a shared tree. For a stand-in: shared.attach(its name)."""

    def __init__(self, headpond, name, workers):
        super().__init__(headpond, name)
        self.shared, self.workers = self.path / ROOT_NAME, workers

    def run(self, script, *arguments, **keywords):
        return self.shell(f'cd "$HEADPOND_SHARED" || exit; {script}', *arguments, **keywords)

    def worker(self, fuse=False):
        preload = [] if fuse else [self.headpond.path, "exec", self.name, "--"]
        worker = Worker(self.shared if fuse else "$HEADPOND_SHARED", preload)
        self.workers.append(worker)
        return worker.wait_until_ready()

    def messages(self):
        """How many calls about the shared tree this node's daemon has sent, and how many it has received."""
        counts = self.status()["shared"]
        return counts["messages_sent"], counts["messages_received"]


class SharedGroups:
    """Takes what groups.Groups takes: options, size, each, prefix, env."""

    def __init__(self, group):
        self.group, self.workers, self.network = group, [], None

    def attach(self, name):
        return Sharer(self.group.headpond, name, self.workers)

    def __call__(self, count, *options, **keywords):
        return [self.attach(node.name) for node in self.group(count, "--shared", *options, **keywords)]

    def start(self, node, *options, **keywords):
        """One more: a spare, or a node that comes back."""
        return self.attach(self.group.start(node, "--shared", *options, **keywords).name)

    def on_network(self, count, *options, seed=0, each=lambda i: (), **keywords):
        """The switch between the nodes is then self.network."""
        if self.group.transport == "margo:na+sm":
            pytest.skip("shared memory does not go through a network")
        self.network = Network(count, seed)
        own = lambda i: ["--listen", address(i), *each(i)]  # noqa: E731
        return self(count, *options, each=own, prefix=self.network.prefix, **keywords)

    def stop(self):
        if self.network:
            self.network.heal()
        for worker in self.workers:
            worker.process.kill()
        self.group.stop()
        for worker in self.workers:
            with contextlib.suppress(BrokenPipeError), worker.process:
                pass
        if self.network:
            self.network.close()
        self.workers.clear()
        self.network = None
