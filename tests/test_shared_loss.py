"""The shared tree when daemons are killed, and when nodes are lost or cut off."""

import os

import pytest

import support
from buffers import listed
from chains import settle, wait_for
from groups import TRANSPORTS, Groups, need_transport
from losses import declare, destroy, failover, zookeeper_server
from sharing import SharedGroups

DATA = os.urandom(300_000)
SAVE = "fd = os.open(name, os.O_WRONLY | os.O_CREAT); os.pwrite(fd, data, at); os.fsync(fd); os.close(fd)"


@pytest.fixture(params=[name for name in TRANSPORTS if name != "margo:na+sm"])
def on_each_transport(request, headpond, tmp_path):
    need_transport(request.param)
    groups = SharedGroups(Groups(headpond, tmp_path / "rendezvous", request.param))
    yield groups
    groups.stop()


def save(worker, name, data=DATA, at=0):
    worker(SAVE, name=name, data=data, at=at)


def seat(node):
    assert support.wait_until(lambda: node.status()["shared"]["seat"], 60)
    return node.status()["shared"]["seat"]


def replicated(shared, count=3, *options):
    nodes = shared(count, "--no-fuse", "--replicas", 1, *options)
    for node in nodes:
        wait_for(node, lambda now: now["state"] == "whole")
    return nodes


def test_killed_daemons_keep_their_seats_and_leases(on_each_transport):
    nodes = on_each_transport(3, "--no-fuse")
    a, b, c = (node.worker() for node in nodes)
    b("os.mkdir('b')")
    for turn, node in enumerate(nodes):
        save(b, f"b/{turn}")
        assert a("os.listdir('b'), read(name)", name=f"b/{turn}")[1] == DATA
        node.kill_daemon()
        c("os.rename(old, new)", old=f"b/{turn}", new=f"moved{turn}")
        assert a("os.listdir('b')") == b("os.listdir('b')") == []
        assert c("read(name)", name=f"moved{turn}") == DATA
    assert [seat(node) for node in nodes] == [1, 2, 3]


def test_the_roots_home_passes_to_its_replica(on_each_transport, headpond):
    n0, n1, n2 = replicated(on_each_transport)
    a, b, c = n0.worker(), n1.worker(), n2.worker()
    b("os.mkdir('theirs'); write('theirs/both', b'')")
    a("os.makedirs('made/here'); os.symlink('here', 'made/link'); os.chmod('theirs', 0o750)")
    save(a, "made/here/synced")
    save(a, "theirs/both", b"first ")
    save(b, "theirs/both", b"second", at=6)
    save(a, "theirs/leased")
    a.kill()
    destroy(headpond, "n0")
    c.send("sorted(os.listdir('.'))")  # It waits through the takeover.
    [stand_in] = declare(n1, "n0")
    assert c.receive() == ["made", "theirs"]

    assert c("read('made/link/synced'), read('theirs/leased')") == (DATA, DATA)
    assert c("read('theirs/both'), os.stat('theirs').st_mode & 0o777") == (b"first second", 0o750)
    b("os.rename('made/here/synced', 'top'); os.rmdir('made/here'); os.mkdir('made/new')")
    served = on_each_transport.attach(stand_in["buffer"])
    assert seat(served) == 1
    assert served.run("ls . made").stdout.split() == [".:", "made", "theirs", "top", "made:", "link", "new"]


def test_the_last_of_two_nodes_goes_on_with_no_replica(shared, headpond):
    n0, n1 = replicated(shared, 2)
    save(n0.worker(), "file")
    destroy(headpond, "n0")
    declare(n1, "n0")
    assert n1.worker()("os.mkdir('d'); os.rename('file', 'd/file'); read('d/file')") == DATA


def test_a_recovered_node_has_a_new_seat_and_its_stand_in_stays(shared, headpond, tmp_path):
    options = ["--stage-out", f"own:{tmp_path}/own"]
    n0, n1, n2 = shared(3, "--no-fuse", "--replicas", 1, each=lambda i: options if i == 1 else [])
    n1.shell("echo before > own; sync own")
    save(n1.worker(), "file")
    destroy(headpond, "n1")
    new = shared.start("n1", "--no-fuse", "--replicas", 1)
    headpond("recover", "--buffer", "n1")
    assert seat(new) == 5 and new.shell("cat own; echo after > own").stdout == "before\n"
    assert new.worker()("write('later', b'x'); read('file')") == DATA
    assert n0.worker()("read('later'), read('file')") == (b"x", DATA)
    assert len(failover(n2)["stand_ins"]) == 1
    for name in ("n1", "n0", "n2"):
        headpond("stop", name)
    assert support.wait_until(lambda: not listed(headpond), 60)
    assert (tmp_path / "own").read_text() == "after\n"


def test_without_replicas_a_lost_nodes_data_gives_eio_and_the_rest_stays(on_each_transport, headpond):
    n0, n1, n2 = on_each_transport(3, "--no-fuse", "--sync-timeout", 20)
    a, b, c = n0.worker(), n1.worker(), n2.worker()
    a("os.mkdir('d')")
    save(a, "d/mixed")
    save(b, "d/mixed", at=len(DATA))
    b("os.makedirs('d/lost/deep')")
    save(b, "d/lost/deep/file")
    save(b, "d/file")
    save(c, "d/kept")
    b.kill()
    destroy(headpond, "n1")
    assert declare(n0, "n1") == declare(n2, "n1") == []
    assert failover(n2)["lost"] == ["n1"]

    for worker in (a, c):
        worker("fd = os.open('d/mixed', os.O_RDONLY)")
        assert worker("os.pread(fd, size, 0)", size=len(DATA)) == DATA
        assert worker.error("os.pread(fd, 100, at)", at=len(DATA)) == "EIO"
        assert worker.error("read('d/file')") == worker.error("read('d/lost/deep/file')") == "EIO"
        assert worker("read('d/kept')") == DATA
    save(c, "d/new")
    assert a("read('d/new')") == DATA
    n2.run("rm -rf d")
    assert a("os.listdir('.')") == []


