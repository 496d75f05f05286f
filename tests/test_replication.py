"""Replicas: what they hold, what is sent, and what a sync promises when a member fails."""

import os
import shlex

import pytest

import support
from buffers import running, small_disk
from chains import MIB, chain, held, in_replica, members, settle, silenced, tree, wait_for, write

BUSY_TREE = f"""
set -e
mkdir -p a/b; for i in $(seq 300); do echo "file $i" > a/b/$i; done
{write("big", 20, sync=False)}; {write("gone", 3, sync=False)}; sync big
dd if=/dev/urandom of=big bs=300k seek=7 count=9 conv=notrunc status=none
rm gone a/b/1?; mv a/b/2 two; ln two a/again; ln -s two link; truncate -s 17000001 big; chmod 600 two
sync big
"""

STORES_THROUGH_A_MAPPING = """
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
  int fd = open("mapped", O_RDWR | O_CREAT, 0644);
  if (ftruncate(fd, 1 << 20) != 0 || fsync(fd) != 0) return 1;
  char* bytes = mmap(0, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  strcpy(bytes + 500000, "stored");
  if (msync(bytes, 1 << 20, MS_SYNC) != 0) return 2;
  return write(1, "synced\\n", 7) == 7 ? pause() : 3;
}
"""

WRITES_AND_REMOVES = """
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>
static char block[1 << 20];
int main(void) {
  int fd = open("scratch", O_WRONLY | O_CREAT, 0644);
  for (int i = 0; i < 16; ++i) {
    if (write(fd, block, sizeof block) != sizeof block || fsync(fd) != 0) return 1;
  }
  if (close(fd) != 0 || unlink("scratch") != 0) return 2;
  if (write(open("kept", O_WRONLY | O_CREAT, 0644), "kept", 4) != 4) return 3;
  return ((int (*)(void))dlsym(RTLD_DEFAULT, "headpond_dsync"))();
}
"""


def test_every_member_has_what_was_synced(group, headpond):
    first, *others = group(3, "--replicas", "2", "--no-fuse")
    first.shell(BUSY_TREE)
    for holder in others:
        assert in_replica(holder, "n0") == tree(first)
    assert members(first) == {"n1": "current", "n2": "current"}
    assert 20 * MIB < chain(first)["sent_bytes"] < 32 * MIB
    assert sorted(replica["origin"] for replica in chain(first)["held"]) == ["n1", "n2"]
    text = headpond("status", "n0").stdout
    assert "chain       whole, pessimistic" in text
    assert held(first, "n1")["pool"] in text
    assert "in use" in headpond("check", held(first, "n1")["pool"], status=8).stderr

    settle(first)
    before = chain(first)
    first.shell("dd if=/dev/zero of=log bs=100 count=50 oflag=sync status=none")
    assert chain(first)["batches"] - before["batches"] >= 50
    assert chain(first)["sent_bytes"] - before["sent_bytes"] < 50 * 2048


def test_changes_through_fuse_and_mappings_arrive(group, needs_fuse, compile_program):
    first, second = group(2, "--replicas", "1", "--sync-timeout", "4")
    settle(first)
    with open(first.path / "by-fuse", "wb", buffering=0) as file:
        file.write(b"through the kernel")
        os.fsync(file.fileno())
        assert in_replica(second, "n0", "cat by-fuse") == "through the kernel"
        with silenced(second), pytest.raises(OSError, match="Input/output error"):
            file.write(b"!")
            os.fsync(file.fileno())
    settle(first)

    # The program looks on while the replica is copied, since its end would count as a sync too.
    program = compile_program(STORES_THROUGH_A_MAPPING)
    with running(first.headpond.path, "exec", "n0", "--", program, cwd=first.path):
        assert in_replica(second, "n0", "tr -d '\\0' < mapped") == "stored"


def test_optimistic_mode_never_sends_a_file_that_is_gone(group, compile_program):
    first, second = group(2, "--replicas", "1", "--replication", "optimistic", "--no-fuse", "--prefault")
    program = compile_program(WRITES_AND_REMOVES)
    settle(first)
    before = chain(first)["sent_bytes"]
    first.shell(shlex.quote(str(program)))
    assert chain(first)["sent_bytes"] - before < 64 << 10
    assert in_replica(second, "n0", "ls; cat kept") == "kept\nkept"

    # Nobody waits for the chain, and it catches up by itself.
    with silenced(second):
        first.shell(write("later", 2))
    settle(first)
    assert in_replica(second, "n0") == tree(first)


