"""`headpond run`: its exit status, its signals, and every way in which it can end."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import support
from buffers import listed, parent_of, running

WRITE = 'mkdir "$HEADPOND_DIR/out" && echo saved > "$HEADPOND_DIR/out/file"'
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
}


@pytest.fixture
def job(headpond, tmp_path):
    """The words of a run whose script first writes a file, which is staged out to `job.result`."""

    def words(script, *options):
        stage_out = f"out:{tmp_path}/results"
        run = [headpond.path, "run", "--size", "64M", "--stage-out", stage_out, *options]
        return [*run, "--", "sh", "-c", f"{WRITE}; {script}"]

    words.result = tmp_path / "results/file"
    return words


def test_stages_in_runs_and_stages_out_leaving_nothing(in_buffer, tmp_path, runtime_dir):
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs/a").write_text("one\n")
    script = 'cd "$HEADPOND_DIR" && mkdir ckpt && cat in/a inputs/a > ckpt/b && pwd'
    options = ["--stage-in", "inputs:in", "--stage-in", "inputs", "--stage-out", "ckpt:results"]
    done = in_buffer("sh", "-c", script, options=options, cwd=tmp_path)
    assert (tmp_path / "results/b").read_text() == "one\none\n"
    assert done.stderr == ""
    assert done.stdout.startswith("/tmp/")
    assert not os.path.lexists(done.stdout.strip())
    assert support.leftovers(runtime_dir, tmp_path) == []
    assert list(runtime_dir.iterdir()) == []


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -USR1 $$", 128 + signal.SIGUSR1)])
def test_failed_command_gives_its_status_and_is_staged_out(job, script, status):
    support.execute(*job(script), status=status)
    assert job.result.read_text() == "saved\n"


def test_command_that_cannot_run_gives_the_shells_statuses(headpond, tmp_path):
    assert "no-such-program" in headpond("run", "--", "no-such-program", status=127).stderr
    assert "Permission denied" in headpond("run", "--", tmp_path, status=126).stderr


def test_command_gets_its_words_input_and_preloads_untouched(headpond):
    script = 'cat; printf "%s|" "$@" "${LD_PRELOAD##*:}"'
    words = ["--size", "--", "$(x) y", ""]
    done = headpond(
        "run", "--", "sh", "-c", script, "-", *words, stdin="in|", env={"LD_PRELOAD": "libm.so.6"}
    )
    assert done.stdout == "in|--size|--|$(x) y||libm.so.6|"


def test_command_inherits_no_descriptor_or_signal_setting_of_ours(headpond):
    script = ["env", "-i", "sh", "-c", "ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status"]
    assert headpond("run", "--", *script).stdout == support.execute(*script).stdout


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signal_is_forwarded_and_what_its_handler_writes_is_staged_out(job, name):
    handler = f"""trap 'echo late > "$HEADPOND_DIR/out/file"; exit 9' {name}"""
    with running(*job(f"{handler}; echo ready; while :; do sleep 0.02; done")) as run:
        run.send_signal(signal.Signals[f"SIG{name}"])
        assert run.wait(60) == 9
    assert job.result.read_text() == "late\n"


def test_interrupt_from_the_terminal_arrives_once(headpond):
    script = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
raise SystemExit(2 if signal.sigtimedwait([signal.SIGINT], 0.3) else 1)
"""
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(headpond.path, ["headpond", "run", "--", sys.executable, "-c", script])
    with open(terminal, "rb+", buffering=0) as screen:
        assert b"ready" in screen.readline()
        screen.write(b"\x03")
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1


def test_terminating_every_process_of_the_job_still_stages_out(job, headpond):
    with running(*job("echo ready; sleep 60")) as run:
        daemon = listed(headpond)[0]["pid"]
        for pid in (parent_of(daemon), daemon, -run.pid):
            os.kill(pid, signal.SIGTERM)
        assert run.wait(60) == 128 + signal.SIGTERM
    assert job.result.read_text() == "saved\n"


@pytest.mark.parametrize("victim", ["run", "process group", "guard"])
def test_killed_run_still_stages_out_and_leaves_nothing(job, fuse_options, victim, runtime_dir, tmp_path):
    with running(*job('setsid sleep 60 & echo "$PPID $HEADPOND_DIR"; sleep 60', *fuse_options)) as run:
        guard, mount = run.first_line.split()
        os.kill({"run": run.pid, "process group": -run.pid, "guard": int(guard)}[victim], signal.SIGKILL)
        assert support.wait_until(lambda: not support.leftovers(runtime_dir, tmp_path))
    assert job.result.read_text() == "saved\n"
    assert not os.path.lexists(mount)


