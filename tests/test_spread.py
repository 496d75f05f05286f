"""Staging between nodes: copy, broadcast, scatter, and draining all nodes."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import support
from buffers import describe_tree, started
from groups import Node, write_secret
from losses import declare
from test_staging import make_varied_tree

MIB = 1 << 20


def totals(done):
    return json.loads(done.stdout)


def tree_on(node, path, scratch):
    """What a node has, as it stages it out."""
    copy = scratch / f"seen-{time.monotonic_ns()}"
    node.stage("out", path, copy)
    return describe_tree(copy)


def files_on(node, path="."):
    lines = node.shell('find "$1" -type f -printf "%s %P\\n"', path).stdout.splitlines()
    return {name: int(size) for size, name in (line.split(" ", 1) for line in lines)}


def transfers(node, verb, *ids, **keywords):
    return node.headpond("stage", verb, "--buffer", node.name, "--json", *ids, **keywords)


def wait_for_progress(node, transfer):
    assert support.wait_until(lambda: totals(transfers(node, "status", transfer))[0]["done_bytes"] > 0)


def make_data(root, sizes):
    root.mkdir()
    for number, size in enumerate(sizes):
        (root / f"file-{number}").write_bytes(os.urandom(size))
    return root


def bytes_read(nodes):
    """What each daemon has had from read() and its kin. The network's data comes by other calls."""
    pids = [node.status()["pid"] for node in nodes]
    return [int(re.findall(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[0]) for pid in pids]


def test_third_node_copies_all_that_cp_keeps_and_can_repeat_it(group, tmp_path):
    source, destination, bystander = group(3, "--no-fuse", size="128M")
    make_varied_tree(tmp_path / "source")
    expected = describe_tree(tmp_path / "source")
    source.stage("in", tmp_path / "source", "data")
    first = totals(bystander.stage("copy", "n0:data", "1:deep/er", "--json"))
    assert tree_on(destination, "deep/er", tmp_path) == expected
    assert first["files"] + first["directories"] == len(expected)
    assert totals(destination.stage("copy", "n0:data", "deep/er", "--json"))["bytes"] == 0
    assert files_on(bystander) == {}


def test_copy_and_broadcast_keep_holes_and_heed_patterns(group, tmp_path):
    one, other = group(2, "--no-fuse")
    (tmp_path / "source").mkdir()
    (tmp_path / "source/left-out").touch()
    with (tmp_path / "source/sparse").open("wb") as file:
        for offset in (0, 300 * MIB + 5, 700 * MIB):
            file.seek(offset)
            file.write(os.urandom(MIB + 3))
        file.truncate(1024 * MIB)
    pieces = 'for at in 0 300 700; do dd if="$1" bs=1M skip=$at count=2 status=none; done | cksum'
    expected = support.execute("sh", "-c", pieces, "-", tmp_path / "source/sparse").stdout
    one.stage("in", tmp_path / "source", "all")
    one.stage("in", tmp_path / "source", "spread", "--broadcast", "--verify", "--exclude", "left-*")
    one.stage("copy", "all", "n1:direct", "--exclude", "left-*")
    one.stage("copy", "all", "n1:verified", "--verify", "--include", "sparse")
    for name in ("spread", "direct", "verified"):
        assert files_on(other, name) == {"sparse": 1024 * MIB}
        assert other.shell(pieces, f"{name}/sparse").stdout == expected


def test_copy_in_the_background_shows_no_file_before_it_is_whole_and_can_be_cancelled(group):
    one, other = group(2, "--no-fuse")
    one.shell("head -c 8M /dev/urandom >big")
    transfer = one.stage("copy", "big", "n1:big", "--async", "--bandwidth", "200K").stdout.strip()
    wait_for_progress(one, transfer)
    (shown,) = totals(transfers(one, "status", transfer))
    assert (shown["state"], shown["direction"], shown["destination"]) == ("running", "copy", "n1:big")
    assert "big" not in files_on(other)
    transfers(one, "cancel", transfer)
    assert files_on(other) == {}
    assert "cancelled" in transfers(one, "wait", transfer, status=74).stderr

    transfers(one, "wait", one.stage("copy", ".", "n1:.", "--async").stdout.strip())
    assert other.shell("cksum big").stdout == one.shell("cksum big").stdout


def test_file_that_changes_during_its_copy_is_copied_again(group):
    one, other = group(2, "--no-fuse")
    one.shell("head -c 2M /dev/urandom >big")
    transfer = other.stage("copy", "n0:big", "big", "--async", "--bandwidth", "512K").stdout.strip()
    wait_for_progress(other, transfer)
    one.shell("echo changed | dd of=big conv=notrunc status=none; truncate -s 1500K big")
    transfers(other, "wait", transfer)
    assert other.shell("cksum big").stdout == one.shell("cksum big").stdout


def test_copy_that_cannot_be_done_says_why(group, tmp_path):
    one, small, doomed = group(3, "--no-fuse", each=lambda i: ["--size", "16M"] * (i == 1))
    (tmp_path / "secret").write_text("of the host")
    one.shell('head -c 20M /dev/urandom >big; mkdir d; ln -s "$1" out; ln -s ../.. d/up', tmp_path)
    small.shell('ln -s "$1" out', tmp_path)
    for source, destination, status, words in [
        ("missing", "n1:x", 74, "n0:missing to n1:x: No such file"),
        ("big", "n1:big", 74, "node n1: cannot stage copy n0:big to n1:big: No space left"),
        ("big", "n7:x", 74, "the job has no node n7"),
        ("3:big", "x", 74, "the job has no node 3"),
        ("d", "n0:d/again", 74, "cannot be copied into itself"),
        ("out/secret", "n1:x", 74, "a link leads out of the buffer"),
        ("d/up", "n1:x", 74, "a link leads out of the buffer"),
        ("d", "n1:out/made", 74, "a link leads out of the buffer"),
        ("n1:../x", "x", 2, "is not in the buffer"),
        ("big", f"n1:{tmp_path}/x", 2, "is not in the buffer"),
        ("a:b:c", "x", 2, "needs NODE:PATH"),
    ]:
        assert words in one.stage("copy", source, destination, status=status).stderr
    assert files_on(small) == {}
    assert not (tmp_path / "made").exists()
    doomed.kill()
    assert "n2" in one.stage("copy", "n2:x", "x", status=74).stderr
    assert "cannot stage on node n2" in one.stage("copy", "d", "n2:d", status=74).stderr


def test_buffer_in_no_group_is_a_job_of_one_node(headpond, tmp_path):
    source = make_data(tmp_path / "source", [10, 20])
    with started(headpond, "--no-fuse") as alone:
        alone.stage("in", source, "a", "--broadcast")
        alone.stage("in", source, "b", "--scatter")
        alone.stage("out", "b", tmp_path / "out", "--all-nodes")
        assert files_on(alone, "a") == {"file-0": 10, "file-1": 20}
        assert describe_tree(tmp_path / "out") == describe_tree(source)
        assert "--group" in alone.stage("copy", "a", "1:a", status=74).stderr
        assert "not both" in alone.stage("in", source, "a", "--broadcast", "--scatter", status=2).stderr


def test_broadcast_keeps_all_that_cp_keeps(group, tmp_path):
    nodes = group(4, "--no-fuse", size="128M")
    make_varied_tree(tmp_path / "source")
    expected = describe_tree(tmp_path / "source")
    nodes[2].stage("in", tmp_path / "source", "deep/er", "--broadcast")
    nodes[1].stage("in", tmp_path / "source/a/size-4097", "single", "--broadcast")
    for node in (nodes[0], nodes[2]):
        assert tree_on(node, "deep/er", tmp_path) == expected
        assert tree_on(node, "single", tmp_path) == describe_tree(tmp_path / "source/a/size-4097")


@pytest.mark.parametrize("count", [8, pytest.param(64, marks=pytest.mark.soak)])
def test_broadcast_reads_its_source_once(group, tmp_path, count):
    sizes = [9 * MIB, *[3000] * 100]
    source = make_data(tmp_path / "source", sizes)
    nodes = group(count, "--no-fuse", size="24M")
    before = bytes_read(nodes)
    nodes[1].stage("in", source, "in", "--broadcast")
    read = sum(bytes_read(nodes)) - sum(before)
    assert sum(sizes) <= read < 1.25 * sum(sizes)
    expected = support.execute("bash", "-c", "cksum *", cwd=source).stdout
    assert [node.shell("cd in && cksum *").stdout for node in nodes] == [expected] * count


def test_broadcast_names_dead_and_full_nodes_and_serves_those_below_them(group, tmp_path):
    # The sender, n0, is full too. It sends to n1 and n4, and each of them to the next two.
    nodes = group(7, "--no-fuse", each=lambda i: ["--size", "16M"] * (i in (0, 4)))
    source = make_data(tmp_path / "source", [20 * MIB, 100])
    nodes[1].kill()
    said = nodes[0].stage("in", source, "in", "--broadcast", status=74).stderr
    assert set(re.findall(r"node (n\d)", said)) == {"n0", "n1", "n4"}
    assert re.search(r"node n4: cannot stage in \S+/file-0 to in/file-0: No space left", said)
    assert files_on(nodes[4]) == {"in/file-1": 100}
    expected = support.execute("bash", "-c", "cksum *", cwd=source).stdout
    assert [nodes[i].shell("cd in && cksum *").stdout for i in (2, 3, 5, 6)] == [expected] * 4


def test_broadcast_outlasts_a_node_that_dies_on_the_way_and_can_be_cancelled(group, tmp_path):
    nodes = group(5, "--no-fuse")
    source = make_data(tmp_path / "source", [4 * MIB])
    slowly = ["--broadcast", "--async", "--bandwidth"]
    transfer = nodes[0].stage("in", source, "never", *slowly, "200K").stdout.strip()
    wait_for_progress(nodes[0], transfer)
    transfers(nodes[0], "cancel", transfer)
    assert [files_on(node) for node in nodes] == [{}] * 5

    transfer = nodes[0].stage("in", source, "in", *slowly, "1M").stdout.strip()
    wait_for_progress(nodes[0], transfer)
    nodes[1].kill()
    assert "node n1" in transfers(nodes[0], "wait", transfer, status=74).stderr
    assert tree_on(nodes[2], "in", tmp_path) == describe_tree(source)


@pytest.mark.soak
def test_broadcast_names_a_silent_node_and_no_other(group, tmp_path):
    nodes = group(7, "--no-fuse")
    source = make_data(tmp_path / "source", [30 * MIB])
    silent = nodes[2].status()["pid"]
    os.kill(silent, signal.SIGSTOP)
    try:
        said = nodes[0].stage("in", source, "in", "--broadcast", status=74).stderr
    finally:
        os.kill(silent, signal.SIGCONT)
    assert set(re.findall(r"node (n\d)", said)) == {"n2"}
    assert tree_on(nodes[3], "in", tmp_path) == describe_tree(source)


def test_stage_in_at_the_start_reads_a_common_source_once_and_the_others_on_each_node(group, tmp_path):
    common = make_data(tmp_path / "common", [8 * MIB])
    own = [make_data(tmp_path / f"own-{i}", [100 + i]) for i in range(3)]
    nodes = group(3, "--no-fuse", each=lambda i: ["--stage-in", f"{own[i]}:own", "--stage-in", common])
    reads = bytes_read(nodes)  # libfabric reads megabytes of /proc as it starts.
    assert sorted(read - min(reads) > 7 * MIB for read in reads) == [False, False, True]
    for node, its_own in zip(nodes, own, strict=True):
        assert tree_on(node, "common", tmp_path) == describe_tree(common)
        assert tree_on(node, "own", tmp_path) == describe_tree(its_own)


def test_stage_in_at_the_start_takes_each_nodes_own_files_from_one_path(group, tmp_path):
    if support.execute("unshare", "--mount", "true", status=None).returncode != 0:
        pytest.skip("a mount namespace cannot be made here")
    (tmp_path / "input/local").mkdir(parents=True)
    script = """
        set -e; mount -t tmpfs tmpfs "$1"; echo "$2" >"$1/who"; touch -d @1 "$1/who" "$1"
        shift 2; exec "$@"
    """
    nodes = group(
        2,
        *["--no-fuse", "--stage-in", tmp_path / "input", "--stage-in", tmp_path / "input/local"],
        prefix=lambda i: ["unshare", "--mount", "sh", "-c", script, "-", tmp_path / "input/local", i],
    )
    assert [node.shell("cat input/local/who local/who").stdout for node in nodes] == ["0\n0\n", "1\n1\n"]


def test_scatter_deals_evenly_by_bytes_and_a_drain_brings_all_together_again(group, tmp_path):
    nodes = group(3, "--no-fuse")
    source = make_data(tmp_path / "source", [3 * MIB, *[MIB] * 4, *[64 << 10] * 32])
    (source / "a/empty").mkdir(parents=True)
    (source / "a/small").write_text("x")
    (source / "a/link").symlink_to("small")
    os.link(source / "file-1", source / "a/again")
    assert totals(nodes[1].stage("in", source, "part", "--scatter", "--json"))["bytes"] == 9 * MIB + 1
    shares = [files_on(node, "part") for node in nodes]
    assert sum(map(len, shares)) == len(set().union(*shares)) == 39
    assert all(("file-1" in share) == ("a/again" in share) for share in shares)
    loads = [sum(size for name, size in share.items() if name != "a/again") for share in shares]
    assert max(loads) - min(loads) <= 1

    nodes[2].stage("out", "part", tmp_path / "whole", "--all-nodes")
    support.execute("diff", "--recursive", "--no-dereference", source, tmp_path / "whole")


def test_drain_of_all_nodes_needs_the_source_on_one_and_names_those_that_fail(group, tmp_path):
    nodes = group(3, "--no-fuse")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: node.shell('mkdir a b; echo "$1" | tee "a/$1" >b/same', node.name), nodes))
    nodes[1].shell("echo result >only")
    nodes[0].stage("out", "only", tmp_path / "only", "--all-nodes")
    assert (tmp_path / "only").read_text() == "result\n"
    assert "no node has it" in nodes[0].stage("out", "none", tmp_path / "x", "--all-nodes", status=74).stderr
    said = nodes[0].stage("out", "b", tmp_path / "b", "--all-nodes", status=74).stderr
    assert said.count("another node of this job has put different data there") == 2

    nodes[1].kill()
    assert "node n1" in nodes[2].stage("out", "a", tmp_path / "a", "--all-nodes", status=74).stderr
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["n0", "n2"]


