"""The cold tier: buffers that hold more than their pool."""

import hashlib
import json
import os
import random
import shlex
import subprocess

import pytest

import support
from buffers import listed, small_disk, started

MIB = 1 << 20
# Writes a file whose every MiB differs, or checks one: the name, how many MiB, and "write" or "check".
STAMPED = """
import random, sys
name, count, verb = sys.argv[1:]
noise = random.Random(name).randbytes(1 << 20)
with open(name, "wb" if verb == "write" else "rb", buffering=0) as file:
    for index in range(int(count)):
        piece = noise[index:] + noise[:index]
        assert file.write(piece) == len(piece) if verb == "write" else file.read(len(piece)) == piece, index
    assert verb == "write" or not file.read(1)
"""


def stamped(buffer, name, mib, verb, **keywords):
    return buffer.shell('/usr/bin/python3 -c "$@"', STAMPED, name, mib, verb, **keywords)


def bytes_in(directory):
    return sum(path.stat().st_blocks * 512 for path in directory.iterdir())


@pytest.fixture
def cold(tmp_path):
    (tmp_path / "cold").mkdir()
    return tmp_path / "cold"


@pytest.fixture
def pond(headpond, cold):
    with started(headpond, "--no-fuse", "--spill", cold, size="16M") as buffer:
        yield buffer


