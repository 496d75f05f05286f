"""Replicas under seeded kills, partitions, delay, loss and a full disk, checked against a history."""

import contextlib
import os
import random
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

import support
from buffers import listed, small_disk
from history import History, fault_in
from network import Network, address

WRITERS = ["a", "b"]
HISTORY = Path(__file__).with_name("history.py")
SYNC_TIMEOUT = 4
FAULTS = ["kill_primary", "kill_member", "cut_member", "cut_primary", "delay", "lose"]


class Trial:
    """n0 is written to, and has a chain of two. The last member's copy is on a small disk."""

    def __init__(self, headpond, nodes, network, directory, scratch, seed):
        self.headpond, self.network, self.directory, self.scratch = headpond, network, directory, scratch
        self.nodes, self.primary = {node.name: node for node in nodes}, nodes[0]
        self.random, self.checked = random.Random(seed), 0
        self.primary.shell('mkdir "$@"; sync .', *WRITERS)
        self.await_chain()
        self.members = [self.nodes[member["node"]] for member in self.chain()["members"]]
        command = [headpond.path, "exec", self.primary.name, "--", sys.executable, HISTORY, "write"]
        self.writers = [
            subprocess.Popen([*command, name, f"{seed}{name}", directory / name]) for name in WRITERS
        ]

    def stop_writers(self):
        for name in WRITERS:
            (self.directory / f"{name}.stop").touch()
        return [writer.wait(60) for writer in self.writers]

    def chain(self):
        return self.primary.status()["replication"]

    def await_chain(self):
        assert support.wait_until(lambda: self.chain()["state"] == "whole", 60), self.chain()

    def histories(self):
        return [History(self.directory / name) for name in WRITERS]

    def await_syncs(self, kind):
        """Until each writer has had a new sync end that way."""
        now = time.monotonic()

        def has_one(history):
            return any(began > now for _, began, _ in getattr(history, kind))

        assert support.wait_until(lambda: all(map(has_one, self.histories())), 60), self.chain()

    def copy_replica(self, member):
        """As it is at one instant, which may be in the middle of a batch. None inside a commit."""
        status = member.status()
        (held,) = (one for one in status["replication"]["held"] if one["origin"] == self.primary.name)
        os.kill(status["pid"], signal.SIGSTOP)
        try:
            tasks = list(Path(f"/proc/{status['pid']}/task").iterdir())
            assert support.wait_until(lambda: all(map(is_stopped, tasks)))
            with open(held["pool"] + ".ledger", "rb") as ledger:
                committed, _, _, is_volume = struct.unpack("<24x4Q", ledger.read(56))
            assert is_volume
            if committed:
                return None
            support.execute("cp", "--sparse=always", held["pool"], self.scratch / "copy")
        finally:
            os.kill(status["pid"], signal.SIGCONT)
        return self.scratch / "copy"

    def check(self, *command, moment):
        states = self.headpond(*command, "--", sys.executable, HISTORY, "digest", *WRITERS).stdout.split()
        assert fault_in(states, self.histories(), moment) is None
        self.checked += 1

    def check_replicas(self):
        """Opening a pool refuses one that has any damage."""
        for member in self.members:
            moment, copy = time.monotonic(), None
            while copy is None:
                copy = self.copy_replica(member)
            self.check("run", "--no-fuse", "--pool", copy, moment=moment)
            copy.unlink()

    def index_of(self, node):
        return list(self.nodes).index(node.name)

    def kill_primary(self):
        self.primary.kill_daemon()

    def kill_member(self):
        self.random.choice(self.members).kill_daemon()

    def cut_member(self):
        self.network.cut = {self.index_of(self.random.choice(self.members))}

    def cut_primary(self):
        self.network.cut = {0}
        self.await_syncs("refusals")

    def delay(self):
        self.network.delay = self.random.uniform(0.005, 0.05)

    def lose(self):
        self.network.loss = self.random.uniform(0.02, 0.2)

    def suffer(self, *faults):
        for fault in faults:
            time.sleep(self.random.uniform(0, 0.2))
            getattr(self, fault)()
        time.sleep(self.random.uniform(0, 0.5))
        self.check_replicas()
        self.network.heal()
        self.await_syncs("syncs")
        self.check_replicas()

    def fill_a_replica(self):
        """Overwriting what a replica has takes room in its ledger."""
        self.primary.shell("head -c 12M /dev/urandom > large; sync large")
        ballast = self.directory / "disk" / "ballast"
        support.execute("dd", "if=/dev/zero", f"of={ballast}", "bs=1M", status=1)
        self.primary.shell("dd if=/dev/urandom of=large bs=24M count=1 iflag=fullblock conv=notrunc")
        self.await_syncs("refusals")
        assert self.chain()["members"][-1]["state"] == "full"
        self.check_replicas()
        ballast.unlink()
        self.await_syncs("syncs")

    def replace_the_primary(self):
        self.network.cut = {0}
        host = self.random.choice(self.members)
        self.headpond("lost", "--buffer", host.name, self.primary.name)
        fenced = time.monotonic()
        self.network.heal()
        assert support.wait_until(lambda: self.chain()["state"] == "fenced", 60), self.chain()
        self.await_syncs("refusals")
        assert self.stop_writers() == [0, 0]
        assert not [sync for history in self.histories() for sync in history.syncs if sync[1] > fenced]
        (stand_in,) = {one["name"] for one in listed(self.headpond)} - set(self.nodes)
        self.check("exec", stand_in, moment=time.monotonic())


