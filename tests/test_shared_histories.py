"""Histories of random calls from several nodes are linearizable, also under faults."""

import functools
import time

import pytest

import support
from caller import MIXES, UNMOUNTED
from chains import silenced
from linearizability import Call, fault_in, fault_in_appends
from sharing import Worker
from trials import Process, Trial

SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(2, 8))]
CALLS = 60  # Of each process in a round.
ROOT = 1


def made_up(*lines):
    """Each line is: began, ended, verb, arguments, and a value, an error's name, or "?"."""
    for serial, (began, ended, verb, *arguments, answer) in enumerate(lines):
        call = Call(str(serial), verb, arguments, began, ended, unknown=answer == "?")
        if isinstance(answer, str) and answer.startswith("E"):
            call.error = answer
        elif not call.unknown:
            call.value = answer
        yield call


FILE = [(0, 1, "create", ROOT, "a", 0o600, 7)]
TWO_DIRECTORIES = [
    (0, 1, "mkdir", ROOT, "a", 0o700, None),
    (0, 1, "mkdir", ROOT, "b", 0o700, None),
    (2, 3, "enter", ROOT, "a", 8),
    (2, 3, "enter", ROOT, "b", 9),
]
MOVE = (2, 9, "rename", ROOT, "a", ROOT, "b", "replace", None)
# A beginning, and a last call with an answer that is right and one that is wrong.
MADE_UP = {
    "two exclusive creates": (FILE, (0, 1, "create", ROOT, "a", 0o600), "EEXIST", 8),
    "one name, two files": (FILE, (0, 1, "open", ROOT, "a", 0o600), 7, 8),
    "one number, two files": (FILE, (2, 3, "create", ROOT, "b", 0o600), 8, 7),
    "stale absence": (FILE, (2, 3, "links", ROOT, "a"), ("f", 7, 1), "ENOENT"),
    "stale listing": (FILE, (2, 3, "list", ROOT), ["a"], []),
    "stale mode": (
        [*FILE, (2, 3, "chmod", ROOT, "a", 0o640, None)],
        (4, 5, "mode", ROOT, "a"),
        ("f", 7, 0o640),
        ("f", 7, 0o600),
    ),
    "stale link count": (
        [*FILE, (2, 3, "link", ROOT, "a", ROOT, "b", None)],
        (4, 5, "links", ROOT, "a"),
        ("f", 7, 2),
        ("f", 7, 1),
    ),
    "rename in two steps": (
        [*FILE, MOVE, (3, 4, "links", ROOT, "a", "ENOENT")],
        (5, 6, "links", ROOT, "b"),
        ("f", 7, 1),
        "ENOENT",
    ),
    "gap in a replaced name": (
        [*FILE, (0, 1, "create", ROOT, "b", 0o600, 8), MOVE],
        (3, 4, "links", ROOT, "b"),
        ("f", 8, 0),
        "ENOENT",
    ),
    "cycle": (
        [*TWO_DIRECTORIES, (4, 5, "rename", ROOT, "a", 9, "c", "replace", None)],
        (4, 5, "rename", ROOT, "b", 8, "c", "replace"),
        "EINVAL",
        None,
    ),
    "create in a removed directory": (
        [*TWO_DIRECTORIES, (4, 5, "rmdir", ROOT, "a", None)],
        (4, 5, "create", 8, "c", 0o600),
        "ENOENT",
        10,
    ),
    "killed call that is undone": (
        [*FILE, (2, 3, "unlink", ROOT, "a", "?"), (4, 5, "list", ROOT, [])],
        (6, 7, "list", ROOT),
        [],
        ["a"],
    ),
    "killed call that comes late": (
        [*FILE, (2, 3, "unlink", ROOT, "a", "?"), (4, 5, "list", ROOT, ["a"])],
        (6, 7, "list", ROOT),
        ["a"],
        [],
    ),
    "lost update": ([(0, 1, "count", "flock", 0)], (0, 1, "count", "flock"), 1, 0),
}


@pytest.mark.parametrize("case", MADE_UP)
def test_the_checker_tells_a_right_answer_from_a_wrong_one(case):
    before, last, right, wrong = MADE_UP[case]
    assert fault_in(made_up(*before, (*last, right)), ROOT) is None
    assert "no order allows" in fault_in(made_up(*before, (*last, wrong)), ROOT)


def test_the_checker_refuses_appends_that_are_lost_doubled_or_out_of_order():
    appends = list(made_up((0, 1, "append", None), (2, 3, "append", None), (0, 1, "append", "?")))
    assert fault_in_appends(appends, "01") is None and fault_in_appends(appends, "012") is None
    assert "lacks" in fault_in_appends(appends, "02")
    assert "twice" in fault_in_appends(appends, "011")
    assert "lies before" in fault_in_appends(appends, "10")


