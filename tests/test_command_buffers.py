"""Named buffers: start, stop, exec, env, list, status, check and doctor, and the daemon behind them."""

import json
import os
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest

import support
from buffers import listed, parent_of, running, started


def backed_bytes(buffer):
    return os.stat(buffer.status()["pool"]).st_blocks * 512


def test_buffer_lasts_from_start_to_stop(headpond, fuse_options, tmp_path):
    with started(headpond, *fuse_options, "--stage-out", f"f:{tmp_path}/f") as buffer:
        buffer.shell("echo one > f")
        script = 'eval "$("$0" env pond)" && sh -c \'echo two >> "$HEADPOND_DIR/f"\''
        support.execute("sh", "-c", script, headpond.path)
        assert [line.split()[:2] for line in headpond("list").stdout.splitlines()[1:]] == [
            ["pond", "running"]
        ]
        assert json.loads(headpond("stop", "pond", "--json").stdout)["bytes"] == 8
        assert listed(headpond) == []
    assert (tmp_path / "f").read_text() == "one\ntwo\n"


def test_discard_stages_nothing_out(headpond, tmp_path):
    with started(headpond, "--stage-out", f"f:{tmp_path}/f") as buffer:
        buffer.shell("echo one > f")
        headpond("stop", "pond", "--discard")
    assert not (tmp_path / "f").exists()


def test_status_shows_space_activity_daemon_and_pool(headpond):
    with started(headpond) as buffer:
        before = buffer.status()
        buffer.shell("dd if=/dev/zero of=f bs=1M count=8 status=none")
        after = buffer.status()
        assert after["used_bytes"] - before["used_bytes"] >= 8 << 20
        assert after["operations"]["bytes_written"] == 8 << 20
        assert (after["medium"], after["size_bytes"]) == ("dram", 64 << 20)
        assert after["pool"] in Path(f"/proc/{after['pid']}/maps").read_text()
        assert "8 MiB in 8 calls" in headpond("status").stdout


def test_paths_with_awkward_characters_stay_paths(headpond, fuse_options, tmp_path, runtime_dir):
    mount = tmp_path / "a b,'$(c)\n\\d"
    installed = tmp_path / "in stall"
    for part in ("bin/headpond", "lib/libheadpond.so"):
        (installed / part).parent.mkdir(parents=True)
        shutil.copy(support.built(part), installed / part)
    with started(headpond, *fuse_options, "--mount", mount):
        inner = 'cd "$HEADPOND_DIR" && grep -q libheadpond /proc/self/maps && printf %s "$PWD"'
        script = 'eval "$("$0" env pond)" && sh -c "$1"'
        done = support.execute("sh", "-c", script, installed / "bin/headpond", inner)
        assert (done.stdout, done.stderr) == (str(mount), "")
    assert not os.path.lexists(mount)


def test_directory_given_as_the_mount_is_left_as_it_was(headpond, fuse_options, tmp_path):
    mount = tmp_path / "mount"
    mount.mkdir(mode=0o750)
    with started(headpond, *fuse_options, "--mount", mount) as buffer:
        buffer.shell("touch f")
        assert mount.is_file() == bool(fuse_options)
    assert (mount.stat().st_mode & 0o777, list(mount.iterdir())) == (0o750, [])


