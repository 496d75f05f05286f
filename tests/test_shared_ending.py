"""Every node holds a part of the shared files, so it stays until none needs them."""

import contextlib
import shutil

import pytest

import support
from buffers import listed, running
from groups import write_secret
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


@pytest.mark.parametrize("mishap", [":", "kill -9 $daemon; sleep 0.5"], ids=["plain", "daemon killed"])
def test_a_rank_that_starts_after_its_nodes_others_have_ended_still_takes_part(headpond, tmp_path, mishap):
    if not shutil.which("mpiexec.mpich"):
        pytest.skip("mpiexec.mpich is not installed")
    # Ranks 0 and 1 share a node. Rank 2 waits for rank 1, which waits until rank 0 has ended.
    (tmp_path / "rank").write_text(f"""
        node=n$((PMI_RANK / 2))
        export HEADPOND_RUNTIME_DIR=$HEADPOND_RUNTIME_DIR/$node
        if [ $PMI_RANK = 1 ]; then
            until {headpond.path} list | grep -q stopping; do sleep 0.1; done
            daemon=$({headpond.path} list --json | sed -n 's/.*"pid": \\([0-9]*\\).*/\\1/p'); {mishap}
        fi
        exec {headpond.path} run --shared --no-fuse --size 32M --group {tmp_path} --nodes 2 --node $node \\
            --stage-out '$HEADPOND_SHARED:{tmp_path}/out' -- sh -c 'cd "$HEADPOND_SHARED"
                [ $PMI_RANK != 2 ] || until [ -e 1 ]; do sleep 0.1; done; echo $PMI_RANK > $PMI_RANK'
    """)
    support.execute("mpiexec.mpich", "-n", 3, "sh", "-e", tmp_path / "rank", timeout=60)
    assert files_in(tmp_path / "out") == contents("0", "1", "2")


def test_run_fails_when_its_buffer_is_discarded_while_it_waits(runs, headpond, tmp_path):
    first, _ = runs(2, tmp_path / "out")
    go_on(first)
    assert support.wait_until(lambda: "stopping" in states(headpond))
    headpond("stop", "--discard", first.buffer)
    assert first.wait(60) == 74 and "nothing was staged out" in first.stderr.read()


@pytest.mark.parametrize("way", ["watch", "link"])
def test_an_early_stop_leaves_a_watch_or_a_route_through_a_link_for_the_end(shared, headpond, tmp_path, way):
    route = ["--stage-out", f"link/out:{tmp_path}/out"]
    early, late = shared(2, "--no-fuse", each=lambda i: route if i == 0 and way == "link" else [])
    early.run('mkdir out; echo n0 > out/n0; ln -s "$HEADPOND_SHARED" ../link')
    if way == "watch":
        early.stage("out", "$HEADPOND_SHARED/out", tmp_path / "out", "--watch")
    headpond("stop", early.name)
    late.run("echo n1 > out/n1")
    headpond("stop", late.name)
    await_no_buffers(headpond)
    assert files_in(tmp_path / "out") == contents("n0", "n1")


def test_what_is_written_in_a_kept_buffer_goes_out_by_a_route_that_was_done(shared, headpond, tmp_path):
    (tmp_path / "file").touch()
    routes = [f"--stage-out=$HEADPOND_SHARED/{name}:{tmp_path}/{name}" for name in ("good", "file/bad")]
    leader, other = shared(2, "--no-fuse", each=lambda i: routes if i == 0 else [])
    leader.run("mkdir file; echo old > good; touch file/bad")
    headpond("stop", other.name)
    headpond("stop", leader.name, status=74)
    assert (tmp_path / "good").read_text() == "old\n"
    (tmp_path / "file").unlink()
    leader.run("echo newer > good")
    headpond("stop", leader.name)
    await_no_buffers(headpond)
    assert (tmp_path / "good").read_text() == "newer\n"


def test_a_daemon_that_cannot_join_again_keeps_its_part(shared, headpond, tmp_path, runtime_dir):
    options = ["--no-fuse", "--secret-file", write_secret(tmp_path / "secret")]
    route = [f"--stage-out=$HEADPOND_SHARED/out:{tmp_path}/out"]
    exile, other = shared(2, *options, each=lambda i: route if i == 0 else [])
    secret = runtime_dir / exile.name / "secret"
    exile.run("mkdir out; echo n0 > out/n0")
    secret.chmod(0o644)
    exile.kill_daemon()
    assert "could not join" in headpond("stop", exile.name, status=74).stderr
    secret.chmod(0o600)
    exile.kill_daemon()
    other.run("echo n1 > out/n1")
    headpond("stop", other.name)
    await_no_buffers(headpond)
    assert files_in(tmp_path / "out") == contents("n0", "n1")


def test_a_start_that_fails_leaves_an_earlier_jobs_tree_in_its_pools(shared, headpond, tmp_path):
    pool = lambda i: ["--pool", tmp_path / f"pool{i}"]  # noqa: E731
    nodes = shared(2, "--no-fuse", each=pool)
    nodes[1].run("echo precious > f")
    for node in nodes:
        headpond("stop", node.name)
    await_no_buffers(headpond)
    (tmp_path / "large").write_bytes(b"x" * (65 << 20))
    options = [*shared.group.options("n1"), "--shared", "--no-fuse", "--job=2", *pool(1)]
    headpond("start", "n1", *options, f"--stage-in={tmp_path}/large:large", status=74)
    assert shared(2, "--no-fuse", "--job=3", each=pool)[0].run("cat f").stdout == "precious\n"
