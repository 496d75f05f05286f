"""Persistent buffers in a user's own store."""

import contextlib
import json
import os
import re

import pytest

import support
from buffers import Buffer, listed
from stores import FAILED, NOT_SAVED, PRECIOUS, USAGE, finish


def test_later_runs_find_what_a_writer_left(store, fuse_options):
    store.job("data", 'echo one > log; test "$HEADPOND_PERSISTENT_data" = "$PWD"', *fuse_options)
    store.job("data", "echo two >> log", *fuse_options)
    assert store.job("data:ro", "cat log", *fuse_options).stdout == "one\ntwo\n"
    shown = store.show()
    assert (shown["state"], shown["writer"], shown["readers"]) == ("verified", None, [])
    store("destroy", "data")
    assert list(store.path.iterdir()) == []


def test_an_ordinary_user_keeps_one_in_the_state_directory(unprivileged, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    create = ["bin/headpond", "buffer", "create", "mine", "--size", "16M", "--json"]
    if os.geteuid() == 0:
        assert "not in the group" in unprivileged(*create, "--group", "0", status=USAGE).stderr
    assert "/.local/state/headpond/buffers/mine/" in json.loads(unprivileged(*create).stdout)["pool"]
    run = ["bin/headpond", "run", "--no-fuse", "--persistent"]
    commit = f'echo kept > "$HEADPOND_DIR/f"; {unprivileged.copy("bin/headpond")} buffer commit mine'
    unprivileged(*run, "mine", "--", "sh", "-c", commit)
    assert unprivileged(*run, "mine:ro", "--", "sh", "-c", 'cat "$HEADPOND_DIR/f"').stdout == "kept\n"


@pytest.fixture
def run_with_anothers_directory(unprivileged, monkeypatch):
    """Runs a job in an ordinary user's buffer, in which root in a user namespace has made `theirs`."""
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    unprivileged("bin/headpond", "buffer", "create", "mine", "--size", "16M")

    def run(script, *options, **keywords):
        command = ["sh", "-c", f'cd "$HEADPOND_DIR" && {script}']
        words = ["run", "--no-fuse", "--persistent", "mine", *options, "--", *command]
        return unprivileged("bin/headpond", *words, **keywords)

    if run("unshare -r true", status=None).returncode != 0:
        pytest.skip("ordinary users have no user namespaces")
    run("unshare -r mkdir -m 777 theirs")
    return run


def test_what_root_in_a_user_namespace_wrote_is_kept(run_with_anothers_directory):
    assert run_with_anothers_directory("ls").stdout == "theirs\n"


def test_staging_in_leaves_the_modes_of_the_root_and_of_anothers_directory(
    run_with_anothers_directory, unprivileged
):
    source = unprivileged.copy("bin/headpond").parent.parent / "source"
    for directory in (source, source / "theirs", source / "new"):
        directory.mkdir(mode=0o700)
        unprivileged.own(directory)
    shown = run_with_anothers_directory("stat -c %a . theirs new", "--stage-in", f"{source}:.")
    assert shown.stdout.split() == ["2775", "2777", "700"]


def test_staging_works_on_one_that_is_used_alone(store, tmp_path):
    (tmp_path / "input").write_text("staged\n")
    store.job("data", "true", "--stage-in", tmp_path / "input")
    store.job("data:ro", "true", "--stage-out", f"input:{tmp_path}/output")
    assert (tmp_path / "output").read_text() == "staged\n"
    assert "read-only" in store.job("data:ro", "true", "--stage-in", tmp_path / "input", status=USAGE).stderr
    late = store.job("data:ro", f'"$0" stage in {tmp_path}/input again', status=USAGE)
    assert "data is read-only" in late.stderr


def test_many_read_at_once_and_keep_a_writer_out(store):
    store.fill()
    before = store.pool.read_bytes()
    with contextlib.ExitStack() as stack:
        script = f"seq 200000 | cmp - set/{PRECIOUS}"
        readers = [stack.enter_context(store.holding("data:ro", script)) for _ in range(3)]
        holders = [reader["holder"] for reader in store.show()["readers"]]
        assert len(set(holders)) == 3
        refusal = store.job("data", "true", status=FAILED).stderr
        assert "is being read by" in refusal and all(holder in refusal for holder in holders)
        assert "is being read by" in store("destroy", "data", status=FAILED).stderr
        assert [finish(reader) for reader in readers] == [(0, "")] * 3
    assert store.pool.read_bytes() == before
    store.job("data", "rm note")


def test_a_reader_can_change_nothing_by_either_route(store, needs_fuse):
    store.fill()
    attempts = ["touch new", "rm note", "mv note other", "chmod 0 note", "truncate -s 0 note", "mkdir d"]
    script = "".join(f"! {way} {attempt}; " for way in ("", "env -u LD_PRELOAD") for attempt in attempts)
    result = store.job("data:ro", script + 'grep " $PWD ro," /proc/self/mountinfo', env={"LC_ALL": "C"})
    assert result.stderr.count("Read-only file system") == 2 * len(attempts)
    store.assert_filled()


def test_a_writer_keeps_all_others_out_and_they_hear_who_it_is(store, headpond):
    with store.writer() as pond:
        record = json.loads(store.record.read_text())
        assert (record["state"], record["writer"]["uid"]) == ("unverified", os.geteuid())
        for use in ("data", "data:ro"):
            assert "is being written by the buffer pond (" in store.job(use, "true", status=FAILED).stderr
        assert "the buffer pond" in store("destroy", "data", status=FAILED).stderr
        assert "the buffer pond" in store("list").stdout
        assert pond.status()["persistent"] == {"name": "data", "mode": "rw", "retained_bytes": 0}
        assert [buffer["name"] for buffer in listed(headpond)] == ["pond"]


def test_commit_frees_deleted_space_and_moves_the_checkpoint(store, headpond, tmp_path):
    (tmp_path / "large").write_bytes(os.urandom(18 << 20))
    store.job("data", "true", "--stage-in", tmp_path / "large")
    with store.writer() as pond:
        pond.shell("rm large")
        assert support.wait_until(lambda: pond.status()["persistent"]["retained_bytes"] >= 18 << 20)
        assert "headpond buffer commit data" in headpond("status", "pond").stdout
        assert (
            "headpond buffer commit data" in pond.stage("in", tmp_path / "large", "second", status=74).stderr
        )
        store("commit", "data")
        pond.stage("in", tmp_path / "large", "second")
        pond.shell(
            f"{headpond.path} buffer commit data; rm second; touch new-victim", env={"HEADPOND_STORE": ""}
        )
        store.damage()
        headpond("stop", "pond", status=NOT_SAVED)
    assert store.job("data:ro", f"cmp second {tmp_path}/large; ls").stdout == "second\n"


def test_commits_beside_a_busy_writer_all_pass(store):
    work = "while [ ! -e stop ]; do mkdir d; seq 999 > d/f; mv d/f f; rmdir d; done"
    commits = 'for _ in 1 2 3 4 5; do "$0" buffer commit data; done; touch stop'
    store.job("data", f"({work}) & {commits}; wait $!")


def test_expiry_spares_a_buffer_in_use_and_one_that_is_extended(store):
    assert store.show()["expires"] is None
    store("create", "other", "--size", "16M", "--lifetime", " 1.5 Days")
    other = store.show("other")
    assert other["expires"] - other["created"] == pytest.approx(36 * 3600, abs=60)

    store.change(expires=1)
    store("extend", "data", "--lifetime", "2w")
    with store.holding("data:ro") as reader:
        store.change(expires=1)
        assert store.names() == ["data", "other"]
        assert "expired at" in store.job("data:ro", "true", status=FAILED).stderr
        assert finish(reader)[0] == 0
    assert "data expired at" in store("list").stderr
    assert [path.name for path in store.path.iterdir()] == ["other"]


@pytest.mark.parametrize(
    ("fields", "diagnosis"), [({"version": 2}, "newer"), ({"state": "?"}, "not the record")]
)
def test_a_record_that_is_newer_or_broken_is_refused_untouched(store, fields, diagnosis):
    store.change(expires=1, **fields)
    before = {path: (path.stat().st_ctime_ns, path.stat().st_ino) for path in store.path.rglob("*")}
    for words in (["show"], ["destroy"], ["commit"], ["extend", "--lifetime=1d"], ["create", "--size=16M"]):
        assert diagnosis in store(*words, "data", status=FAILED).stderr
    assert diagnosis in store("list", status=FAILED).stderr
    assert diagnosis in store.job("data", "true", status=FAILED).stderr
    assert {path: (path.stat().st_ctime_ns, path.stat().st_ino) for path in store.path.rglob("*")} == before


def test_other_files_in_the_store_are_left_alone(store):
    (store.path / "notes").mkdir()
    for name in ("notes/pool", "plain"):
        (store.path / name).write_text("mine")
    assert store.names() == ["data"]
    assert "not a persistent buffer" in store("create", "notes", "--size", "16M", status=FAILED).stderr
    store("create", "plain", "--size", "16M", status=FAILED)
    store("destroy", "notes", status=FAILED)
    assert [path.read_text() for path in [*(store.path / "notes").iterdir(), store.path / "plain"]] == [
        "mine"
    ] * 2


@pytest.mark.parametrize("name", ["", "..", "../x", "a/b", ".hidden", "a b", "a\nb", "é", "$(x)", "x" * 65])
def test_odd_names_are_refused(store, name):
    assert "cannot be a persistent buffer's name" in store("create", name, "--size=16M", status=USAGE).stderr
    store("destroy", name, status=USAGE)
    store.job(name, "true", status=USAGE)


@pytest.mark.parametrize(
    ("words", "status", "diagnosis"),
    [
        ("buffer create data --size 16M", FAILED, "exists already"),
        ("buffer create new --size 1M", USAGE, "between 16 MiB"),
        ("buffer create new --size lots", USAGE, "not a size"),
        ("buffer create new --size 8T", FAILED, "smaller size"),
        ("buffer create new --size 16M --lifetime 30", USAGE, "not a lifetime"),
        ("buffer create new --size 16M --group no-such-group", USAGE, "no group"),
        ("start pond --persistent new", FAILED, "headpond buffer create new"),
        ("start pond --persistent data:wo", USAGE, "NAME:ro"),
        ("start pond --persistent data --persistent data:ro", USAGE, "named twice"),
        ("start pond --persistent a-b --persistent a.b", USAGE, "HEADPOND_PERSISTENT_a_b"),
        ("start pond --persistent data --replicas 1", USAGE, "with replicas"),
        ("start pond --persistent data --size 16M --no-fuse", USAGE, "without FUSE"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(store, headpond, words, status, diagnosis):
    assert diagnosis in headpond(*words.split(), status=status).stderr
    assert [path.name for path in store.path.iterdir()] == ["data"]
    assert listed(headpond) == []


def test_a_store_may_have_any_path(headpond, tmpfs_dir):
    where = ["--store", tmpfs_dir / os.fsdecode(b"a 'b'\n%41\xff")]
    headpond("buffer", "create", "data", "--size", "16M", *where)
    run = ["run", "--persistent", "data", *where, "--"]
    headpond(*run, headpond.path, "buffer", "commit", "data")
    assert "is being written by" in headpond(*run, headpond.path, *run, "true", status=FAILED).stderr


def test_several_lie_beside_a_scratch_buffer(store, headpond, needs_fuse):
    store.fill()
    long = "out-1." + "x" * 58
    store("create", long, "--size", "16M")
    script = f"""
        data=$HEADPOND_PERSISTENT_data; out=$HEADPOND_PERSISTENT_{re.sub("[-.]", "_", long)}
        test -z "$(ls)"; test "$(stat -c %d . "$data" "$out" | sort -u | wc -l)" = 3
        cp "$data/set/{PRECIOUS}" copy; mv copy "$out"; test ! -e copy
        (cd "$data/set"; cat ../note); cat < "$data/note" > local; cat local >> "$out/log"
        touch "$data/new" 2> /dev/null && exit 9
        "$0" stage in "$data/note" staged > /dev/null; cmp staged local
        "$0" buffer commit {long}
    """
    assert store.job("data:ro", script, "--persistent", long).stdout == "small\n"
    assert store.job(f"{long}:ro", "seq 200000 | cmp - copy; cat log").stdout == "small\n"


def test_exec_reaches_one_that_lies_beside_without_fuse(store, headpond, needs_fuse):
    with store.writer("--size", "16M") as pond:
        [beside] = pond.status()["beside"]
        assert (beside["name"], beside["mode"], beside["buffer"]) == ("data", "rw", "pond.data")
        variables = json.loads(headpond("env", "pond", "--json").stdout)
        assert variables["HEADPOND_PERSISTENT_data"] == beside["mount"] != variables["HEADPOND_DIR"]
        direct = Buffer(headpond, "pond.data")
        daemon = direct.status()["pid"]
        direct.shell(f"kill -STOP {daemon}; echo direct > file; kill -CONT {daemon}")
        assert pond.shell('cat "$HEADPOND_PERSISTENT_data/file"').stdout == "direct\n"
        pond.shell('touch "$HEADPOND_PERSISTENT_data/new-victim"')
        store.damage()
        assert "failed verification" in headpond("stop", "pond", status=NOT_SAVED).stderr
    assert listed(headpond) == []


def test_a_run_that_cannot_have_them_all_holds_none(store, headpond, needs_fuse):
    store("create", "first", "--size", "16M")
    with store.writer():
        assert "the buffer pond" in store.job("first", "true", "--persistent", "data", status=FAILED).stderr
        assert [buffer["name"] for buffer in listed(headpond)] == ["pond"]
        assert json.loads((store.path / "first/record").read_text())["writer"] is None


def test_the_ranks_of_a_launch_are_one_writer(store, monkeypatch):
    monkeypatch.setenv("PMIX_NAMESPACE", "one launch")
    with store.holding("data", "echo 0 >> ranks") as first:
        store.job("data", "echo 1 >> ranks")
        assert finish(first) == (0, "")
    assert store.job("data:ro", "cat ranks").stdout == "0\n1\n"
