"""Several buffers of one group, on this machine's loopback. The fixture `group` hands them out."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import support
from buffers import Buffer, parent_of

TRANSPORTS = ["grpc", "margo:na+sm", "margo:ofi+tcp"]


def need_transport(transport):
    back_end = transport.partition(":")[0]
    if not (support.BUILD / "lib/headpond" / f"{back_end}.so").exists():
        pytest.skip(f"{back_end} was not found when Headpond was built")


def write_secret(path):
    path.touch(0o600)
    path.write_text(os.urandom(32).hex())
    return path


class Node(Buffer):
    """A buffer whose name is also its node's."""

    def address(self):
        return self.status()["group"]["address"]

    def kill(self):
        """Kills the keeper and the daemon. The next command for this buffer starts them again."""
        daemon = self.status()["pid"]
        os.kill(parent_of(daemon), signal.SIGKILL)
        os.kill(daemon, signal.SIGKILL)


class Groups:
    """Starts nodes, and in the end discards them.

    group(3, "--replicas", "2") starts n0, n1 and n2, and returns them once each has seen all arrive.
    `each(i)` gives node i's own options, and `prefix(i)` the command that its start runs under.
    group.start("n1") starts one more, as a spare or a node that comes back.
    """

    def __init__(self, headpond, directory, transport):
        self.headpond, self.directory, self.transport = headpond, directory, transport
        self.names, self.count = set(), 0
        directory.mkdir()

    def options(self, node):
        return ["--group", self.directory, "--nodes", self.count, "--node", node]

    def start(self, node, *options, name=None, size="64M", prefix=(), **keywords):
        name = name or node
        self.names.add(name)
        words = ["start", name, "--size", size, *self.options(node), *options]
        support.execute(*prefix, self.headpond.path, *words, **keywords)
        return Node(self.headpond, name)

    def __call__(self, count, *options, each=lambda i: (), prefix=lambda i: (), **keywords):
        self.count = count
        with ThreadPoolExecutor(count) as pool:
            start = lambda i: self.start(f"n{i}", *options, *each(i), prefix=prefix(i), **keywords)  # noqa: E731
            nodes = list(pool.map(start, range(count)))
        for node in nodes:
            assert support.wait_until(lambda node=node: node.status()["group"]["formed"], seconds=30)
        return nodes

    def stop(self):
        with ThreadPoolExecutor(max(len(self.names), 1)) as pool:
            list(pool.map(lambda name: self.headpond("stop", name, "--discard", status=None), self.names))
