"""Persistent buffers in a user's own store."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

import support
from buffers import Buffer, listed, parent_of, running, small_disk

FAILED, USAGE, NOT_SAVED = 1, 2, 74
PRECIOUS = "precious-results"
# As a stray store might: gives a file a name with a slash in it. It must be the only such name.
DAMAGE = """
import mmap, sys
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as pool:
    at = pool.find(b"new-" + b"victim")
    pool[at + 3] = ord("/") if at > 0 else None
"""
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


class Store:
    def __init__(self, headpond, path):
        self.headpond, self.path = headpond, path
        self.pool, self.record = path / "data/pool", path / "data/record"

    def __call__(self, *arguments, **keywords):
        return self.headpond("buffer", *arguments, **keywords)

    def show(self, name="data"):
        return json.loads(self("show", name, "--json").stdout)

    def names(self):
        return [entry["name"] for entry in json.loads(self("list", "--json").stdout)]

    def command(self, use, script, *options):
        script = f'set -e; cd "$HEADPOND_DIR"; {script}'
        return ["run", "--persistent", use, *options, "--", "bash", "-c", script, self.headpond.path]

    def job(self, use, script, *options, **keywords):
        """Runs a script in $HEADPOND_DIR. Its $0 is headpond."""
        return self.headpond(*self.command(use, script, *options), **keywords)

    def holding(self, use, script="true", *options):
        """A job that runs the script, and then waits for a line."""
        return running(self.headpond.path, *self.command(use, f"{script}; echo ready; read", *options))

    @contextlib.contextmanager
    def writer(self, *options):
        self.headpond("start", "pond", "--persistent", "data", *options)
        try:
            yield Buffer(self.headpond, "pond")
        finally:
            self.headpond("stop", "pond", "--discard", status=None)

    def damage(self):
        support.execute(sys.executable, "-c", DAMAGE, self.pool)

    def change(self, **fields):
        self.record.write_text(json.dumps(json.loads(self.record.read_text()) | fields))

    def fill(self):
        self.job("data", f"mkdir set; seq 200000 > set/{PRECIOUS}; echo small > note")

    def assert_filled(self, **keywords):
        script = f"seq 200000 | cmp - set/{PRECIOUS}; cat note; ls"
        result = self.job("data:ro", script, **keywords)
        assert result.stdout == "small\nnote\nset\n"
        return result


def finish(job):
    _, errors = job.communicate("\n", timeout=60)
    return job.returncode, errors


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
def store(headpond, tmpfs_dir, monkeypatch):
    """A store with one empty buffer, `data`."""
    monkeypatch.setenv("HEADPOND_STORE", str(tmpfs_dir / "store"))
    store = Store(headpond, tmpfs_dir / "store")
    store("create", "data", "--size", "32M")
    return store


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


def test_commits_beside_a_busy_writer_all_pass(store):
    work = "while [ ! -e stop ]; do mkdir d; seq 999 > d/f; mv d/f f; rmdir d; done"
    commits = 'for _ in 1 2 3 4 5; do "$0" buffer commit data; done; touch stop'
    store.job("data", f"({work}) & {commits}; wait $!")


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