def is_stopped(task):
    try:
        return (task / "stat").read_text().rpartition(") ")[2][0] in "TZX"
    except OSError:
        return True


@pytest.fixture
def start_trial(headpond, group, transport, tmp_path, tmpfs_dir):
    if transport == "margo:na+sm":
        pytest.skip("shared memory does not go through a network")
    with contextlib.ExitStack() as stack:

        def start(seed):
            network = stack.enter_context(contextlib.closing(Network(4, seed)))
            disk = stack.enter_context(small_disk(tmp_path / "disk", "512M"))
            options = "--replicas", "2", "--sync-timeout", SYNC_TIMEOUT, "--warm-replica", disk, "--no-fuse"
            stack.callback(group.stop)
            nodes = group(4, *options, each=lambda i: ["--listen", address(i)], prefix=network.prefix)
            trial = Trial(headpond, nodes, network, tmp_path, tmpfs_dir, seed)
            stack.callback(trial.stop_writers)
            stack.callback(network.heal)
            trial.await_syncs("syncs")
            return trial

        yield start


def test_every_replica_is_a_past_state_with_every_acknowledged_sync(start_trial):
    trial = start_trial(seed=1)
    for fault in trial.random.sample(FAULTS, len(FAULTS)):
        trial.suffer(fault)
    trial.fill_a_replica()
    trial.replace_the_primary()
    assert trial.checked > 4 * len(FAULTS) and trial.network.dropped > 0


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2, 8))
def test_faults_that_come_together_do_no_more_harm(start_trial, seed):
    trial = start_trial(seed)
    for _ in range(12):
        trial.suffer(*trial.random.sample(FAULTS, 2))
    trial.replace_the_primary()


def test_the_checker_refuses_a_lost_sync_a_foreign_state_and_mixed_moments(tmp_path):
    lines = [
        '["begins", 0, "w", 0]',
        '["begins", 1, "x", 1]',
        '["ended", 1, 2]',
        '["synced", 1, 3, 4]',
        '["begins", 2, "y", 5]',
        '["ended", 2, 6]',
    ]
    (tmp_path / "log").write_text("\n".join(lines) + "\n")
    histories = [History(tmp_path / "log")] * 2
    assert fault_in(["w", "x"], histories, moment=3) is None
    assert fault_in(["x", "y"], histories, moment=9) is None
    assert "lost the sync" in fault_in(["w", "x"], histories, moment=4)
    assert "never existed" in fault_in(["x", "z"], histories, moment=0)
    assert "different moments" in fault_in(["w", "y"], histories, moment=0)
