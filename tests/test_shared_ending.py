"""Every node holds a part of the shared files, so it stays until none needs them."""

import contextlib

import pytest

import support
from buffers import listed, running
from losses import declare, destroy
from slurm_jobs import files_in

SCRIPT = """
until cd "$HEADPOND_SHARED" && mkdir -p out; do sleep 0.1; done 2>/dev/null
echo "$1" > "out/$1"; sync "out/$1"; cd /
echo "${HEADPOND_STATE%/*}"; read -r go; eval "$go"
"""


def states(headpond):
    return sorted(buffer["state"] for buffer in listed(headpond))


def await_no_buffers(headpond):
    assert support.wait_until(lambda: not listed(headpond), 60), listed(headpond)


def contents(*names):
    return {name: f"{name}\n" for name in names}


def go_on(run, command=":"):
    run.stdin.write(command + "\n")
    run.stdin.flush()


@pytest.fixture
def runs(group, headpond):
    """Starts `headpond run` on each node. Each writes out/NODE, and then runs a line that it is given."""
    stack = contextlib.ExitStack()

    def start(count, destination, *options):
        group.count = count
        words = ["--shared", "--size", "64M", "--no-fuse"]
        words += ["--stage-out", f"$HEADPOND_SHARED/out:{destination}"]
        started = []
        for node in (f"n{index}" for index in range(count)):
            command = [headpond.path, "run", *group.options(node), *words, *options, "--", "bash", "-c"]
            started.append(stack.enter_context(running(*command, f"echo up; {SCRIPT}", "-", node)))
        for run in started:
            run.buffer = run.stdout.readline().strip().rpartition("/")[2]
            group.names.add(run.buffer)
        return started

    with stack:
        yield start
        group.stop()


def test_run_serves_until_the_last_program_has_ended(runs, headpond, tmp_path):
    first, second, last = runs(3, tmp_path / "out")
    go_on(first)
    go_on(second)
    assert support.wait_until(lambda: states(headpond) == ["running", "stopping", "stopping"])
    assert not (tmp_path / "out").exists()
    go_on(last, 'cd "$HEADPOND_SHARED/out"; cat n0 n1 > both')
    assert [run.wait(60) for run in (first, second, last)] == [0, 0, 0]
    assert files_in(tmp_path / "out") == contents("n0", "n1", "n2") | {"both": "n0\nn1\n"}
    assert not listed(headpond)


def test_all_are_kept_when_shared_files_cannot_be_staged_out(runs, headpond, tmp_path):
    (tmp_path / "in the way").touch()
    started = runs(2, tmp_path / "in the way/out")
    for run in started:
        go_on(run)
    assert [run.wait(60) for run in started] == [74, 74] and states(headpond) == ["kept", "kept"]
    (tmp_path / "in the way").unlink()
    headpond("stop", started[0].buffer, status=None)
    headpond("stop", started[1].buffer, status=None)
    await_no_buffers(headpond)
    assert files_in(tmp_path / "in the way/out") == contents("n0", "n1")


def test_run_gives_up_waiting_for_a_silent_node(runs, headpond, tmp_path):
    survivor, victim = runs(2, tmp_path / "out", "--sync-timeout", 6)
    headpond("exec", survivor.buffer, "--", "sh", "-c", 'cd "$HEADPOND_SHARED/out" && rm n1 && ls')
    destroy(headpond, victim.buffer)
    go_on(survivor)
    assert survivor.wait(120) == 74
    assert f"headpond lost --buffer {survivor.buffer} n1" in survivor.stderr.read()
    headpond("lost", "--buffer", survivor.buffer, "n1")
    if listed(headpond):
        headpond("stop", survivor.buffer, status=None)
    await_no_buffers(headpond)
    assert files_in(tmp_path / "out") == contents("n0")


def test_a_stand_in_serves_until_the_end_and_goes_with_the_rest(runs, headpond, tmp_path):
    victim, early, late = runs(3, tmp_path / "out", "--replicas", 1)
    go_on(early)
    assert support.wait_until(lambda: "stopping" in states(headpond))
    destroy(headpond, victim.buffer)
    headpond("lost", "--buffer", late.buffer, "n0")
    go_on(late)
    assert [early.wait(60), late.wait(60)] == [0, 0]
    assert files_in(tmp_path / "out") == contents("n0", "n1", "n2")
    await_no_buffers(headpond)


def test_buffers_can_be_stopped_one_after_another(shared, headpond, tmp_path):
    routes = ["--stage-out", f"$HEADPOND_SHARED/out:{tmp_path}/out", "--stage-out", f"own:{tmp_path}/own"]
    nodes = shared(11, "--no-fuse", size="16M", each=lambda i: routes if i == 0 else [])
    for node in nodes:
        node.run(f"mkdir -p out; echo {node.name} > out/{node.name}; echo first > ../own")
    for node in nodes[:-1]:
        assert "goes on serving the shared tree" in headpond("stop", node.name).stderr
    assert (tmp_path / "own").read_text() == "first\n" and not (tmp_path / "out").exists()
    (tmp_path / "own").write_text("edited")
    nodes[0].kill_daemon()
    nodes[-1].run("cp out/n3 out/copy")
    assert headpond("stop", nodes[-1].name).stderr == ""
    assert files_in(tmp_path / "out") == contents(*(node.name for node in nodes)) | {"copy": "n3\n"}
    await_no_buffers(headpond)
    assert (tmp_path / "own").read_text() == "edited"


def test_the_last_stop_tells_of_another_nodes_failure(shared, headpond, tmp_path):
    (tmp_path / "file").touch()
    route = ["--stage-out", f"$HEADPOND_SHARED/out:{tmp_path}/file/out"]
    _, n1 = shared(2, "--no-fuse", each=lambda i: route if i == 0 else [])
    n1.run("echo data > out")
    headpond("stop", "n0")
    assert "could not be staged out from n0" in headpond("stop", "n1", status=74).stderr
    (tmp_path / "file").unlink()
    headpond("stop", "n0")
    await_no_buffers(headpond)
    assert (tmp_path / "file/out").read_text() == "data\n"


def test_a_stopped_buffer_ends_once_the_last_is_declared_lost(shared, headpond):
    n0, _ = shared(2, "--no-fuse")
    headpond("stop", "n0")
    destroy(headpond, "n1")
    declare(n0, "n1")
    await_no_buffers(headpond)
