"""Transfers that go on while the job does: --async, --watch and headpond.h."""

import json
import os
import time

import pytest

import support
from buffers import listed, running, started


@pytest.fixture
def buffer(headpond):
    with started(headpond, "--no-fuse") as one:
        yield one


@pytest.fixture
def ask(headpond):
    """Runs `headpond stage status|wait|cancel`, and returns its JSON."""
    return lambda *words, **more: json.loads(
        headpond("stage", *words, "--buffer=pond", "--json", **more).stdout
    )


def start(buffer, source, destination, *options):
    return buffer.stage("out", source, destination, "--async", *options).stdout.strip()


def test_transfer_can_be_followed_awaited_and_cancelled(buffer, ask, headpond, tmp_path):
    buffer.shell("head -c 2M /dev/urandom > f")
    slow = start(buffer, "f", tmp_path / "slow", "--bandwidth=100K")
    quick = start(buffer, "f", tmp_path / "quick")
    assert ask("wait", quick)["files"] == 1
    assert support.wait_until(lambda: ask("status", slow)[0]["total_bytes"] == 2 << 20)
    assert [one["state"] for one in ask("status")] == ["running", "done"]
    ask("cancel", slow)
    assert "cancelled" in ask("wait", slow, status=74)["error"]
    assert "no transfer 99" in headpond("stage", "wait", "99", "--buffer=pond", status=1).stderr
    headpond("stop", "pond")
    assert os.listdir(tmp_path) == ["quick"]


def test_next_daemon_takes_transfers_up_and_remembers_those_that_ended(buffer, ask, tmp_path):
    buffer.shell("head -c 2M /dev/urandom > f")
    ask("wait", start(buffer, "missing", tmp_path / "never"), status=74)
    slow = start(buffer, "f", tmp_path / "f", "--bandwidth=2M")
    buffer.kill_daemon()
    ask("wait", slow)
    buffer.shell('cmp f "$1"', tmp_path / "f")
    assert ([one["state"] for one in ask("status")], os.listdir(tmp_path)) == (["failed", "done"], ["f"])


def test_job_that_ends_first_still_gets_its_data_out(in_buffer, headpond, tmp_path):
    script = 'head -c 1M /dev/zero > "$HEADPOND_DIR/f"; "$0" stage out --async --bandwidth 4M f "$1"'
    in_buffer("sh", "-c", script, headpond.path, tmp_path / "f")
    assert (tmp_path / "f").stat().st_size == 1 << 20
    in_buffer("sh", "-c", script, headpond.path, tmp_path / "f/blocked", status=74)
    (tmp_path / "f").unlink()
    headpond("stop", listed(headpond)[0]["name"])
    assert (tmp_path / "f/blocked").stat().st_size == 1 << 20


def test_failure_that_was_mended_does_not_keep_the_buffer(buffer, ask, headpond, tmp_path):
    buffer.shell("touch f")
    (tmp_path / "blocked").touch()
    start(buffer, "f", tmp_path / "blocked/f")
    start(buffer, "misspelt", tmp_path / "f")
    assert ask("wait", status=74)["failed"] == 2
    start(buffer, "f", tmp_path / "f")
    ask("wait")
    headpond("stop", "pond")


def test_watch_waits_for_the_last_writer_and_finishes_when_the_buffer_stops(buffer, ask, headpond, tmp_path):
    watch = buffer.stage("out", "ckpt", tmp_path, "--watch").stdout.strip()
    script = 'cd "$HEADPOND_DIR"; mkdir ckpt; exec 3> ckpt/open; echo >&3; : > ckpt/closed; echo go; read'
    with running(headpond.path, "exec", "pond", "--", "bash", "-c", script):
        assert support.wait_until((tmp_path / "closed").exists)
        ask("wait", watch)
        assert os.listdir(tmp_path) == ["closed"]
    assert support.wait_until((tmp_path / "open").exists)
    buffer.kill_daemon()
    buffer.shell("echo 2 > ckpt/closed")
    assert support.wait_until(lambda: (tmp_path / "closed").read_text() == "2\n")
    buffer.shell('touch ckpt/last; "$1" stop', headpond.path)
    assert sorted(os.listdir(tmp_path)) == ["closed", "last", "open"]


def test_watch_never_delivers_a_torn_file(buffer, ask, tmp_path):
    rewrite = """if True:
        import time
        for step in range(1, 41):
            with open("f", "r+b" if step > 1 else "wb", buffering=0) as file:
                for _ in range(8):
                    file.write(bytes([step]) * 131072)
            time.sleep(0.2 if step % 10 == 0 else 0.02)
    """
    start(buffer, ".", tmp_path, "--watch", "--bandwidth=16M")
    seen = set()
    words = ["sh", "-c", 'cd "$HEADPOND_DIR"; echo go; exec python3 -c "$0"', rewrite]
    with running(buffer.headpond.path, "exec", "pond", "--", *words) as writer:
        while writer.poll() is None:
            if (tmp_path / "f").exists():
                data = (tmp_path / "f").read_bytes()
                seen.add((len(data), data.count(data[:1])))
            time.sleep(0.01)
    ask("wait")
    assert seen <= {(1 << 20, 1 << 20)}
    assert (tmp_path / "f").read_bytes() == bytes([40]) * (1 << 20)