def test_the_model_allows_what_tmpfs_does(tmpfs_dir, tmp_path):
    """One call at a time, since on tmpfs a link count changes a moment before the name does."""
    processes = [Process(f"p{i}", lambda: Worker(tmpfs_dir).wait_until_ready()) for i in range(3)]
    trial = Trial(processes, tmp_path, seed=1, turns=str(tmp_path / "turns"))
    try:
        for mix in [*MIXES] * 2:
            trial.begin()
            trial.work(mix, 6 * CALLS)
            trial.check()
    finally:
        for process in trial.living():
            process.worker.close()
    errors = {error for verb, error in trial.answers if verb == "rename"}
    assert errors >= {None, "ENOENT", "EEXIST", "EINVAL"}


@pytest.fixture
def begin_trial(tmp_path):
    """On each node, one process with the preload. With FUSE, two nodes also have one without."""

    def begin(nodes, seed, doubtful=()):
        processes = [Process(node.name, node.worker, node) for node in nodes]
        for node in nodes[:2] if nodes[0].status()["fuse"] else []:
            processes.append(Process(f"{node.name}-fuse", functools.partial(node.worker, True), node, True))
        return Trial(processes, tmp_path, seed, doubtful)

    return begin


def fuse_if_possible():
    return ["--no-fuse"] if support.why_no_fuse() else []


def check_pools(trial, nodes, scratch):
    for process in trial.living():
        process.worker.close()
    for node in nodes:
        pool = node.status()["pool"]
        with silenced(node):
            support.execute("cp", "--sparse=always", pool, scratch / "copy")
        node.headpond("check", scratch / "copy")
    print(sorted(trial.answers.items(), key=str))


@pytest.mark.parametrize("seed", SEEDS)
def test_calls_from_three_nodes_are_linearizable(shared, begin_trial, tmpfs_dir, seed):
    nodes = shared(3, *fuse_if_possible())
    trial = begin_trial(nodes, seed)
    for mix in [*MIXES] * 2:
        trial.begin()
        trial.work(mix, CALLS)
        trial.check()
    assert all(node.status()["shared"]["leases_recalled"] > 0 for node in nodes)
    check_pools(trial, nodes, tmpfs_dir)


@pytest.mark.parametrize("seed", SEEDS)
def test_they_are_when_one_node_has_had_a_directory_to_itself(shared, begin_trial, tmpfs_dir, seed):
    nodes = shared(3, *fuse_if_possible())
    trial = begin_trial(nodes, seed)
    for mix in "directories", "names":
        trial.begin()
        for anchor in trial.anchors:
            alone = trial.random.choice([process for process in trial.makers if process.name != anchor])
            assert trial.take_over(alone, anchor)
            trial.work(mix, CALLS, [alone], [anchor])
        trial.work(mix, CALLS)
        trial.check()
    check_pools(trial, nodes, tmpfs_dir)


@pytest.mark.parametrize("seed", SEEDS)
def test_they_are_when_programs_and_daemons_are_killed(shared, begin_trial, tmpfs_dir, seed):
    nodes = shared(3, *fuse_if_possible())
    trial = begin_trial(nodes, seed, doubtful=UNMOUNTED)
    for mix in MIXES:
        trial.begin()
        trial.launch(mix, CALLS)
        trial.let_pass(trial.random.randrange(CALLS))
        trial.kill(trial.random.choice(trial.living()))
        trial.let_pass(trial.random.randrange(CALLS))
        trial.kill_daemon(trial.random.choice(nodes))
        trial.work(mix, CALLS // 2)
        trial.check()
    check_pools(trial, nodes, tmpfs_dir)


@pytest.mark.parametrize("seed", SEEDS)
def test_they_are_under_delay_loss_and_partitions(shared, begin_trial, tmpfs_dir, seed):
    nodes = shared.on_network(3, "--sync-timeout", "1", *fuse_if_possible(), seed=seed)
    trial, network = begin_trial(nodes, seed, doubtful={"EIO"}), shared.network
    for mix in MIXES:
        trial.begin()
        network.delay = trial.random.uniform(0.001, 0.005)
        trial.launch(mix, CALLS)
        trial.let_pass(trial.random.randrange(CALLS))
        network.loss = 0.02
        trial.let_pass(CALLS // 2)
        network.cut = {trial.random.randrange(3)}
        assert support.wait_until(lambda: trial.has_seen("EIO") or trial.is_over(), 60), trial.stuck()
        time.sleep(trial.random.random())
        network.heal()
        trial.land()
        trial.check()
    assert network.dropped > 0
    check_pools(trial, nodes, tmpfs_dir)


def test_the_check_fails_when_leases_are_not_recalled(shared, begin_trial):
    trial = begin_trial(shared(3, "--no-fuse", env={"HEADPOND_TEST_NO_RECALL": "1"}), seed=1)
    trial.begin()
    trial.work("files", CALLS)
    assert "no order allows" in trial.fault()
