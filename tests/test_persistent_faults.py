"""Persistent buffers whose writers do damage, or whose processes are killed."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import support
from buffers import listed, parent_of, small_disk
from stores import FAILED, NOT_SAVED, Store, finish

KILLER = r"""
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
static int calls;
#define WORDS long a, long b, long c, long d, long e, long f
#define STEP(name)                                                       \
  long step_##name(WORDS) __asm__(#name);                                \
  long step_##name(WORDS) {                                              \
    if (++calls == atoi(getenv("DIE_AT"))) raise(SIGKILL);               \
    return ((long (*)(WORDS))dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f); \
  }
STEP(rename) STEP(unlink) STEP(remove) STEP(rmdir) STEP(mkdir) STEP(chmod) STEP(posix_spawn) STEP(waitpid)
"""


def has_ended(pid):
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True
    return "State:\tZ" in status and "Threads:\t1\n" in status


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    assert support.wait_until(lambda: all(map(has_ended, pids)))


def copy_store(source, target):
    shutil.rmtree(target, ignore_errors=True)
    support.execute("cp", "-a", "--sparse=always", source, target)


@pytest.fixture
def crashed(store, tmpfs_dir):
    """The store as a reboot would leave it while a writer has done damage. Yields a copy of it."""
    store.fill()
    with store.writer() as pond:
        pond.shell("rm -r set note; seq 5 > new-victim")
        store.damage()
        copy_store(store.path, tmpfs_dir / "copy")
    copy_store(tmpfs_dir / "copy", store.path)
    return tmpfs_dir / "copy"


@pytest.fixture
def kill_at_each_step(headpond, compile_program):
    """Calls `prepare`, kills the command at its first step and calls `check`; then at its second..."""
    killer = compile_program(KILLER, "-shared", "-fPIC", "-ldl")

    def run(arguments, prepare, check):
        for step in range(1, 100):
            prepare()
            result = headpond(*arguments, env={"LD_PRELOAD": killer, "DIE_AT": step}, status=None)
            assert result.returncode in (0, -signal.SIGKILL), result.stderr
            check()
            if result.returncode == 0:
                return step
        pytest.fail("the command never ended")

    return run


def test_damage_is_rolled_back_with_deleted_files_intact_and_can_be_salvaged(store, headpond, tmp_path):
    store.fill()
    script = "rm -r set note; echo work > new-victim; echo fine > other; yes > filler 2> /dev/null || true"
    with store.holding("data", script) as writer:
        store.damage()
        status, errors = finish(writer)
    assert status == NOT_SAVED and "data failed verification" in errors
    assert store.assert_filled().stderr == ""

    [saved] = [Path(one["pool"]) for one in store.show()["damaged"]]
    assert saved.stat().st_mode & 0o777 == 0o600
    assert "name" in Path(f"{saved}.txt").read_text()
    repair, copy_out = [
        line.split()[1:] for line in errors.splitlines() if line.strip().startswith("headpond ")
    ]
    headpond(*repair, status=1)
    headpond(*copy_out, cwd=tmp_path)
    assert (tmp_path / "salvaged/other").read_text() == "fine\n"
    assert [path.read_text() for path in (tmp_path / "salvaged/lost+found").iterdir()] == ["work\n"]
    saved.unlink()
    assert store.show()["damaged"] == []


def test_damage_left_by_a_reboot_is_found_before_the_next_user(store, crashed):
    assert "failed verification" in store.assert_filled().stderr


def test_nothing_is_rolled_back_until_the_damaged_pool_can_be_saved(store, crashed, tmp_path, monkeypatch):
    with small_disk(tmp_path / "disk", "80M") as disk:
        store = Store(store.headpond, disk / "store")
        copy_store(crashed, store.path)
        monkeypatch.setenv("HEADPOND_STORE", str(store.path))
        before = store.pool.read_bytes()
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - (512 << 10)))
        for use in ("data", "data:ro"):
            refusal = store.job(use, "true", status=FAILED).stderr
            assert "cannot be saved" in refusal and "headpond buffer commit data" in refusal
        assert store.show()["state"] == "damaged"
        assert store.pool.read_bytes() == before
        (disk / "filler").unlink()
        store("commit", "data")
        store.assert_filled()
        assert Path(store.show()["damaged"][0]["pool"]).read_bytes() == before

        support.execute("sh", "-c", 'cat /dev/zero > "$0"', disk / "filler", status=1)
        store("destroy", "data")


def test_a_failed_commit_changes_nothing(store, headpond):
    store.fill()
    checkpoint = store.path / "data/verifier/checkpoint"
    with store.writer() as pond:
        pond.shell("rm -r set; touch new-victim")
        store.damage()
        before = checkpoint.read_bytes(), store.record.read_text()
        assert "failed verification" in store("commit", "data", status=FAILED).stderr
        assert (checkpoint.read_bytes(), store.record.read_text()) == before
        pond.shell("yes > filler", status=1)
        headpond("stop", "pond", status=NOT_SAVED)
    store.assert_filled()


def test_a_writer_goes_on_after_its_daemon_dies_and_after_its_keeper_does(store, headpond):
    store.fill()
    with store.writer() as pond:
        pond.shell("rm -r set")
        pond.kill_daemon()
        daemon = pond.status()["pid"]
        kill(parent_of(daemon), daemon)
        assert pond.status()["state"] == "dead"
        assert "the buffer pond" in store.job("data:ro", "true", status=FAILED).stderr
        pond.shell("touch new-victim; yes > filler", status=1)
        store.damage()
        headpond("stop", "pond", status=NOT_SAVED)
    store.assert_filled()


@pytest.mark.parametrize("scratch", [[], ["--size", "16M"]], ids=["alone", "beside"])
@pytest.mark.parametrize("with_daemons", [False, True], ids=["run", "all"])
def test_the_next_run_follows_one_that_was_killed(store, headpond, scratch, with_daemons, request):
    if scratch:
        request.getfixturevalue("needs_fuse")
    with store.holding("data", 'echo last > "$HEADPOND_PERSISTENT_data/words"; echo $PPID', *scratch) as job:
        for daemon in [buffer["pid"] for buffer in listed(headpond) if with_daemons]:
            kill(parent_of(daemon), daemon)
        kill(job.pid)
        assert support.wait_until(lambda: has_ended(job.first_line))  # The guard, which ends the command.
    assert store.job("data:ro", "cat words").stdout == "last\n"


def test_nobody_gets_a_pool_that_a_program_can_still_write(store):
    with store.holding("data") as writer, store.pool.open("r+b"):
        status, errors = finish(writer)
        assert status == NOT_SAVED and "still has its pool open" in errors
        assert json.loads(store.record.read_text())["state"] == "unverified"
    store.job("data:ro", "true")


def test_a_rollback_that_is_killed_at_any_step_is_finished_by_the_next(store, crashed, kill_at_each_step):
    damaged = (crashed / "data/pool").read_bytes()
    states = set()

    def check():
        states.add(json.loads(store.record.read_text())["state"])
        store.assert_filled()
        [saved] = json.loads(store.record.read_text())["damage"]
        assert (store.path / "data" / saved["file"]).read_bytes() == damaged

    kill_at_each_step(["buffer", "commit", "data"], lambda: copy_store(crashed, store.path), check)
    assert states == {"unverified", "damaged", "rolling-back", "verified"}


@pytest.mark.parametrize("verb", ["create", "destroy"])
def test_a_buffer_is_whole_or_gone_after_a_kill_at_any_step(store, kill_at_each_step, verb):
    create = ["create", "data", "--size", "16M"]
    outcomes = set()

    def prepare():
        if bool(store.names()) == (verb == "create"):
            store(*(["destroy", "data"] if verb == "create" else create))

    def check():
        outcomes.add(exists := bool(store.names()))
        if exists:
            store.job("data", "touch file")
        else:
            assert not store.pool.exists()

    kill_at_each_step(["buffer", *(create if verb == "create" else ["destroy", "data"])], prepare, check)
    assert outcomes == {False, True}


def test_a_start_that_is_killed_at_any_step_holds_nothing_once_stopped(
    store, headpond, kill_at_each_step, needs_fuse
):
    def check():
        headpond("stop", "pond", "--discard", status=None)
        assert listed(headpond) == []
        store.job("data", "true")

    assert kill_at_each_step(["start", "pond", "--size=16M", "--persistent=data"], lambda: None, check) > 4