@pytest.mark.parametrize("verb", [["run", "--", "sleep", "60"], ["start", "pond"]])
def test_kill_before_the_buffer_is_ready_leaves_nothing(headpond, verb, runtime_dir, tmp_path):
    words = [headpond.path, verb[0], "--size", "1G", "--prefault", "--stage-out", ".:results", *verb[1:]]
    with subprocess.Popen(words, cwd=tmp_path) as command:
        assert support.wait_until(lambda: list(runtime_dir.glob("*/state")))
        command.kill()
    assert support.wait_until(lambda: not support.leftovers(runtime_dir, tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_killed_run_ends_a_command_that_ignores_termination(job, runtime_dir, tmp_path):
    with running(*job("trap '' TERM; echo ready; sleep 60")) as run:
        run.kill()
        assert support.wait_until(lambda: not support.leftovers(runtime_dir, tmp_path))
    assert job.result.read_text() == "saved\n"


@pytest.mark.parametrize("keeper_too", [False, True])
def test_data_is_staged_out_though_the_daemon_was_killed(job, headpond, fuse_options, keeper_too):
    with running(*job("echo ready; read line", *fuse_options)) as run:
        daemon = listed(headpond)[0]["pid"]
        for pid in [parent_of(daemon)] * keeper_too + [daemon]:
            os.kill(pid, signal.SIGKILL)
        assert run.communicate("go\n", 60)[1] == ""
        assert run.returncode == 0
    assert job.result.read_text() == "saved\n"


def test_buffer_of_a_running_job_is_not_stopped_by_mistake(job, headpond):
    with running(*job("echo ready; read line")) as run:
        assert "in use" in headpond("stop", listed(headpond)[0]["name"], status=1).stderr
        run.communicate("go\n", 60)
    assert job.result.read_text() == "saved\n"


def test_commands_inside_a_job_need_no_name(in_buffer, headpond, tmp_path):
    (tmp_path / "a").write_text("text")
    script = '"$0" stage in a b >&2 && "$0" stage out "$HEADPOND_DIR/b" c >&2 && "$0" status --json'
    status = json.loads(in_buffer("sh", "-c", script, headpond.path, cwd=tmp_path).stdout)
    assert (tmp_path / "c").read_text() == "text"
    assert status["size_bytes"] == 256 << 20


def test_run_inside_a_run_has_its_own_buffer_and_a_daemon_without_the_preload(headpond):
    inner = 'ls -A "$HEADPOND_DIR"; echo "$LD_PRELOAD"; "$0" status --json; read line'
    script = 'touch "$HEADPOND_DIR/outer"; "$0" run --size 32M -- sh -c "$1" "$0"'
    with running(headpond.path, "run", "--", "sh", "-c", script, headpond.path, inner) as run:
        assert run.first_line == str(support.built("lib/libheadpond.so"))
        buffers = listed(headpond)
        assert len({buffer["mount"] for buffer in buffers}) == 2
        for buffer in buffers:
            assert "libheadpond.so" not in Path(f"/proc/{buffer['pid']}/maps").read_text()
        run.communicate("go\n", 60)


@pytest.mark.parametrize("launcher", ["mpiexec.mpich", "mpiexec.openmpi"])
def test_ranks_on_a_node_share_one_buffer_until_the_last_ends(launcher, headpond, fuse_options, tmp_path):
    if not shutil.which(launcher):
        pytest.skip(f"{launcher} is not installed")
    script = """
        rank=${PMI_RANK:-$OMPI_COMM_WORLD_RANK} results=$PWD/results
        cd "$HEADPOND_DIR" && mkdir -p out && echo $rank >> in && touch out/$rank
        until [ -e out/0 ] && [ -e out/1 ] && [ -e out/2 ]; do sleep 0.02; done
        [ $rank != 2 ] || { sleep 0.3; [ ! -e "$results" ] && sort in > out/last; }
    """
    (tmp_path / "in").write_text("staged once\n")
    run = [
        headpond.path,
        "run",
        "--size",
        "64M",
        "--stage-in",
        "in",
        "--stage-out",
        "out:results",
        *fuse_options,
    ]
    support.execute(launcher, "-n", 3, *run, "--", "sh", "-c", script, cwd=tmp_path, env=OPEN_MPI, timeout=30)
    assert (tmp_path / "results/last").read_text() == "0\n1\n2\nstaged once\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two processors")
def test_daemon_is_not_bound_to_the_first_ranks_core(headpond):
    cores = os.sched_getaffinity(0)
    rank = ["env", "PMIX_NAMESPACE=one", "taskset", "-c", min(cores), headpond.path]
    with running(*rank, "run", "--", "sh", "-c", "echo $$; read line") as run:
        assert os.sched_getaffinity(int(run.first_line)) == {min(cores)}
        assert os.sched_getaffinity(listed(headpond)[0]["pid"]) == cores


def test_ranks_that_come_and_go_at_any_moment_lose_nothing(headpond, tmp_path):
    rank = 'mkdir -p "$HEADPOND_DIR/out" && touch "$HEADPOND_DIR/out/$0"'
    script = """
        for lane in 1 2 3 4; do
          for turn in 1 2 3 4 5; do
            "$0" run --size 16M --stage-out out:results -- sh -c "$1" $lane.$turn || echo failed
          done &
        done; wait
    """
    done = support.execute(
        "sh", "-c", script, headpond.path, rank, cwd=tmp_path, env={"PMIX_NAMESPACE": "one"}
    )
    assert done.stdout + done.stderr == ""
    assert len(list((tmp_path / "results").iterdir())) == 20


def test_mount_path_depends_on_the_launch_alone(headpond):
    def mount_for(step):
        env = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": 2}
        return headpond("run", "--", "printenv", "HEADPOND_DIR", env=env).stdout

    assert mount_for(0) == mount_for(0) != mount_for(1)


def test_ordinary_user_without_fuse_is_told_once_and_goes_on(unprivileged):
    if os.geteuid() != 0 or os.stat("/dev/fuse").st_mode & 0o006:
        pytest.skip("needs a user who may not open /dev/fuse")
    script = f'{WRITE}; env -i test -f "$HEADPOND_DIR"'
    words = ["run", "--size", "64M", "--stage-out", "out:results", "--", "sh", "-c", script]
    done = unprivileged("bin/headpond", *words)
    assert done.stderr.count("going on without FUSE") == 1
    assert (unprivileged.copy("bin/headpond").parents[1] / "results/file").read_text() == "saved\n"