def test_a_silent_node_gives_eio_and_a_buffer_in_its_place_is_not_taken_for_it(shared, headpond):
    n0, n1, _ = shared(3, "--no-fuse", "--sync-timeout", 6)
    assert (seat(n0), seat(n1)) == (1, 2)
    a = n0.worker()
    n1.run("echo old > old")
    destroy(headpond, "n1")
    assert a.error("read('old')") == "EIO"
    for later_seat in (5, 8):
        new = shared.start("n1", "--no-fuse")
        assert seat(new) == later_seat
        new.run(f"echo new > {later_seat}")
        assert a("read(name)", name=str(later_seat)) == b"new\n"
        assert a.error("read('old')") == "EIO"
        headpond("stop", "--discard", "n1")


def test_a_buffer_that_was_given_up_counts_as_lost(shared, headpond):
    nodes = shared(5, "--no-fuse", "--sync-timeout", 600, size="16M")
    nodes[1].run("echo gone > file")
    headpond("stop", "--discard", "n1")
    assert nodes[4].worker().error("read('file')") == "EIO"


def test_lost_refuses_what_it_cannot_mean(shared, headpond):
    shared(2, "--no-fuse")
    assert "is this node" in headpond("lost", "--buffer", "n0", "n0", status=2).stderr
    assert "no node named n9" in headpond("lost", "--buffer", "n0", "n9", status=2).stderr
    assert "has no replicas" in headpond("recover", "--buffer", "n0", "n1", status=1).stderr


def test_a_node_that_is_lost_with_its_replica_is_given_up(shared, headpond):
    n0, n1, n2, _ = replicated(shared, 4, "--sync-timeout", 600)
    save(n1.worker(), "hopeless")
    save(n2.worker(), "saved")
    destroy(headpond, "n1")
    destroy(headpond, "n2")
    declare(n0, "n1", "n2", status=1)
    reader = n0.worker()
    assert reader.error("read('hopeless')") == "EIO" and reader("read('saved')") == DATA


@pytest.mark.parametrize("replicas", [0, 1])
def test_a_node_that_was_cut_off_and_declared_lost_is_fenced(shared, replicas):
    n0, n1, n2 = shared.on_network(3, "--no-fuse", "--replicas", replicas, "--sync-timeout", 20)
    a, b = n0.worker(), n1.worker()
    save(a, "file", b"old")
    assert b("os.mkdir('own'); read('file')") == b"old"
    a("write('lock', b'')")
    b("fd = os.open('lock', os.O_RDWR); fcntl.flock(fd, fcntl.LOCK_EX); fcntl.flock(fd, fcntl.LOCK_UN)")
    if replicas:
        settle(n1)
    shared.network.cut.add(1)
    a.send(SAVE, name="file", data=b"new", at=0)
    assert not a.has_answered(0.5)  # For as long as n1 may be reading under its lease.
    declare(n2, "n1")
    a.receive()
    shared.network.heal()

    def is_refused():
        return b.error("read('file')") == b.error("os.mkdir('late')") == "EIO"

    assert support.wait_until(lambda: b.error("read('file')"), 60) and is_refused()
    assert support.wait_until(lambda: b.error("fcntl.flock(fd, fcntl.LOCK_EX)") == "EIO")
    n1.kill_daemon()
    assert support.wait_until(is_refused, 60)
    assert n2.worker()("read('file'), os.path.lexists('late')") == (b"new", False)


def test_zookeeper_declares_a_loss_without_replicas(shared, headpond, tmp_path_factory):
    with zookeeper_server(tmp_path_factory.mktemp("zookeeper")) as address:
        options = ["--zookeeper", address, "--zookeeper-timeout", 5, "--sync-timeout", 600]
        nodes = shared(3, "--no-fuse", *options)
        for node in nodes:
            assert support.wait_until(lambda node=node: failover(node)["detection"] == "zookeeper", 60)
        nodes[1].run("echo gone > file")
        destroy(headpond, "n1")
        assert nodes[2].worker().error("read('file')") == "EIO"
        assert support.wait_until(lambda: failover(nodes[0])["lost"] == ["n1"])
        shared.stop()


def test_a_witness_that_never_met_the_old_buffer_does_not_give_its_seat_away(shared, headpond):
    nodes = shared(8, "--no-fuse", size="16M")
    assert [seat(node) for node in nodes] == list(range(1, 9))
    for name in ("n1", "n2", "n4"):  # n2, n4 and n7 are the witnesses of n1.
        destroy(headpond, name)
    declare(nodes[0], "n2", "n4")
    assert seat(shared.start("n1", "--no-fuse", size="16M")) == 10


def test_discarding_a_buffer_that_was_taken_over_leaves_its_stand_in(shared, headpond):
    n0, n1, n2 = shared.on_network(3, "--no-fuse", "--replicas", 1)
    save(n1.worker(), "file")
    shared.network.cut.add(1)
    declare(n0, "n1")
    shared.network.heal()
    headpond("stop", "--discard", "n1")
    assert n0.worker()("read('file')") == n2.worker()("read('file')") == DATA
