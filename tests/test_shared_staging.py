"""Staging in and out of the shared tree: each node moves its share, and a job's routes are done once."""

import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import support
from buffers import describe_tree, listed, small_disk
from chains import silenced
from losses import destroy
from sharing import ROOT_NAME

MIB = 1 << 20
TREE = "$HEADPOND_SHARED"
STRIDE = """
    fd = os.open("f", os.O_WRONLY | os.O_CREAT)
    for at in range(index * piece, len(data), count * piece):
        os.pwrite(fd, data[at : at + piece], at)
    os.close(fd)
"""


def staged(nodes, direction):
    return [node.status()["staged"][direction]["bytes"] for node in nodes]


def fetched(nodes):
    return sum(node.status()["shared"]["remote_bytes_read"] for node in nodes)


def totals(done):
    return json.loads(done.stdout)


def make_file(path, size):
    path.write_bytes(data := os.urandom(size))
    return data


def write_strided(nodes, size, piece):
    data = os.urandom(size)
    for index, node in enumerate(nodes):
        worker = node.worker()
        worker(STRIDE, data=data, piece=piece, index=index, count=len(nodes))
        worker.close()
    return data


def transfers(node, verb, *ids, **keywords):
    return node.headpond("stage", verb, "--buffer", node.name, "--json", *ids, **keywords)


def begin_slowly(node, direction, source, destination, everybody):
    """Returns the transfer's ID once every node is at work on it."""
    transfer = node.stage(direction, source, destination, "--async", "--bandwidth", "1M").stdout.strip()
    assert support.wait_until(lambda: all(staged(everybody, direction)))
    return transfer


def is_copying(status):
    """Whether the node leads a transfer. One that follows another's counts no bytes."""
    return any(transfer["done_bytes"] for transfer in status["transfers"])


def at_once(*actions):
    with ThreadPoolExecutor(len(actions)) as pool:
        return [future.result() for future in [pool.submit(action) for action in actions]]


def with_own_mount(*mount):
    """A prefix that gives a node's daemon a mount of its own."""
    script = f'mount {" ".join(map(str, mount))} && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, "-"]
    if support.execute(*prefix, "true", status=None).returncode != 0:
        pytest.skip("that cannot be mounted here")
    return prefix


def test_file_larger_than_a_pool_goes_in_and_out_in_even_shares(shared, tmp_path):
    nodes = shared(3, "--no-fuse")
    data = make_file(tmp_path / "source", 75 * MIB - 5)
    assert totals(nodes[1].stage("in", tmp_path / "source", f"{TREE}/d/f", "--json"))["bytes"] == len(data)
    shares = [25 * MIB - 5, 25 * MIB, 25 * MIB]
    assert sorted(staged(nodes, "in")) == shares
    done = totals(nodes[2].stage("out", f"{TREE}/d/f", tmp_path / "out/copy", "--json", "--verify"))
    assert (done["files"], done["bytes"]) == (1, len(data))
    assert staged(nodes, "out") == staged(nodes, "in")
    assert fetched(nodes) == 0
    assert (tmp_path / "out/copy").read_bytes() == data
    assert os.listdir(tmp_path / "out") == ["copy"]
    assert totals(nodes[2].stage("out", f"{TREE}/d/f", tmp_path / "out/copy", "--json"))["skipped"] == 1
    nodes[0].stage("out", f"{TREE}/d/f", tmp_path / "out/copy")  # This one has no record of the copy.
    assert fetched(nodes) == 0


def test_node_with_little_room_gets_less_and_too_little_in_all_leaves_no_name(shared, tmp_path):
    nodes = crowded, roomy = shared(2, "--no-fuse")
    crowded.shell("head -c 44M /dev/zero > own")
    make_file(tmp_path / "source", 48 * MIB)
    crowded.stage("in", tmp_path / "source", f"{TREE}/f")
    assert 0 < staged(nodes, "in")[0] < 20 * MIB
    assert "No space left" in roomy.stage("in", tmp_path / "source", f"{TREE}/g", status=74).stderr
    assert crowded.run("ls -A").stdout == "f\n"