def test_without_fuse_the_device_number_is_no_real_file_systems(headpond):
    with started(headpond, "--no-fuse") as buffer:
        device = int(buffer.shell("stat -c %d .").stdout)
    real = [line.split()[2] for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    assert f"{os.major(device)}:{os.minor(device)}" not in real


def test_named_pool_is_kept_checked_and_reopened(headpond, tmp_path):
    pool = tmp_path / "pool"
    with started(headpond, "--pool", pool) as buffer:
        buffer.shell("mkdir d && echo kept > d/f")
        assert "in use" in headpond("check", pool, status=8).stderr
    report = json.loads(headpond("check", pool, "--json").stdout)
    assert (report["clean"], report["stopped_cleanly"], report["files"]) == (True, True, 1)
    done = headpond("run", "--pool", pool, "--", "sh", "-c", 'cat "$HEADPOND_DIR/d/f"')
    assert done.stdout == "kept\n"


def test_check_has_the_exit_codes_of_fsck(headpond, tmp_path):
    pool = tmp_path / "pool"
    with started(headpond, "--pool", pool, size="16M") as buffer:
        buffer.shell("echo text > a-name-to-damage")
    pool.write_bytes(pool.read_bytes().replace(b"a-name-to-damage", b"a-name/to-damage"))
    assert "--repair" in headpond("check", pool, status=4).stdout
    headpond("check", pool, "--repair", status=1)
    assert "clean" in headpond("check", pool).stdout
    headpond("check", tmp_path / "missing", status=8)
    headpond("check", status=16)


def test_flushing_can_be_forced_on_any_pool(headpond):
    def loads_libpmem(**env):
        script = ': > "$HEADPOND_DIR/f"; cat /proc/$$/maps'
        return "libpmem" in headpond("run", "--", "sh", "-c", script, env=env).stdout

    assert loads_libpmem(PMEM_IS_PMEM_FORCE=1)
    assert not loads_libpmem()


def test_full_pool_gives_enospc_and_works_again_after_a_delete(headpond, fuse_options):
    with started(headpond, *fuse_options, size="32M") as buffer:
        assert "No space left" in buffer.shell("dd if=/dev/zero of=big bs=1M", status=1).stderr
        buffer.shell("rm big && dd if=/dev/zero of=next bs=1M count=16")


def test_space_of_a_killed_process_comes_back_unasked(headpond):
    script = 'cd "$HEADPOND_DIR"; exec 3> f; rm f; head -c 20M /dev/zero >&3; echo ready; read line'
    with started(headpond, "--no-fuse") as buffer:
        with running(headpond.path, "exec", "pond", "--", "bash", "-c", script):
            assert buffer.status()["used_bytes"] >= 20 << 20
        assert support.wait_until(lambda: buffer.status()["used_bytes"] < 10 << 20)


def test_pool_is_backed_ahead_of_use_and_wholly_with_prefault(headpond):
    with started(headpond, "--prefault", size="128M") as buffer:
        assert backed_bytes(buffer) >= 128 << 20
    with started(headpond, size="2G") as buffer:
        assert backed_bytes(buffer) < 64 << 20
        buffer.shell("dd if=/dev/zero of=f bs=1M count=64")
        assert support.wait_until(lambda: backed_bytes(buffer) > 128 << 20)


def test_buffer_whose_keeper_and_daemon_died_is_revived_with_its_data(headpond, fuse_options):
    with started(headpond, *fuse_options) as buffer:
        buffer.shell("echo kept > f")
        daemon = buffer.status()["pid"]
        for pid in (parent_of(daemon), daemon):
            os.kill(pid, signal.SIGKILL)
        assert support.wait_until(lambda: buffer.status()["state"] == "dead")
        assert buffer.shell("cat f").stdout == "kept\n"
        assert buffer.status()["state"] == "running"


def test_buffer_that_cannot_be_revived_can_be_discarded(headpond, fuse_options, runtime_dir):
    with started(headpond, *fuse_options) as buffer:
        daemon = buffer.status()["pid"]
        for pid in (parent_of(daemon), daemon):
            os.kill(pid, signal.SIGKILL)
        assert support.wait_until(lambda: buffer.status()["state"] == "dead")
        (runtime_dir / "pond/state").unlink()
        assert "stop --discard pond" in headpond("stop", "pond", status=1).stderr
        headpond("stop", "pond", "--discard")
        assert not os.path.lexists(buffer.path)


def test_terminated_daemon_stops_its_buffer_in_order(headpond, tmp_path):
    with started(headpond, "--stage-out", f"f:{tmp_path}/f") as buffer:
        buffer.shell("echo saved > f")
        os.kill(buffer.status()["pid"], signal.SIGTERM)
        assert support.wait_until(lambda: listed(headpond) == [])
    assert (tmp_path / "f").read_text() == "saved\n"


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        (b"hello, daemon", b"does not speak"),
        (struct.pack("<4sII", b"HPND", 99, 0), b"version 99"),
        (struct.pack("<4sII", b"HPND", 1, 1 << 31), b"over the limit"),
        (struct.pack("<4sII", b"HPND", 1, 2) + b"{}", b"malformed"),
    ],
)
def test_daemon_answers_a_bad_request_and_lives_on(headpond, runtime_dir, message, answer):
    with started(headpond) as buffer, socket.socket(socket.AF_UNIX) as connection:
        pid = buffer.status()["pid"]
        connection.connect(str(runtime_dir / "pond/socket"))
        connection.sendall(message)
        assert answer in connection.recv(4096)
        assert buffer.status()["pid"] == pid


def test_doctor_says_what_there_is_and_how_to_get_the_rest(headpond):
    findings = json.loads(headpond("doctor", "--json").stdout)
    assert findings["fuse"]["available"] == (support.why_no_fuse() is None)
    assert findings["protection_keys"]["available"] == ("ospke" in Path("/proc/cpuinfo").read_text())
    assert findings["preload"]["detail"] == str(support.built("lib/libheadpond.so"))
    assert all(finding["available"] or finding["advice"] for finding in findings.values())
    assert all(name in headpond("doctor").stdout for name in findings)
