"""Helpers for the tests of replication."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path

import support
from buffers import started

MIB = 1 << 20


def chain(node):
    return node.status()["replication"]


def members(node):
    return {member["node"]: member["state"] for member in chain(node)["members"]}


def held(holder, origin):
    return next(replica for replica in chain(holder)["held"] if replica["origin"] == origin)


def wait_for(node, condition, seconds=30):
    assert support.wait_until(lambda: condition(chain(node)), seconds), chain(node)


def settle(node, state="whole"):
    """Returns once the chain has all that the node has written."""
    wait_for(
        node,
        lambda now: (now["state"], now["lag_bytes"], now["acknowledged_cut"]) == (state, 0, now["cut"]),
    )


@contextlib.contextmanager
def silenced(node):
    """Stops the node's daemon, which then neither answers nor refuses."""
    pid = node.status()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        states = lambda: [task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/stat")]  # noqa: E731
        assert support.wait_until(lambda: all(") T " in state for state in states()))
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def in_replica(holder, origin, script=support.DESCRIBE_TREE):
    """Checks a copy of the replica, and gives the output of a script that is run in it."""
    pool = held(holder, origin)["pool"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        with silenced(holder):
            support.execute("cp", "--sparse=always", pool, f"{pool}.ledger", scratch)
        copy = Path(scratch, Path(pool).name)
        holder.headpond("check", copy)
        size = str(copy.stat().st_size)
        with started(holder.headpond, "--pool", copy, "--no-fuse", name="replica", size=size) as buffer:
            return buffer.shell(script).stdout


def tree(node):
    return node.shell(support.DESCRIBE_TREE).stdout


def write(name, mib, sync=True):
    """A shell command."""
    return f"dd if=/dev/urandom of={name} bs=1M count={mib} status=none" + " conv=fsync" * sync