def test_a_cut_off_primary_writes_on_and_its_syncs_fail(group):
    first, second, third = group(3, "--replicas", "1", "--sync-timeout", "4", "--no-fuse")
    settle(first)
    first.shell(write("early", 8))
    with silenced(second):
        # More than the backlog may hold, and over what the stalled batch has frozen.
        first.shell(f"{write('late', 24, sync=False)}; {write('late', 24, sync=False)} conv=notrunc")
        assert "Input/output error" in first.shell("sync late", status=1).stderr
        now = chain(first)
        assert (now["state"], members(first)) == ("stalled", {"n1": "silent"})
        assert now["lag_bytes"] >= 20 * MIB
        assert not [replica for replica in chain(third)["held"] if replica["origin"] == "n0"]
    settle(first)
    assert chain(first)["sent_bytes"] - now["sent_bytes"] < 26 * MIB
    assert in_replica(second, "n0") == tree(first)


def test_a_full_replica_is_reported_and_keeps_its_last_state(group, tmp_path):
    with small_disk(tmp_path / "cheap", "64M") as cheap, small_disk(tmp_path / "other", "64M") as other:
        each = lambda i: ["--warm-replica", [other, cheap][i]]  # noqa: E731
        first, second = group(2, "--replicas", "1", "--no-fuse", each=each)
        first.shell(write("early", 2))
        synced = tree(first)
        (cheap / "ballast").write_bytes(bytes(40 * MIB))
        first.shell(write("late", 30, sync=False))
        assert "Input/output error" in first.shell("sync late", status=1).stderr
        assert members(first) == {"n1": "full"}
        assert "no room" in chain(first)["error"]
        assert "no room" in held(second, "n0")["error"]
        # Some of the file may have been sent ahead, in batches of its own.
        assert in_replica(second, "n0", f"rm -f late; {support.DESCRIBE_TREE}") == synced

        (cheap / "ballast").unlink()
        settle(first)
        assert in_replica(second, "n0") == tree(first)
        group.stop()
        assert os.listdir(cheap) == []


def test_killed_daemons_resume_and_send_only_what_changed(group):
    nodes = first, second, third = group(3, "--replicas", "2", "--no-fuse")
    first.shell(write("base", 16))
    for node in nodes:
        node.kill_daemon()
        first.shell(write(f"after-{node.name}", 1))
    assert chain(first)["sent_bytes"] < 6 * MIB
    assert in_replica(second, "n0") == in_replica(third, "n0") == tree(first)


def test_chains_cross_domains_end_warm_and_replace_a_member_that_leaves(group, headpond, tmp_path):
    racks = lambda i: ["--domain", "aabbc"[i]]  # noqa: E731
    nodes = group(5, "--replicas", "2", "--no-fuse", "--warm-replica", tmp_path, size="32M", each=racks)
    nodes[0].shell(write("data", 4))
    assert [(one["node"], one["warm"]) for one in chain(nodes[0])["members"]] == [("n2", False), ("n4", True)]
    assert held(nodes[4], "n0")["pool"].startswith(str(tmp_path))
    assert not held(nodes[2], "n0")["pool"].startswith(str(tmp_path))

    headpond("stop", "n2", "--discard")
    wait_for(nodes[0], lambda now: [one["node"] for one in now["members"]] == ["n3", "n4"])
    nodes[0].shell(write("more", 1))
    settle(nodes[0])
    assert in_replica(nodes[3], "n0") == in_replica(nodes[4], "n0") == tree(nodes[0])


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--replicas", "9"], 2, "--replicas: needs a number from 0 to 8, not 9"),
        (["--replicas", "1x"], 2, "needs a number"),
        (["--replicas", "1", "--replication", "hopeful"], 2, "needs pessimistic or optimistic"),
        (["--replicas", "1", "--sync-timeout", "0"], 2, "needs a number from 1"),
        (["--replicas", "1"], 2, "has no group"),
        (["--replicas", "2", "--group", ".", "--nodes", "2"], 2, "needs 3 nodes, and the group has 2"),
        (
            ["--replicas", "1", "--group", ".", "--nodes", "2", "--warm-replica", "none"],
            1,
            "warm replicas in",
        ),
    ],
)
def test_what_cannot_be_replicated_is_refused(headpond, tmp_path, options, status, message):
    assert message in headpond("start", "pond", "--size", "16M", *options, status=status, cwd=tmp_path).stderr


def test_the_room_for_replicas_is_counted(headpond, tmp_path):
    with small_disk(tmp_path / "disk", "64M") as disk:
        options = ["--pool", disk / "pool", "--size", "32M", "--group", tmp_path, "--nodes", "3"]
        refusal = headpond("start", "pond", *options, env={"HEADPOND_REPLICAS": 2}, status=1).stderr
        assert "that takes 96 MiB, and only 64 MiB is free" in refusal
        assert os.listdir(disk) == []