def test_four_times_the_pool_is_written_and_read_and_leaves_nothing(in_buffer, cold):
    script = """
        set -e; cd "$HEADPOND_DIR"
        for verb in write check; do /usr/bin/python3 -c "$1" file 64 $verb; done
        stat -c %b file; stat -c %a "$2"/*
    """
    done = in_buffer("sh", "-c", script, "-", STAMPED, cold, size="16M", options=["--spill", cold])
    assert done.stdout.split() == [str(64 * MIB // 512), "600"]
    assert not list(cold.iterdir())


@pytest.mark.usefixtures("needs_fuse")
def test_the_mount_spills_and_brings_back(headpond, cold):
    data = random.Random(1).randbytes(40 * MIB)
    with started(headpond, "--spill", cold, size="16M") as buffer:
        (buffer.path / "file").write_bytes(data)
        assert (buffer.path / "file").read_bytes() == data
        assert buffer.shell("md5sum < file").stdout.split()[0] == hashlib.md5(data).hexdigest()


def test_data_leaves_ahead_of_need_and_comes_back_ahead_of_a_reader(headpond, cold):
    with started(headpond, "--no-fuse", "--spill", cold, size="64M") as buffer:
        stamped(buffer, "file", 60, "write")
        assert support.wait_until(lambda: buffer.status()["used_bytes"] <= 56 * MIB)
        stamped(buffer, "newer", 64, "write")
        buffer.shell("head -c 100 file > /dev/null")
        assert support.wait_until(lambda: buffer.status()["spill"]["bytes_in"] >= 4 * MIB)


def test_a_scattered_read_brings_back_little(pond):
    stamped(pond, "file", 48, "write")
    pond.shell("dd if=file of=/dev/null bs=4k skip=2600 count=1")
    assert 0 < pond.status()["spill"]["bytes_in"] <= 256 << 10


@pytest.mark.parametrize("command", ["rm file", "truncate -s 5 file", "fallocate -p -o 100 -l 47M file"])
def test_space_in_the_directory_is_given_back(pond, cold, command):
    stamped(pond, "file", 48, "write")
    assert bytes_in(cold) >= 32 * MIB
    pond.shell(command)
    assert support.wait_until(lambda: bytes_in(cold) < MIB and pond.status()["spill"]["spilled_bytes"] < MIB)


def test_a_full_directory_gives_enospc_until_there_is_room(headpond, tmp_path):
    with small_disk(tmp_path / "cold", "32M") as cold:
        (cold / "another").write_bytes(bytes(8 * MIB))
        with started(headpond, "--no-fuse", "--spill", cold, size="16M") as buffer:
            assert 39 <= int(buffer.shell("df -BM --output=size . | tail -n 1 | tr -dc 0-9").stdout) <= 40
            assert "No space left" in buffer.shell("fallocate -l 64M huge", status=1).stderr
            stamped(buffer, "first", 20, "write")
            assert "No space left" in buffer.shell("head -c 64M /dev/zero > second", status=1).stderr
            assert int(buffer.shell("stat -c %s second").stdout) >= 14 * MIB
            stamped(buffer, "first", 20, "check")
            buffer.stage("out", "first", tmp_path / "saved")
            assert (tmp_path / "saved").stat().st_size == 20 * MIB

            (cold / "another").unlink()
            stamped(buffer, "third", 4, "write")
            buffer.shell("rm second")
            stamped(buffer, "fourth", 14, "write")
            for name, mib in ("first", 20), ("third", 4), ("fourth", 14):
                stamped(buffer, name, mib, "check")


def test_small_files_and_names_go_on_in_a_full_pool(pond):
    stamped(pond, "file", 20, "write")
    script = """
import os
text = lambda index: str(index).encode() * 3000
for index in range(2000):
    os.mkdir(str(index))
    open(f"{index}/file", "wb").write(text(index))
assert all(open(f"{index}/file", "rb").read() == text(index) for index in range(0, 2000, 5))
    """
    pond.shell('/usr/bin/python3 -c "$1"', script)
    stamped(pond, "file", 20, "check")


def test_more_than_the_pool_is_staged_in_and_out(headpond, cold, tmp_path):
    (tmp_path / "in").mkdir()
    files = {f"file{mib}": random.Random(mib).randbytes(mib * MIB + 5) for mib in (70, 9, 3, 0)}
    for name, data in files.items():
        (tmp_path / "in" / name).write_bytes(data)
    staging = ["--stage-in", f"{tmp_path}/in:data", "--stage-out", f"data:{tmp_path}/out"]
    headpond("run", "--no-fuse", "--size", "32M", "--spill", cold, *staging, "--", "true")
    assert all((tmp_path / "out" / name).read_bytes() == data for name, data in files.items())


@pytest.mark.parametrize("kills", [6, pytest.param(200, marks=pytest.mark.soak)])
def test_programs_go_on_and_lose_nothing_when_the_daemon_is_killed(pond, headpond, tmp_path, kills):
    stamped(pond, "old", 20, "write")
    script = """
        cd "$HEADPOND_DIR"; set -e
        while
          /usr/bin/python3 -c "$1" $2 24 write; /usr/bin/python3 -c "$1" $2 24 check; [ ! -e "$3" ]
        do :; done
    """
    words = [headpond.path, "exec", pond.name, "--", "sh", "-c", script, "-", STAMPED]
    programs = [subprocess.Popen([*words, name, tmp_path / "enough"]) for name in "ab"]
    try:
        for _ in range(kills):
            moved = pond.status()["spill"]["bytes_out"]
            assert support.wait_until(lambda moved=moved: pond.status()["spill"]["bytes_out"] > moved)
            pond.kill_daemon()
    finally:
        (tmp_path / "enough").touch()
        assert [program.wait(timeout=120) for program in programs] == [0, 0]
    stamped(pond, "old", 20, "check")


def test_buffers_share_a_directory(headpond, pond, cold):
    with started(headpond, "--no-fuse", "--spill", cold, name="other", size="16M") as other:
        stamped(pond, "one", 24, "write")
        stamped(other, "two", 24, "write")
        stamped(other, "two", 24, "check")
    assert [str(path) for path in cold.iterdir()] == [pond.status()["spill"]["file"]]
    stamped(pond, "one", 24, "check")


def test_nodes_share_a_file_that_is_larger_than_their_pools(shared, cold):
    one, other = shared(2, "--no-fuse", "--spill", cold, size="32M")

    def on(node, name, verb):
        node.run(f"/usr/bin/python3 -c {shlex.quote(STAMPED)} {name} 72 {verb}")

    on(one, "first", "write")
    on(other, "first", "check")
    on(other, "first", "write")  # Now both know it.
    on(one, "first", "check")
    on(other, "first", "check")


def test_a_named_pool_needs_its_spill_file_and_says_so(headpond, cold, tmp_path):
    pool = ["--no-fuse", "--pool", tmp_path / "pool"]
    with started(headpond, *pool, "--spill", cold, size="16M") as buffer:
        stamped(buffer, "file", 32, "write")
        stamped(buffer, "small", 1, "write")
    report = json.loads(headpond("check", "--json", tmp_path / "pool").stdout)
    assert report["clean"] and report["spilled_bytes"] >= 16 * MIB
    with started(headpond, *pool, size="16M") as buffer:
        stamped(buffer, "file", 32, "check")
        stamped(buffer, "small", 1, "check")

    [file] = cold.iterdir()
    os.unlink(file)
    assert str(file) in headpond("start", "pond", *pool, status=1).stderr
    assert str(file) in headpond("check", tmp_path / "pool", status=4).stdout
    headpond("check", "--repair", tmp_path / "pool", status=None)
    with started(headpond, *pool, size="16M") as buffer:
        assert "Input/output error" in buffer.shell("cat file > /dev/null", status=1).stderr
        stamped(buffer, "small", 1, "check")
        buffer.shell("rm file")


def test_a_repair_gives_nothing_up_while_the_spill_file_is_only_out_of_reach(headpond, cold, tmp_path):
    pool = tmp_path / "pool"
    with started(headpond, "--no-fuse", "--pool", pool, "--spill", cold, size="16M") as buffer:
        stamped(buffer, "file", 32, "write")
    [file] = cold.iterdir()
    before = hashlib.md5(pool.read_bytes()).digest()

    def is_refused(step):
        assert step in headpond("check", "--repair", pool, status=8).stderr
        assert hashlib.md5(pool.read_bytes()).digest() == before

    away = cold.rename(tmp_path / "away")
    is_refused(f"Mount {cold}")
    cold.mkdir()
    file.symlink_to(away / file.name)  # Not even root may open it so.
    is_refused("Make it a regular file that you can read")
    (away / file.name).rename(file)
    with started(headpond, "--no-fuse", "--pool", pool, size="16M") as buffer:
        stamped(buffer, "file", 32, "check")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a file immutable")
def test_a_spill_file_that_cannot_be_written_gives_eio_and_is_still_read(pond):
    stamped(pond, "file", 32, "write")
    file = pond.status()["spill"]["file"]
    if support.execute("sh", "-c", 'chattr +i "$0"', file, status=None).returncode != 0:
        pytest.skip("files cannot be made immutable here")
    try:
        refusal = pond.shell("head -c 32M /dev/zero > more", status=None)
        stamped(pond, "file", 32, "check")
    finally:
        support.execute("chattr", "-i", file)
    if refusal.returncode == 0:
        pytest.skip("this file system lets an open file be written though it is immutable")
    assert "Input/output error" in refusal.stderr
    stamped(pond, "more", 24, "write")


def test_a_spill_file_that_is_cut_short_gives_eio(pond):
    stamped(pond, "file", 32, "write")
    os.truncate(pond.status()["spill"]["file"], 4096)
    assert "Input/output error" in pond.shell("head -c 1 file", status=1).stderr


def test_a_spill_file_that_is_cut_short_does_not_grow_back_as_zeros(headpond, cold):
    with started(headpond, "--no-fuse", "--spill", cold, size="32M") as buffer:
        stamped(buffer, "file", 48, "write")
        assert support.wait_until(lambda: buffer.status()["used_bytes"] <= 28 * MIB)
        os.truncate(buffer.status()["spill"]["file"], 4096)
        refusal = buffer.shell("head -c 32M /dev/zero > more", status=1)
        assert "Input/output error" in refusal.stderr
        assert "Input/output error" in buffer.shell("head -c 1 file", status=1).stderr


def test_a_named_pool_gets_back_a_spill_file_that_was_removed_in_use(headpond, cold, tmp_path):
    pool = ["--no-fuse", "--pool", tmp_path / "pool"]
    with started(headpond, *pool, "--spill", cold, size="16M") as buffer:
        stamped(buffer, "gap", 8, "write")
        stamped(buffer, "file", 32, "write")
        buffer.shell("rm gap")
        os.unlink(buffer.status()["spill"]["file"])
    with started(headpond, *pool, size="16M") as buffer:
        stamped(buffer, "file", 32, "check")


def test_spill_is_refused_with_replicas(headpond, cold, tmp_path):
    options = ["--no-fuse", "--size=16M", "--group", tmp_path, "--nodes=2", "--replicas=1", "--spill", cold]
    for words in ["start", "pond", *options], ["run", *options, "--", "touch", tmp_path / "ran"]:
        assert "--spill cannot be used with --replicas" in headpond(*words, status=2).stderr
    assert listed(headpond) == [] and not list(cold.iterdir()) and not (tmp_path / "ran").exists()


def test_a_pool_with_spilled_data_is_refused_with_replicas_and_keeps_it(headpond, cold, tmp_path):
    pool = ["--no-fuse", "--pool", tmp_path / "pool"]
    with started(headpond, *pool, "--spill", cold, size="16M") as buffer:
        stamped(buffer, "file", 24, "write")
    refusal = headpond("start", "pond", *pool, "--group", tmp_path, "--nodes=2", "--replicas=1", status=None)
    assert refusal.returncode != 0 and "Start it without --replicas" in refusal.stderr
    with started(headpond, *pool, size="16M") as buffer:
        stamped(buffer, "file", 24, "check")