def test_small_files_go_to_other_nodes_once_the_pool_fills(shared, tmp_path):
    nodes = shared(2, "--no-fuse")
    (tmp_path / "source").mkdir()
    for number in range(140):
        make_file(tmp_path / f"source/{number}", MIB // 2)
    nodes[0].stage("in", tmp_path / "source", f"{TREE}/set")
    assert min(staged(nodes, "in")) > 0
    nodes[1].stage("out", f"{TREE}/set", tmp_path / "copy")
    assert describe_tree(tmp_path / "copy") == describe_tree(tmp_path / "source")
    assert staged(nodes, "out") == staged(nodes, "in")


def test_round_trip_by_two_nodes_keeps_links_attributes_times_and_holes(shared, tmp_path):
    nodes = shared(3)
    source = tmp_path / "source"
    (source / "a/b").mkdir(parents=True)
    for size in (0, 1, 4097, MIB + 1, 9 * MIB + 3):
        make_file(source / f"a/{size}", size)
        os.setxattr(source / f"a/{size}", "user.size", b"\0%d" % size)
        os.utime(source / f"a/{size}", ns=(1, 1_234_567_890_123_456_789))
        os.link(source / f"a/{size}", source / f"a/b/again-{size}")
    with (source / "sparse").open("wb") as file:
        for at in (5, 20, 40):
            os.pwrite(file.fileno(), os.urandom(4 * MIB), at * MIB)
        file.truncate(50 * MIB)
    (source / "link").symlink_to("a/1")
    os.mkfifo(source / "fifo")
    os.setxattr(source / "a", "user.on-directory", b"yes")
    (source / "a/b").chmod(0o555)
    nodes[0].stage("in", source, f"{TREE}/in", "--verify")
    assert all(staged(nodes, "in"))
    nodes[2].stage("out", f"{TREE}/in", tmp_path / "copy")
    assert describe_tree(tmp_path / "copy") == describe_tree(source)
    assert (tmp_path / "copy/sparse").stat().st_blocks * 512 < 13 * MIB
    assert totals(nodes[1].stage("in", source, f"{TREE}/in", "--json"))["bytes"] == 0


@pytest.mark.parametrize(("size", "piece"), [(47 * 3 * 1500, 47), (4099 * 3 * 300, 4099)])
def test_holders_write_their_own_small_unaligned_pieces(shared, tmp_path, size, piece):
    nodes = shared(3, "--no-fuse")
    data = write_strided(nodes, size, piece)
    nodes[1].stage("out", f"{TREE}/f", tmp_path / "copy", "--verify")
    assert (tmp_path / "copy").read_bytes() == data
    assert staged(nodes, "out") == [size // 3] * 3
    assert fetched(nodes) == 0


@pytest.mark.soak
def test_holders_write_more_pieces_than_fit_a_message(shared, tmp_path):
    nodes = shared(2, "--no-fuse", size="256M")
    data = write_strided(nodes, 13 * 2 * 90_000, 13)
    nodes[0].stage("out", f"{TREE}/f", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == data
    assert staged(nodes, "out") == [len(data) // 2] * 2


@pytest.mark.parametrize("kind", ["tmpfs", "overlay"])
def test_node_that_sees_other_files_at_the_same_paths_is_left_out(shared, tmp_path, kind):
    disk = tmp_path / "disk"
    for directory in (disk, tmp_path / "upper", tmp_path / "work"):
        directory.mkdir()
    layers = f"lowerdir={disk},upperdir={tmp_path}/upper,workdir={tmp_path}/work"
    prefix = with_own_mount("-t", kind, "-o", layers if kind == "overlay" else "size=32M", kind, disk)
    nodes = seeing, blind = shared(2, "--no-fuse", prefix=lambda i: prefix if i else ())
    data = make_file(disk / "source", 9 * MIB)
    with open(f"/proc/{blind.status()['pid']}/root{disk}/source", "wb") as other:
        other.write(os.urandom(len(data)))
    seeing.stage("in", disk / "source", f"{TREE}/whole")
    assert staged(nodes, "in") == [len(data), 0]
    assert blind.worker()("read('whole')") == data

    data = write_strided(nodes, 2 * MIB, 100_000)
    seeing.stage("out", f"{TREE}/f", disk / "copy")
    assert (disk / "copy").read_bytes() == data
    assert staged(nodes, "out")[0] == len(data)

    # In the second round, the draft has most of the other's bytes already.
    data = write_strided(nodes, 4 * MIB, 2 * MIB)
    worker = blind.worker()
    transfer = seeing.stage("out", f"{TREE}/f", disk / "again", "--async", "--bandwidth", "2M").stdout.strip()
    before = staged(nodes, "out")[0]
    assert support.wait_until(
        lambda: staged(nodes, "out")[0] > before + 2.5 * MIB or (disk / "again").exists()
    )
    worker("write('f', b'changed', at)", at=2 * MIB + 1000)
    was_late = staged(nodes, "out")[0] > before + 3.5 * MIB
    transfers(seeing, "wait", transfer)
    assert was_late or (disk / "again").read_bytes() == worker("read('f')") != data


@pytest.mark.parametrize("is_killed", [False, True])
def test_what_a_program_has_not_published_is_staged_out(shared, tmp_path, is_killed):
    one, other = shared(2, "--no-fuse")
    one.run("echo old > f")
    worker = other.worker()
    worker("os.write(os.open('f', os.O_WRONLY), data)", data=(data := os.urandom(MIB)))
    with silenced(other):  # So that its daemon hears of the death and of the transfer together.
        if is_killed:
            worker.kill()
        transfer = one.stage("out", f"{TREE}/f", tmp_path / "copy", "--async").stdout.strip()
    transfers(one, "wait", transfer)
    assert (tmp_path / "copy").read_bytes() == data


def test_file_that_a_holder_changes_meanwhile_is_copied_again(shared, tmp_path):
    nodes = one, other = shared(2, "--no-fuse")
    data = write_strided(nodes, 4 * MIB, MIB)
    worker = other.worker()
    worker("fd = os.open('f', os.O_WRONLY)")
    transfer = begin_slowly(one, "out", f"{TREE}/f", tmp_path / "out/copy", nodes)
    worker("os.pwrite(fd, b'new', at)", at=MIB)  # Neither synced nor closed.
    if sum(staged(nodes, "out")) >= len(data):
        pytest.skip("the copy was over before the change")
    transfers(one, "wait", transfer)
    assert (tmp_path / "out/copy").read_bytes() == data[:MIB] + b"new" + data[MIB + 3 :]


def test_change_that_moves_neither_size_nor_time_is_seen_from_any_node(shared, tmp_path):
    nodes = shared(3, "--no-fuse")
    data = bytearray(write_strided(nodes, MIB, 100_000))
    workers = [node.worker() for node in nodes]
    for step, (worker, node) in enumerate(itertools.product(workers, nodes)):
        worker("write('f', b'%d' % step, step); os.utime('f', (1, 1))", step=step)
        data[step : step + 1] = b"%d" % step
        node.stage("out", f"{TREE}/f", tmp_path / node.name)
        assert (tmp_path / node.name).read_bytes() == data


def test_stores_to_a_holders_mapping_are_staged_out(shared, tmp_path):
    nodes = one, other = shared(2, "--no-fuse")
    data = write_strided(nodes, 2 * MIB, MIB)
    worker = other.worker()
    worker("import mmap; memory = mmap.mmap(os.open('f', os.O_RDWR), 0)")
    for word in (b"one", b"two"):
        worker("memory[-3:] = word", word=word)
        one.stage("out", f"{TREE}/f", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == data[:-3] + word


def test_cancelling_stops_every_node_and_leaves_no_name(shared, tmp_path):
    nodes = one, other = shared(2, "--no-fuse")
    make_file(tmp_path / "source", 40 * MIB)
    transfer = begin_slowly(one, "in", tmp_path / "source", f"{TREE}/f", nodes)
    assert other.run("ls").stdout == ""
    transfers(one, "cancel", transfer)
    assert other.run("ls -A").stdout == ""
    assert max(staged(nodes, "in")) < 20 * MIB


@pytest.mark.parametrize("victim", [0, 1])
def test_stage_out_outlasts_the_death_of_either_daemon(shared, tmp_path, victim):
    nodes = shared(2, "--no-fuse")
    data = write_strided(nodes, 4 * MIB, 300_001)
    transfer = begin_slowly(nodes[0], "out", f"{TREE}/f", tmp_path / "out/copy", nodes)
    nodes[victim].kill_daemon()
    transfers(nodes[0], "wait", transfer)
    assert (tmp_path / "out/copy").read_bytes() == data
    assert os.listdir(tmp_path / "out") == ["copy"]


def test_silent_or_lost_holder_fails_the_transfer_and_leaves_no_name(shared, headpond, tmp_path):
    nodes = one, other = shared(2, "--no-fuse", "--sync-timeout", "3")
    make_file(tmp_path / "source", 60 * MIB)
    one.stage("in", tmp_path / "source", f"{TREE}/f")
    one.run("echo mine > g")
    other.run("touch theirs")
    writer = one.worker()
    writer("fd = os.open('theirs', os.O_WRONLY); os.write(fd, b'first')")
    transfer = begin_slowly(one, "out", f"{TREE}/f", tmp_path / "out/copy", nodes)
    with silenced(other):
        assert "node n1, which does not answer" in transfers(one, "wait", transfer, status=74).stderr
    assert os.listdir(tmp_path / "out") == []

    writer("os.write(fd, b'never to be published')")
    destroy(headpond, other.name)
    headpond("lost", "--buffer", one.name, other.name, status=None)
    assert "node n1, which has been lost" in one.stage("out", TREE, tmp_path / "out", status=74).stderr
    assert os.listdir(tmp_path / "out") == ["g"]


def test_watch_waits_for_another_nodes_writer_and_refuses_to_remove(shared, tmp_path):
    one, other = shared(2, "--no-fuse")
    one.run("mkdir ckpt; echo closed > ckpt/first")
    worker = other.worker()
    worker("fd = os.open('ckpt/second', os.O_WRONLY | os.O_CREAT); os.write(fd, b'half'); os.fsync(fd)")
    watch = ["out", f"{TREE}/ckpt", tmp_path / "out", "--watch"]
    assert "--keep" in one.stage(*watch, "--keep", "1", status=2).stderr
    transfer = one.stage(*watch).stdout.strip()
    transfers(one, "wait", transfer)
    assert os.listdir(tmp_path / "out") == ["first"]
    worker("os.write(fd, b' and half'); os.close(fd)")
    transfers(one, "wait", transfer)
    assert (tmp_path / "out/second").read_text() == "half and half"


def test_watch_keeps_the_last_copy_of_a_file_that_is_opened_anew_during_a_pass(shared, tmp_path):
    one, other = shared(2, "--no-fuse")
    one.run("mkdir ckpt")
    other.run("echo first > ckpt/last")
    transfer = one.stage("out", f"{TREE}/ckpt", tmp_path / "out", "--watch").stdout.strip()
    transfers(one, "wait", transfer)
    worker = other.worker()
    worker.send(
        """
        sizes, end = set(), time.monotonic() + 3
        while time.monotonic() < end:
            fd = os.open("ckpt/last", os.O_WRONLY | os.O_TRUNC)
            time.sleep(0.001)
            os.write(fd, b"again\\n")
            os.close(fd)
            time.sleep(0.001)
            sizes.add(os.stat(copy).st_size)
        sizes
        """,
        copy=str(tmp_path / "out/last"),
    )
    while not worker.has_answered():
        transfers(one, "wait", transfer, status=None)
    assert worker.receive() == {6}


def test_root_leaves_the_tree_out_and_any_node_may_replace_what_it_delivered(shared, tmp_path):
    one, other = shared(2, "--no-fuse", "--job", "7")
    one.shell(f"echo own > own; ln -s {ROOT_NAME} link; echo first > link/f")
    one.stage("out", ".", tmp_path / "root")
    assert sorted(os.listdir(tmp_path / "root")) == ["link", "own"]
    assert totals(one.stage("out", "link/f", tmp_path / "f", "--all-nodes", "--json"))["files"] == 1
    other.run("echo second > f")
    other.stage("out", f"{TREE}/f", tmp_path / "f")
    assert (tmp_path / "f").read_text() == "second\n"


def test_job_under_mpiexec_stages_once_before_all_programs_and_after_all(headpond, tmp_path):
    if not shutil.which("mpiexec.mpich"):
        pytest.skip("mpiexec.mpich is not installed")
    data = make_file(tmp_path / "source", 12 * MIB)
    (tmp_path / "program").write_text(f"""
        set -e; cd "$HEADPOND_SHARED"; cmp in {tmp_path}/source
        {headpond.path} status --json > {tmp_path}/status-$PMI_RANK
        if [ $PMI_RANK = 2 ]; then  # The others have ended by the time that it writes.
            until [ -e {tmp_path}/ended-0 -a -e {tmp_path}/ended-1 ]; do sleep 0.05; done; sleep 0.5
            test ! -e {tmp_path}/result
        fi
        dd if=in of=out bs=4M count=1 skip=$PMI_RANK seek=$PMI_RANK conv=notrunc status=none
        touch {tmp_path}/ended-$PMI_RANK
    """)
    rank = 'n=$PMI_RANK; export HEADPOND_RUNTIME_DIR=$HEADPOND_RUNTIME_DIR/$n HEADPOND_NODE=n$n; exec "$@"'
    launch = ["mpiexec.mpich", "-launcher", "fork", "-localhost", "127.0.0.1", "-n", 3]
    launch += ["-hosts", "127.0.0.1,127.0.0.2,127.0.0.3"]
    launch += ["sh", "-c", f'{rank} --mount "$PWD/m$n" -- sh program']
    routes = ["--stage-in", f"source:{TREE}/in", "--stage-out", f"{TREE}/out:result"]
    options = ["--size", "64M", "--no-fuse", "--shared", "--summary", *routes]
    job = support.execute(*launch, "-", headpond.path, "run", *options, cwd=tmp_path)
    assert (tmp_path / "result").read_bytes() == data
    seen = [json.loads((tmp_path / f"status-{rank}").read_text())["staged"]["in"] for rank in range(3)]
    assert [one["bytes"] for one in seen] == [4 * MIB] * 3
    assert sum(one["files"] for one in seen) == 1
    lines = [line for line in job.stderr.splitlines() if "staged out" in line]
    assert sorted("1 file," in line for line in lines) == [False, False, True], job.stderr
    assert all(" 4 MiB" in line for line in lines), job.stderr


def test_routes_are_done_once_each_also_by_nodes_that_have_others_too(shared, tmp_path):
    for name in ("common", "0", "1", "2"):
        (tmp_path / name).write_text(name)
    own = lambda i: ["--stage-in", f"{tmp_path}/{i}:{TREE}/d/{i}"]  # noqa: E731
    common = ["--stage-in", f"{tmp_path}/common:{TREE}/d/common", "--stage-in", f"{tmp_path}/common:local"]
    nodes = shared(3, "--no-fuse", *common, each=own)
    assert nodes[2].run("cat d/* ../local").stdout == "012commoncommon"
    assert sum(staged(nodes, "in")) == len("012common") + len("common")  # A broadcast counts once.


@pytest.mark.parametrize("order", [1, -1], ids=["second", "first"])
def test_new_buffer_of_a_node_does_not_stage_in_over_the_jobs_work(shared, headpond, tmp_path, order):
    (tmp_path / "source").write_text("old")
    options = ["--no-fuse", "--stage-in", f"{tmp_path}/source:{TREE}/f"]
    one, other = shared(2, *options)[::order]
    one.run("echo new > g; mv g f")
    one.kill_daemon()
    headpond("stop", other.name, "--discard")
    assert shared.start(other.name, *options).run("cat f").stdout == "new\n"


def test_stage_in_is_done_when_the_node_that_began_it_is_lost(shared, headpond, tmp_path):
    data = make_file(tmp_path / "source", MIB - 1)
    shared.group.count = 3
    options = ["--no-fuse", "--stage-in", f"{tmp_path}/source:{TREE}/f"]
    at_work = lambda: {one["name"]: is_copying(one) for one in listed(headpond) if one["transfers"]}  # noqa: E731
    with ThreadPoolExecutor(2) as pool:
        pool.submit(shared.start, "n1", *options, "--bandwidth", "4K", status=None)
        at_once(lambda: shared.start("n0", "--no-fuse"), lambda: shared.start("n2", "--no-fuse"))
        try:
            assert support.wait_until(lambda: at_work() == {"n1": True})
            headpond("stop", "n2", "--discard")
            following = pool.submit(shared.start, "n2", *options)
            assert support.wait_until(lambda: at_work() == {"n1": True, "n2": False})
        finally:
            destroy(headpond, "n1")
        headpond("lost", "--buffer", "n0", "n1", status=None)
        survivor = following.result()
    assert survivor.worker()("read('f')") == data


def test_failed_stage_in_fails_on_every_node(shared, tmp_path):
    with (tmp_path / "source").open("wb") as file:
        file.writelines([b"x" * MIB] * 140)
    shared.group.count = 2
    options = ["--shared", "--no-fuse", "--size", "64M", "--stage-in", f"{tmp_path}/source:{TREE}/f"]
    run = lambda node: shared.group.headpond(  # noqa: E731
        "run", *options, *shared.group.options(node), "--", "touch", tmp_path / "ran", status=74
    )
    said = [done.stderr for done in at_once(lambda: run("n0"), lambda: run("n1"))]
    assert all("cannot stage in" in text for text in said)
    assert any("No space left" in text for text in said)
    assert not (tmp_path / "ran").exists()


def stop_all(headpond, nodes):
    return at_once(*[lambda node=node: headpond("stop", node.name, status=None) for node in nodes])


def states(headpond):
    return sorted(buffer["state"] for buffer in listed(headpond))


def test_failed_stage_out_keeps_every_buffer_until_a_retry_succeeds(shared, headpond, tmp_path):
    with small_disk(tmp_path / "disk", "8M") as disk:
        nodes = shared(3, "--no-fuse", "--stage-out", f"{TREE}/f:{disk}/result")
        data = write_strided(nodes, 3 * MIB, 100_000)
        make_file(disk / "ballast", 7 * MIB)
        said = [done.stderr for done in stop_all(headpond, nodes) if done.returncode == 74]
        assert any("No space left" in text for text in said)
        assert support.wait_until(lambda: states(headpond) == ["kept"] * 3)
        assert os.listdir(disk) == ["ballast"]
        (disk / "ballast").unlink()
        for node in reversed(nodes):
            headpond("stop", node.name, status=None)
        assert support.wait_until(lambda: not listed(headpond))
        assert (disk / "result").read_bytes() == data


def test_buffers_are_kept_for_shared_data_that_another_node_wrote_elsewhere(shared, headpond, tmp_path):
    route = ["--stage-out", f"{TREE}/typo:{tmp_path}/result"]
    one, other = shared(2, "--no-fuse", each=lambda i: route if i else ())
    one.run("echo precious > f")
    headpond("stop", one.name, status=None)
    assert "is kept" in headpond("stop", other.name, status=74).stderr
    assert other.run("cat f").stdout == "precious\n"


@pytest.mark.parametrize("replicas", [0, 1])
def test_stage_out_is_done_when_the_node_that_began_it_is_lost(shared, headpond, tmp_path, replicas):
    route = ["--stage-out", f"{TREE}/f:{tmp_path}/out/result"]
    options = ["--no-fuse", "--bandwidth", "1M", *(["--replicas", "1"] if replicas else [])]
    first, *others = nodes = shared(3, *options, each=lambda i: route if i else ())
    # Without replicas, the node that is lost must hold nothing.
    data = write_strided(nodes if replicas else [first], (9 if replicas else 3) * MIB, MIB)
    leads = lambda node: is_copying(node.status())  # noqa: E731
    with ThreadPoolExecutor(len(nodes)) as pool:
        for node in nodes:
            pool.submit(headpond, "stop", node.name, status=None)
        leaders, result = [], tmp_path / "out/result"
        assert support.wait_until(lambda: leaders.extend(filter(leads, others)) or leaders or result.exists())
        if not leaders:
            pytest.skip("the copy was over before it was seen")
        leader = leaders[0]
        destroy(headpond, leader.name)
        headpond("lost", "--buffer", first.name, leader.name, status=None)
        assert support.wait_until(lambda: not listed(headpond), 30)
    assert result.read_bytes() == data
