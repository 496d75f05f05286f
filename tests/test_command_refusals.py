"""Bad input is refused with its cause before the command starts, and settings come from the right place."""

import json
import os
from pathlib import Path

import pytest

import support
from buffers import small_disk, started


@pytest.fixture
def refused(headpond, tmp_path, runtime_dir):
    """Expects `run` to refuse these options, and returns its message."""

    def run(*options, status=1, **keywords):
        before = sorted(runtime_dir.iterdir())
        done = headpond("run", *options, "--", "echo", "started", status=status, cwd=tmp_path, **keywords)
        assert done.stdout == ""
        assert sorted(runtime_dir.iterdir()) == before
        return done.stderr

    return run


def test_size_beyond_the_machine(refused):
    assert "cannot back a pool of 7 TiB: only" in refused("--size", "7T")


def test_size_beyond_the_runtime_directory(refused, headpond, tmp_path):
    with small_disk(tmp_path / "shm", "200M") as disk:
        env = {"HEADPOND_RUNTIME_DIR": disk / "buffers"}
        assert "200 MiB is free on the file system" in refused("--size", "1G", env=env)
        status = headpond("run", "--", headpond.path, "status", "--json", env=env).stdout
        assert json.loads(status)["size_bytes"] == 50 << 20


def test_size_beyond_the_cgroup(headpond):
    """The limit is a made-up one, laid over the real groups in a mount namespace."""
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    points = [m[4] for m in mounts if m[-3] == "cgroup2" or (m[-3] == "cgroup" and "memory" in m[-1])]
    if not points or support.execute("unshare", "--mount", "true", status=None).returncode:
        pytest.skip("needs a memory cgroup and a mount namespace")
    script = """
        mount -t tmpfs tmpfs "$0" && echo 104857600 | tee "$0/memory.max" > "$0/memory.limit_in_bytes" && "$@"
    """
    run = [headpond.path, "run", "--size", "1G", "--", "true"]
    for point in points:
        done = support.execute("unshare", "--mount", "sh", "-c", script, point, *run, status=1)
        assert "100 MiB memory limit of the cgroup" in done.stderr


def test_size_beyond_the_pools_disk(refused, tmp_path):
    with small_disk(tmp_path / "disk", "20M") as disk:
        assert "20 MiB is free" in refused("--size", "64M", "--pool", disk / "pool")
        assert list(disk.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "lots"], "--size: lots is not a size"),
        (["--size", "4"], "4 B is too small"),
        (["--stage-out", "ckpt"], "--stage-out needs SRC:DST"),
        (["--stage-out", "../up:there"], "../up is not in the buffer"),
        (["--stage-in", ".:/etc"], "/etc is not in the buffer"),
        (["--mount", "m", "--stage-out", "a:m/b"], "One side of a transfer must be outside"),
        (["--sise", "1G"], "--sise"),
    ],
)
def test_malformed_option(refused, options, message):
    assert message in refused(*options, status=2)


def test_missing_command(headpond):
    assert "-- COMMAND" in headpond("run", status=2).stderr
    assert "Put -- between" in headpond("run", "ls", status=2).stderr


def test_pool_that_holds_something_else(refused, tmp_path):
    for contents in (b"my thesis", os.urandom(1 << 20) * 20):
        (tmp_path / "precious").write_bytes(contents)
        assert "precious" in refused("--size", "16M", "--pool", "precious")
        assert (tmp_path / "precious").read_bytes() == contents
    assert str(tmp_path) in refused("--pool", tmp_path)


def test_pool_that_is_in_use(refused, headpond, tmp_path):
    with started(headpond, "--pool", tmp_path / "pool") as buffer:
        buffer.shell("echo kept > f")
        assert "in use" in refused("--pool", "pool")
        assert buffer.shell("cat f").stdout == "kept\n"


def test_missing_stage_in_source(refused, tmp_path):
    message = refused("--stage-in", "absent", "--pool", "pool", "--stage-out", ".:results", status=74)
    assert f"cannot stage in {tmp_path}/absent: No such file" in message
    assert list(tmp_path.iterdir()) == []


def test_stage_in_larger_than_the_pool(refused, tmp_path):
    (tmp_path / "big").write_bytes(b"x" * (20 << 20))
    message = refused("--size", "16M", "--stage-in", "big", "--stage-out", ".:results", status=74)
    assert "No space left" in message
    assert not (tmp_path / "results").exists()


def test_mount_path_that_is_taken(refused, headpond, fuse_options, tmp_path):
    (tmp_path / "file").write_text("mine")
    assert "not a directory" in refused(*fuse_options, "--mount", "file")
    assert "not empty" in refused(*fuse_options, "--mount", ".")
    assert "No such file" in refused(*fuse_options, "--mount", "absent/below")
    with started(headpond, *fuse_options) as buffer:
        assert "another buffer is there" in refused("--mount", buffer.path)
    assert (tmp_path / "file").read_text() == "mine"


def test_names_that_are_taken_unknown_or_malformed(headpond):
    with started(headpond):
        assert "exists already" in headpond("start", "pond", status=1).stderr
        assert "has to be named" in headpond("stop", status=2).stderr
    assert "no buffer named pond" in headpond("exec", "pond", "--", "true", status=1).stderr
    for name in ("..", "a/b", "", "x" * 65):
        assert "cannot be a buffer's name" in headpond("start", name, status=2).stderr


def test_runtime_directory_that_others_control(refused, runtime_dir):
    runtime_dir.chmod(0o777)
    assert "can be written by other users" in refused()
    runtime_dir.chmod(0o700)
    if os.geteuid() == 0:
        os.chown(runtime_dir, 65534, -1)
        assert "belongs to another user" in refused()


def test_flags_come_before_variables_and_those_before_the_file(headpond, tmp_path):
    def size_and_fuse(*options, **env):
        words = ["run", *options, "--", headpond.path, "status", "--json"]
        status = json.loads(headpond(*words, env={"XDG_CONFIG_HOME": tmp_path} | env).stdout)
        return status["size_bytes"] >> 20, status["fuse"]

    (tmp_path / "headpond").mkdir()
    (tmp_path / "headpond/config.toml").write_text('size = "20M"\nno-fuse = true\n')
    assert size_and_fuse() == (20, False)
    assert size_and_fuse(HEADPOND_SIZE="22M") == (22, False)
    assert size_and_fuse("--size", "24M", HEADPOND_SIZE="22M") == (24, False)
    assert size_and_fuse(HEADPOND_NO_FUSE="0") == (20, support.why_no_fuse() is None)


def test_wrong_setting_is_named_with_its_origin(refused, tmp_path):
    assert "HEADPOND_PREFAULT: needs true or false" in refused(env={"HEADPOND_PREFAULT": "maybe"}, status=2)
    assert "cannot read the settings" in refused(env={"HEADPOND_CONFIG": "settings"}, status=2)
    (tmp_path / "settings").write_text('size = "1G"\nmuont = "/x"\n')
    assert "line 2: muont: there is no such" in refused(env={"HEADPOND_CONFIG": "settings"}, status=2)