def test_node_whose_part_of_a_background_drain_fails_is_kept(group, headpond, tmp_path):
    nodes = group(2, "--no-fuse")
    for node in nodes:
        node.shell('mkdir r; echo data >"r/$1"', node.name)
    (tmp_path / "out/n1").mkdir(parents=True)
    nodes[0].stage("out", "r", tmp_path / "out", "--all-nodes", "--async")
    assert "node n1" in headpond("stop", "n0", status=74).stderr
    assert "is kept" in headpond("stop", "n1", status=74).stderr
    (tmp_path / "out/n1").rmdir()
    headpond("stop", "n1")
    assert (tmp_path / "out/n1").read_text() == "data\n"


def test_transfer_waits_for_a_node_of_a_host_file_that_is_yet_to_start(headpond, transport, tmp_path):
    (tmp_path / "hosts").write_text("a address=127.0.0.1\nb address=127.0.0.1\n")
    options = ["--no-fuse", "--group", tmp_path / "hosts", "--secret-file", write_secret(tmp_path / "secret")]
    if transport == "margo:na+sm":
        pytest.skip("shared memory has no ports for a host file to name")
    with started(headpond, *options, "--node", "a", name="a") as early:
        transfer = early.stage("in", tmp_path / "hosts", "file", "--broadcast", "--async").stdout.strip()
        with started(headpond, *options, "--node", "b", name="b") as late:
            transfers(early, "wait", transfer)
            assert list(files_on(late)) == ["file"]


