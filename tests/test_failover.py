"""A lost node's files are served from a replica, recovered, and staged out."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import support
from buffers import listed, running, started
from chains import chain, members, settle, silenced, tree, wait_for
from groups import Node
from losses import declare, destroy, failover, zookeeper_server
from slurm_jobs import files_in

FILL = """
mkdir -p out/deep; echo "$1" > out/deep/$1; ln -s deep/$1 out/$1.link
head -c 3000000 /dev/urandom > big; ln big 'other name'; sync .
"""


@pytest.fixture(scope="module")
def zookeeper(tmp_path_factory):
    with zookeeper_server(tmp_path_factory.mktemp("zookeeper")) as address:
        yield address


@pytest.fixture
def job(group, tmp_path):
    """Starts nodes that each have files, and stage `out` out to results/."""

    def start(count, *options, replicas=2):
        group.common = ["--replicas", replicas, "--job", "test", *options]
        nodes = group(count, *group.common, "--stage-out", f"out:{tmp_path}/results")
        for node in nodes:
            node.shell(FILL, node.name)
            settle(node)
        return nodes

    return start


def delivered(tmp_path):
    return files_in(tmp_path / "results/deep")


def test_lost_nodes_files_are_served_and_chains_are_mended(job, headpond, fuse_options, tmp_path):
    n0, n1, n2, n3 = job(4, *fuse_options)
    before = tree(n1)
    destroy(headpond, "n1")
    [stand_in] = declare(n0, "n1")
    assert declare(n3, "n1") == [stand_in]
    assert stand_in["buffer"] in [buffer["name"] for buffer in listed(headpond)]
    served = Node(headpond, stand_in["buffer"])
    assert (str(served.path), tree(served)) == (stand_in["mount"], before)

    served.shell("echo later > out/deep/later; sync .")
    for node in (n0, n2, n3, served):
        wait_for(node, lambda now: now["state"] == "whole" and len(now["members"]) == 2)
        assert "n1" not in members(node)
        assert failover(node)["lost"] == ["n1"]
    assert stand_in["host"] not in members(served)
    n0.headpond("stage", "copy", "--buffer", "n0", f"{stand_in['node']}:out/deep/later", "fetched")
    assert n0.shell("cat fetched").stdout == "later\n"

    assert "n1 was lost, and was staged out" in headpond("stop", stand_in["host"]).stderr
    assert delivered(tmp_path).keys() == {"n1", "later", stand_in["host"]}


def test_stand_in_survives_the_loss_of_its_own_node(job, headpond):
    nodes = {node.name: node for node in job(3, "--no-fuse")}
    destroy(headpond, "n0")
    [first] = declare(nodes["n1"], "n0")
    served = Node(headpond, first["buffer"])
    served.shell("echo later > later; sync .")
    before = tree(served)
    destroy(headpond, first["buffer"])
    destroy(headpond, first["host"])
    [last] = nodes.keys() - {"n0", first["host"]}
    stand_ins = {one["origin"]: one for one in declare(nodes[last], first["host"])}
    assert {origin: one["epoch"] for origin, one in stand_ins.items()} == {"n0": 2, first["host"]: 1}
    assert tree(Node(headpond, stand_ins["n0"]["buffer"])) == before


def test_most_advanced_replica_takes_over(job, headpond):
    n0, *others = job(3, "--no-fuse")
    head, tail = (next(node for node in others if node.name == name) for name in members(n0))
    cuts = lambda node: {one["origin"]: one["cut"] for one in chain(node)["held"]}["n0"]  # noqa: E731
    n0.shell("echo newest > draft; sync .")
    settle(n0)
    with silenced(tail):
        old = cuts(head)
        n0.shell("mv draft newest")  # One step, so the next batch has all of it.
        assert support.wait_until(lambda: cuts(head) > old)
        destroy(headpond, "n0")
    [stand_in] = declare(tail, "n0")
    assert Node(headpond, stand_in["buffer"]).shell("cat newest").stdout == "newest\n"


@pytest.mark.parametrize("spare", ["n1", "spare"])
def test_recovery_restores_the_files_and_their_stage_out(job, group, headpond, tmp_path, spare):
    n0, n1, _ = job(3, "--no-fuse")
    n1.stage("out", "out", tmp_path / "results")
    n1.shell("echo newer > out/deep/n1; sync .")
    before = tree(n1)
    destroy(headpond, "n1")
    new = group.start(spare, *group.common)
    if spare != "n1":
        assert "headpond lost n1" in headpond("recover", "--buffer", spare, "n1", status=1).stderr
        declare(n0, "n1")
    assert "files of its own" in headpond("recover", "--buffer", "n0", "n1", status=1).stderr
    headpond("recover", "--buffer", spare, "n1")

    assert tree(new) == before
    assert sorted(buffer["name"] for buffer in listed(headpond)) == sorted(["n0", "n2", spare])
    if spare == "n1":
        wait_for(n0, lambda now: now["state"] == "whole" and len(now["members"]) == 2)
        headpond("stop", spare)
    else:
        destroy(headpond, spare)
        [stand_in] = declare(n0, spare)
        headpond("stop", stand_in["buffer"])
    assert delivered(tmp_path) == {"n1": "newer\n"}


def test_old_primary_is_fenced_and_stages_nothing_out(job, headpond, tmp_path):
    n0, n1, _ = job(3, "--no-fuse")
    with silenced(n1):
        [stand_in] = declare(n0, "n1")
    Node(headpond, stand_in["buffer"]).shell("echo current > out/deep/n1")
    headpond("stop", stand_in["buffer"])
    assert "Input/output error" in n1.shell("echo stale > out/deep/n1; sync out/deep/n1", status=1).stderr
    assert "is fenced" in n1.stage("out", "out", tmp_path / "results", status=74).stderr
    assert "is fenced" in headpond("stop", "n1", status=74).stderr
    assert (n1.status()["state"], chain(n1)["state"]) == ("kept", "fenced")
    assert delivered(tmp_path) == {"n1": "current\n"}


def test_old_primary_that_never_hears_of_its_loss_replaces_nothing(job, headpond, tmp_path):
    n0, n1 = job(2, "--no-fuse", replicas=1)
    with silenced(n1):
        [stand_in] = declare(n0, "n1")
        Node(headpond, stand_in["buffer"]).shell("echo current > out/deep/n1")
        headpond("stop", stand_in["buffer"])
        destroy(headpond, "n0")
    n1.shell("echo stale > out/deep/n1")
    headpond("stop", "n1", status=74)
    assert delivered(tmp_path) == {"n1": "current\n"}


def test_watch_of_a_lost_node_goes_on(job, headpond, tmp_path):
    n0, n1 = job(2, "--no-fuse", replicas=1)
    n1.stage("out", "ckpt", tmp_path / "watched", "--watch")
    n1.shell("mkdir ckpt; echo one > ckpt/1; sync .")
    destroy(headpond, "n1")
    [stand_in] = declare(n0, "n1")
    Node(headpond, stand_in["buffer"]).shell("echo two > ckpt/2")
    assert support.wait_until(lambda: (tmp_path / "watched/2").exists())


def test_last_replica_of_a_silent_node_is_not_dropped(job, headpond, tmp_path):
    n0, _ = job(2, "--no-fuse", replicas=1)
    destroy(headpond, "n1")
    assert "headpond lost --buffer n0 n1 && headpond stop n0" in headpond("stop", "n0", status=74).stderr
    declare(n0, "n1")
    headpond("stop", "n0")
    assert delivered(tmp_path) == {"n0": "n0\n", "n1": "n1\n"}


def test_stale_replica_does_not_replace_newer_output(job, headpond, tmp_path):
    n0, n1 = job(2, "--no-fuse", "--sync-timeout", 4, replicas=1)
    n0.kill()
    n1.shell("echo newer > out/deep/n1")
    n1.stage("out", "out", tmp_path / "results")
    destroy(headpond, "n1")
    declare(n0, "n1")
    assert "different data" in headpond("stop", "n0", status=74).stderr
    headpond("stop", "n0.n1", "--discard")
    assert delivered(tmp_path)["n1"] == "newer\n"


def test_holder_that_cannot_take_over_is_passed_over(job, group, headpond):
    n0, n1, _ = job(3, "--no-fuse")
    first, second = members(n0)
    group.names.add(f"{first}.n0")
    headpond("start", f"{first}.n0", "--size", "16M", "--no-fuse")
    destroy(headpond, "n0")
    assert [stand_in["host"] for stand_in in declare(n1, "n0")] == [second]


def test_replica_whose_stand_in_cannot_start_is_kept(job, headpond, runtime_dir):
    _, n1 = job(2, "--no-fuse", replicas=1)
    before = tree(n1)
    destroy(headpond, "n1")
    (runtime_dir / "n0.n1").mkdir(mode=0o700)
    (runtime_dir / "n0.n1/pool").touch()
    headpond("lost", "--buffer", "n0", "n1", status=1)
    pool = re.search(r"--pool (\S+)", headpond("stop", "n0", status=74).stderr)[1]
    with started(headpond, "--pool", pool, "--no-fuse") as rescue:
        assert tree(rescue) == before


def test_recovery_takes_what_the_stand_in_was_given_meanwhile(job, group, headpond):
    n0, _, n2 = job(3, "--no-fuse", replicas=1)
    destroy(headpond, "n1")
    [stand_in] = declare(n0, "n1")
    spare = group.start("spare", *group.common)
    settle(spare)
    [holder] = (node for node in (n0, n2) if node.name in members(spare))
    with ThreadPoolExecutor() as pool:
        with silenced(holder):
            recovery = pool.submit(headpond, "recover", "--buffer", "spare", "n1")
            assert support.wait_until(lambda: spare.status()["operations"]["creates"] > 0, 30)
            Node(headpond, stand_in["buffer"]).shell("echo late > late")
        recovery.result()
    assert spare.shell("cat late").stdout == "late\n"


def test_zookeeper_finds_the_loss_of_a_node_that_only_holds_replicas(zookeeper, group, headpond):
    options = ["--no-fuse", "--replicas", 1, "--zookeeper", zookeeper, "--zookeeper-timeout", 5]
    group.count = 3
    n0 = group.start("n0", *options)
    group.start("n2", *options)
    script = 'echo "${HEADPOND_STATE%/*}"; read -r end'
    options += ["--size", "64M", *group.options("n1")]
    with running(headpond.path, "run", *options, "--", "sh", "-c", script) as run:
        n0.shell("echo one > file; sync .")
        assert list(members(n0)) == ["n1"]
        waiting = Node(headpond, run.first_line.rpartition("/")[2])
        run.stdin.write("\n")
        run.stdin.flush()
        wait_for(waiting, lambda now: now["state"] == "finished")
        destroy(headpond, waiting.name)
    n0.shell("echo two > file; sync .")
    assert (failover(n0)["lost"], list(members(n0))) == (["n1"], ["n2"])


def test_mistakes_are_refused(job, headpond):
    job(2, "--no-fuse", replicas=1)
    assert "no node named n7" in headpond("lost", "--buffer", "n0", "n7", status=2).stderr
    assert "n0 is this node" in headpond("lost", "--buffer", "n0", "n0", status=2).stderr
    assert "not a list of servers" in headpond("run", "--zookeeper", "zk", "--", "true", status=2).stderr
    alone = headpond("run", "--size", "16M", "--no-fuse", "--", headpond.path, "recover", status=1)
    assert "has no replicas" in alone.stderr


def test_zookeeper_finds_a_lost_node_but_not_a_restarted_daemon(zookeeper, job, headpond):
    n0, n1, n2 = job(3, "--no-fuse", "--zookeeper", zookeeper, "--zookeeper-timeout", 7)
    assert failover(n0)["detection"] == "zookeeper"
    n2.kill_daemon()  # Its session would expire no later than that of n1.
    before = tree(n1)
    with silenced(n1):
        assert support.wait_until(lambda: failover(n0)["stand_ins"], 30)
    [stand_in] = failover(n0)["stand_ins"]
    assert (stand_in["origin"], stand_in["epoch"], failover(n0)["lost"]) == ("n1", 1, ["n1"])
    assert tree(Node(headpond, stand_in["buffer"])) == before
    wait_for(n1, lambda now: now["state"] == "fenced")
    n2.shell("echo more > more; sync .")


def test_run_waits_for_other_nodes_and_stages_a_lost_one_out(zookeeper, group, headpond, tmp_path):
    group.count = 2
    options = ["--size", "64M", "--no-fuse", "--replicas", 1, "--stage-out", f"out:{tmp_path}/results"]
    options += ["--zookeeper", zookeeper, "--zookeeper-timeout", 5]
    script = f'cd "$HEADPOND_DIR"; {FILL} echo "${{HEADPOND_STATE%/*}}"; cd /; read -r end'
    with contextlib.ExitStack() as stack:

        def start(node, script):
            command = [headpond.path, "run", *group.options(node), *options, "--", "bash", "-c", script]
            return stack.enter_context(running(*command, "-", node))

        survivor = start("n0", f"echo up; read -r go; {script}")
        victim = start("n1", script)
        survivor.stdin.write("\n\n")
        survivor.stdin.flush()
        assert support.wait_until(lambda: (tmp_path / "results/deep/n0").exists())
        assert "stopping" in [buffer["state"] for buffer in listed(headpond)]
        destroy(headpond, victim.first_line.rpartition("/")[2])
        assert survivor.wait(60) == 0
        assert "n1 was lost, and was staged out" in survivor.stderr.read()
    assert delivered(tmp_path) == {"n0": "n0\n", "n1": "n1\n"}
