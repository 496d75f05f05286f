"""Staging: what a copy keeps, and what happens when one fails."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

import support
from buffers import describe_tree, listed, small_disk, started

MIB = 1 << 20


@pytest.fixture
def buffer(headpond):
    with started(headpond, "--no-fuse", size="256M") as one:
        yield one


def make_varied_tree(root):
    (root / "empty").mkdir(parents=True)
    (root / "a/b/c").mkdir(parents=True)
    for size in (0, 1, 100, 4096, 4097, MIB + 1):
        (root / f"a/size-{size}").write_bytes(os.urandom(size))
    (root / "in-parts").write_bytes(os.urandom(MIB + 7) * 40)
    for name in (b"sp ace", b"new\nline", b"\xff\xfe", b"-dash", b"$(x)'\"", b"co:lon", b"n" * 255):
        (root / os.fsdecode(name)).write_bytes(name)
    for number in range(1500):
        (root / f"a/b/{number}").write_text(str(number))
    for number in range(0, 1500, 100):
        os.link(root / f"a/b/{number}", root / f"a/b/c/again-{number}")
    os.link(root / "in-parts", root / "a/in-parts")
    for name, target in {"relative": "a/b", "dangling": "nowhere", "absolute": "/etc/passwd"}.items():
        (root / name).symlink_to(target)
        os.utime(root / name, ns=(1, 1_234_567_890_123_456_789), follow_symlinks=False)
    os.mkfifo(root / "fifo", 0o640)
    os.setxattr(root / "a", "user.on-directory", b"\0binary\xff")
    os.setxattr(root / "a/size-1", "user.empty", b"")
    if os.geteuid() == 0:
        os.chown(root / "a/size-100", 12, 34)
    for name, mode in {"a/size-1": 0o400, "a/size-100": 0o4755, "a/b/c": 0o555, "empty": 0o1777}.items():
        (root / name).chmod(mode)
    root.chmod(0o750)


def test_round_trip_keeps_all_that_cp_keeps_and_can_be_repeated(buffer, tmp_path):
    make_varied_tree(tmp_path / "source")
    expected = describe_tree(tmp_path / "source")
    for _ in range(2):
        buffer.stage("in", tmp_path / "source", "deep/er")
        totals = json.loads(buffer.stage("out", "deep/er", tmp_path / "new/copy", "--json").stdout)
        assert describe_tree(tmp_path / "new/copy") == expected
    assert totals["files"] + totals["skipped"] + totals["directories"] == len(expected)
    assert (totals["bytes"], totals["failed"]) == (0, 0)


def test_holes_stay_holes(buffer, tmp_path):
    with open(tmp_path / "sparse", "wb") as file:
        for offset in (5 * MIB, 1 << 35):
            os.pwrite(file.fileno(), b"data", offset)
        file.truncate(1 << 36)
    buffer.stage("in", tmp_path / "sparse", "sparse")
    buffer.stage("out", "sparse", tmp_path / "copy")
    with open(tmp_path / "copy", "rb") as file:
        assert [os.pread(file.fileno(), 6, at - 1) for at in (5 * MIB, 1 << 35)] == [b"\0data\0"] * 2
    info = (tmp_path / "copy").stat()
    assert (info.st_size, info.st_blocks * 512 < 8 * MIB) == (1 << 36, True)


def test_tree_deeper_than_a_path_can_say(buffer, tmp_path):
    descend = "for level in {1..30}; do mkdir -p $1 && cd $1; done; "
    buffer.shell(descend + "echo bottom > f", "d" * 200)
    buffer.stage("out", ".", tmp_path / "copy")
    assert (
        support.execute(
            "find", tmp_path, "-name", "f", "-execdir", "cat", "{}", ";", env={"PATH": os.defpath}
        ).stdout
        == "bottom\n"
    )


def test_links_in_the_two_given_paths_are_followed(buffer, tmp_path):
    buffer.shell(
        'mkdir step && echo text > step/f && ln -s step near && ln -s "$PWD/step" far && ln -s /etc out'
    )
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    buffer.stage("out", "near", tmp_path / "link")
    buffer.stage("out", "far/f", tmp_path / "link/g")
    assert [path.read_text() for path in (tmp_path / "real").iterdir()] == ["text\n"] * 2
    assert "leads out of the buffer" in buffer.stage("out", "out", tmp_path / "etc", status=74).stderr


def test_colons_can_be_escaped_in_options(in_buffer, tmp_path):
    (tmp_path / "a:b").write_text("text")
    in_buffer("true", options=["--stage-in", r"a\:b:c\:d", "--stage-out", r"c\:d:e\:f"], cwd=tmp_path)
    assert (tmp_path / "e:f").read_text() == "text"


def test_nothing_at_the_destination_is_deleted_and_conflicts_fail_alone(buffer, tmp_path):
    buffer.shell(
        "mkdir -p out/was-file out/was-link && cd out && echo new | tee same was-dir was-fifo was-link/f"
    )
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    (out / "was-dir").mkdir(parents=True)
    elsewhere.mkdir()
    (out / "was-link").symlink_to(elsewhere)
    os.mkfifo(out / "was-fifo")
    for name in ("same", "extra", "was-file", "was-dir/inner"):
        (out / name).write_text("old")
    before = sorted(out.rglob("*"))
    done = buffer.stage("out", "out", out, "--json", status=74)
    assert json.loads(done.stdout)["failed"] == done.stderr.count("cannot stage out out/was-") == 4
    assert sorted(out.rglob("*")) == before
    assert [(out / name).read_text() for name in ("same", "extra", "was-file")] == ["new\n", "old", "old"]
    assert ((out / "was-fifo").is_fifo(), list(elsewhere.iterdir())) == (True, [])


@pytest.mark.parametrize("count", [3, 400])
def test_file_is_synced_before_it_gets_its_name(headpond, tmp_path, count):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    script = f'cd "$HEADPOND_DIR"; mkdir out; for n in $(seq {count}); do echo $n > out/$n; done'
    trace = ["strace", "-ff", "-y", "-o", "trace", "-e", "trace=pwrite64,fsync,syncfs,renameat2"]
    run = [headpond.path, "run", "--no-fuse", "--stage-out", "out:results", "--", "sh", "-c", script]
    support.execute(*trace, *run, cwd=tmp_path)
    named = 0
    for thread in tmp_path.glob("trace.*"):
        unsynced = set()
        for call, draft in re.findall(r"^(\w+)\(.*?(\.headpond-\w+\.part)", thread.read_text(), re.MULTILINE):
            if call == "pwrite64":
                unsynced.add(draft)
            elif call == "renameat2":
                assert draft not in unsynced
                named += 1
            else:
                unsynced -= {draft} if call == "fsync" else set(unsynced)
    assert named == count


def test_full_destination_keeps_the_buffer_and_its_message_rescues_the_data(in_buffer, headpond, tmp_path):
    script = 'cd "$HEADPOND_DIR"; mkdir out; head -c 3M /dev/zero > out/big'
    with small_disk(tmp_path / "small disk", "1M") as disk:
        (disk / "big").write_text("the last good copy")
        message = in_buffer("sh", "-c", script, options=["--stage-out", f"out:{disk}"], status=74).stderr
        assert "cannot stage out out/big" in message
        assert "No space left" in message
        assert [path.read_text() for path in disk.iterdir()] == ["the last good copy"]
        [kept] = listed(headpond)
        assert (kept["state"], "No space left" in kept["error"]) == ("kept", True)
        headpond("stop", kept["name"], status=74)

        support.execute("mount", "-o", "remount,size=8M", disk)
        headpond(*shlex.split(re.search(r"headpond (stage out .*)", message)[1]))
        assert (disk / "big").read_bytes() == bytes(3 * MIB)
        assert listed(headpond) == []


def test_kept_buffer_stays_until_each_failed_source_is_saved(headpond, tmp_path):
    (tmp_path / "blocked").touch()
    routes = [f"--stage-out={route}" for route in ("a:blocked/a", "b:blocked/b", "c:c")]
    script = 'cd "$HEADPOND_DIR"; echo text | tee a b c; exit 5'
    headpond("run", "--size", "32M", *routes, "--", "sh", "-c", script, cwd=tmp_path, status=5)
    assert (tmp_path / "c").exists()
    [kept] = listed(headpond)
    headpond("exec", kept["name"], "--", "sh", "-c", 'echo more >> "$HEADPOND_DIR/c"')
    for source in "cab":
        assert len(listed(headpond)) == 1
        headpond("stage", "out", "--buffer", kept["name"], source, tmp_path / f"saved-{source}")
    assert listed(headpond) == []
    assert (tmp_path / "c").read_text() == "text\nmore\n"


def test_missing_source_keeps_the_buffer_only_if_something_was_written(headpond, tmp_path):
    (tmp_path / "in").write_text("input")
    run = ["run", "--size", "32M", "--stage-in", "in", "--stage-out", "ckpt:results", "--", "sh", "-c"]
    assert "No such file" in headpond(*run, 'cat "$HEADPOND_DIR/in"', cwd=tmp_path, status=74).stderr
    assert listed(headpond) == []
    headpond(*run, 'echo text > "$HEADPOND_DIR/misspelt"', cwd=tmp_path, status=74)
    [kept] = listed(headpond)
    headpond("stop", "--discard", kept["name"])
    assert not (tmp_path / "results").exists()


def test_file_that_changes_during_its_copy_is_not_delivered(buffer, tmp_path):
    (tmp_path / "log").write_bytes(b"x" * (100 * MIB))
    with subprocess.Popen(
        ["sh", "-c", "echo; while :; do echo >> log; done"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        done = buffer.stage("in", tmp_path / "log", "log", status=None)
        writer.kill()
    assert (done.returncode, "changed while" in done.stderr) == (74, True)
    assert buffer.shell("ls -A").stdout == ""


@pytest.mark.parametrize("victim", ["daemon", "command"])
def test_killed_transfer_leaves_no_partial_file_and_a_retry_completes(buffer, headpond, tmp_path, victim):
    buffer.shell("mkdir out; for n in {1..6000}; do echo $n > out/$n; done; head -c 64M /dev/zero > out/big")
    copy, daemon = tmp_path / "copy", buffer.status()["pid"]
    copy.mkdir()
    words = [headpond.path, "stage", "out", "--buffer", "pond", "--bandwidth=16M", "out", copy]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as stage:
        while stage.poll() is None and not os.listdir(copy):
            pass
        os.kill(daemon if victim == "daemon" else stage.pid, 9)
        message = stage.communicate()[1]
    if victim == "daemon":
        assert (stage.returncode, "daemon died" in message) == (74, True)
    assert support.wait_until(lambda: buffer.status()["transfers"] == [])
    for path in copy.glob("[!.]*"):
        assert path.stat().st_size == (64 * MIB if path.name == "big" else len(path.name) + 1)
    buffer.stage("out", "out", copy)
    assert len(os.listdir(copy)) == 6001


def test_staging_has_the_users_rights_outside_and_reads_everything_inside(unprivileged):
    home = unprivileged.copy("bin/headpond").parents[1]
    (home / "inputs").mkdir()
    (home / "inputs/secret").touch(mode=0)
    run = ["bin/headpond", "run", "--size", "32M", "--no-fuse"]
    done = unprivileged(*run, "--stage-in", "inputs", "--", "true", status=74)
    assert "inputs/secret: Permission denied" in done.stderr

    script = 'cd "$HEADPOND_DIR"; mkdir -p out/d; echo text > out/d/f; chmod 0 out/d/f; chmod 500 out/d'
    for _ in range(2):
        unprivileged(*run, "--stage-out", "out:results", "--", "sh", "-c", script)
    info = (home / "results/d/f").stat()
    assert (info.st_size, info.st_mode & 0o777) == (5, 0)


@pytest.mark.usefixtures("needs_fuse")
def test_tree_that_holds_the_mount_is_staged_without_it(headpond, tmp_path):
    (tmp_path / "f").touch()
    words = ["--mount", "mount", "--stage-in", ".:in", "--", "ls", "mount/in"]
    assert headpond("run", *words, cwd=tmp_path).stdout == "f\n"