def test_copied_file_is_replicated_and_a_lost_node_is_not_drained(group, headpond, tmp_path):
    one, lost = group(2, "--no-fuse", "--replicas", "1")
    one.shell("head -c 3000001 /dev/urandom >big")
    one.stage("copy", "big", "n1:copy")
    lost.shell("sync copy")
    [stand_in] = declare(one, "n1")
    served = Node(headpond, stand_in["buffer"])
    assert served.shell("cksum <copy").stdout == one.shell("cksum <big").stdout
    assert support.wait_until(lambda: lost.shell("touch x; sync x", status=None).returncode != 0)
    said = one.stage("out", "copy", tmp_path / "stale", "--all-nodes", status=74).stderr
    assert re.search("node n1: .*has been declared lost", said)
    assert not (tmp_path / "stale").exists()


def test_slurm_job_of_three_nodes_reads_its_input_once(cluster):
    (cluster.work / "input").write_bytes(os.urandom(16 * MIB))
    show = r"""pid=$(headpond status --json | grep -Po "\"pid\": *\K\d+"); grep rchar /proc/$pid/io"""
    script = f"srun sh -c 'cmp input $HEADPOND_DIR/input && {{ {show}; }}'"
    output = cluster.submit(script, "--nodes=3", "--bb-stage-in=input").succeed()
    read = [int(count) > 16 * MIB for count in re.findall(r"rchar: (\d+)", output)]
    assert sorted(read) == [False, False, True], output