def test_watch_keeps_the_newest_checkpoints_and_all_that_is_not_delivered(buffer, ask, tmp_path):
    (tmp_path / "out").touch()
    buffer.shell("""mkdir c; cd c; for n in 8 9 10 11; do mkdir -p step-$n/empty; echo $n > step-$n/data; done
                    touch -d 2001-01-01 step-1 step-8/notes.log; ln -s step-11 latest""")
    start(buffer, "c", tmp_path / "out", "--watch", "--keep=2", "--exclude=*.log")
    ask("wait", status=74)
    assert len(buffer.shell("ls c").stdout.split()) == 6
    (tmp_path / "out").unlink()
    ask("wait")
    assert buffer.shell("cd c; echo * step-8/*").stdout == "latest step-10 step-11 step-8 step-8/notes.log\n"
    assert [(tmp_path / f"out/step-{n}/data").read_text() for n in (8, 9)] == ["8\n", "9\n"]
    assert ((tmp_path / "out/step-1").exists(), (tmp_path / "out/step-9/empty").is_dir()) == (True, True)


PROGRAM = r"""
#include <assert.h>
#include <errno.h>
#include <headpond.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
  struct headpond_progress progress;
  if (!getenv("HEADPOND_DIR")) return !(headpond_stage_in("a", "b", 0) == -1 && errno == ENOTCONN);
  assert(headpond_wait(headpond_stage_in("input", "d/f", 0), NULL) == HEADPOND_DONE);
  int64_t id = headpond_stage_out("d", "output", HEADPOND_VERIFY);
  assert(id > 0 && headpond_poll(id, &progress) == HEADPOND_RUNNING);
  assert(headpond_wait(id, &progress) == HEADPOND_DONE && headpond_poll(id, NULL) == HEADPOND_DONE);
  assert(progress.files == 1 && progress.done_bytes == 1 << 20 && progress.total_bytes == 1 << 20);

  id = headpond_stage_out("d/f", "cancelled", 0);
  assert(headpond_cancel(id) == 0 && headpond_poll(id, NULL) == HEADPOND_CANCELLED);
  assert(headpond_wait(headpond_stage_out("missing", "never", 0), &progress) == HEADPOND_FAILED);
  assert(progress.failed == 1 && strstr(progress.error, "No such file"));
  assert(headpond_poll(99, NULL) == -1 && errno == ESRCH);
  assert(headpond_stage_out("../f", "x", 0) == -1 && errno == EINVAL);
  assert(headpond_stage_out("d", getenv("HEADPOND_DIR"), 0) == -1 && errno == EINVAL);
  assert(headpond_stage_out("d", NULL, 0) == -1 && headpond_stage_out("d", "x", 2) == -1 && errno == EINVAL);
}
"""


def test_program_starts_polls_and_awaits_transfers(in_buffer, compile_program, tmp_path):
    library = support.built("lib/libheadpond.so").parent
    flags = [f"-I{support.BUILD}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lheadpond", "-std=c99"]
    program = compile_program(PROGRAM, *flags)
    support.execute(program)
    (tmp_path / "input").write_bytes(os.urandom(1 << 20))
    in_buffer(program, options=["--bandwidth=2M"], cwd=tmp_path)
    assert (tmp_path / "output/f").read_bytes() == (tmp_path / "input").read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["input", "output"]


def test_slow_transfer_does_not_stand_in_for_a_watchs_last_pass(in_buffer, headpond, tmp_path):
    script = """cd "$HEADPOND_DIR"; mkdir ckpt; head -c 2M /dev/urandom > ckpt/one
        "$0" stage out --watch ckpt "$1/watched"; "$0" stage wait
        "$0" stage out --async --bandwidth 1M ckpt "$1/slow"; sleep 0.5; echo last > ckpt/two"""
    in_buffer("sh", "-ec", script, headpond.path, tmp_path)
    assert (tmp_path / "watched/two").read_text() == "last\n"


def test_keep_spares_a_file_that_grows_beside_the_checkpoints(in_buffer, headpond, tmp_path):
    script = """cd "$HEADPOND_DIR"; mkdir ckpt; watch=$("$0" stage out --watch ckpt "$1" --keep 1)
        for step in 8 9 10; do
            echo $step >> ckpt/metrics.csv; echo data > ckpt/step-$step; "$0" stage wait $watch >&2
        done; ls ckpt"""
    left = in_buffer("sh", "-ec", script, headpond.path, tmp_path / "out").stdout
    assert left.split() == ["metrics.csv", "step-10"]
    assert (tmp_path / "out/metrics.csv").read_text() == "8\n9\n10\n"
