"""`headpond stage`: manifests, filters, skipping and resuming, rates, and several nodes of one job."""

import contextlib
import json
import os
import pty
import subprocess
import time

import pytest

import support
from buffers import listed, started

MIB = 1 << 20


@pytest.fixture
def buffer(headpond):
    with started(headpond, "--no-fuse") as one:
        yield one


def totals(done):
    return json.loads(done.stdout)


def files_in(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())


def test_manifests_of_both_kinds_stage_a_job_in_and_out(in_buffer, tmp_path):
    (tmp_path / "tree").mkdir()
    for name in ("a b", "c", "tree/d"):
        (tmp_path / name).write_text(name)
    (tmp_path / "in").write_bytes(
        b'\xef\xbb\xbf# inputs\r\n"a b"\t/unifyfs/x/a\r\n\r\nc /unifyfs/x/\r\ntree x/t'
    )
    (tmp_path / "out-7").write_text("$DW_JOB_PRIVATE/x results-%j\n")
    in_buffer("true", options=["--stage-in=@in", "--stage-out=@out-%j", "--expand=j=7"], cwd=tmp_path)
    assert files_in(tmp_path / "results-7") == ["a", "c", "t/d"]
    assert (tmp_path / "results-7/a").read_text() == "a b"


def test_wrong_line_of_a_manifest_is_named_before_anything_is_copied(buffer, headpond, tmp_path):
    (tmp_path / "list").write_text("list $HEADPOND_DIR/first\n\nonly-one\n")
    for words in (
        ["stage", "--buffer", "pond", "--manifest", "list"],
        ["stage", "in", "--manifest", "list", "--check"],
        ["run", "--stage-in", "@list", "--", "true"],
    ):
        assert "list, line 3" in headpond(*words, cwd=tmp_path, status=2).stderr
    assert buffer.shell("ls -A").stdout == ""


def test_manifest_goes_both_ways_and_a_failed_line_fails_alone(buffer, headpond, tmp_path):
    for number in range(300):
        (tmp_path / str(number)).write_text(str(number))
    lines = [f"{n} {buffer.path}/{n}\n{buffer.path}/{n} out/{n}\n" for n in range(301)]
    (tmp_path / "list").write_text("".join(lines))
    done = headpond("stage", "--buffer=pond", "--manifest=list", "--json", cwd=tmp_path, status=74)
    assert (totals(done)["files"], totals(done)["failed"]) == (600, 2)
    assert [(tmp_path / f"out/{n}").read_text() for n in range(300)] == [str(n) for n in range(300)]


def test_patterns_choose_the_files_and_a_dry_run_only_lists_them(buffer, tmp_path):
    buffer.shell("mkdir -p o/tmp o/d; echo text | tee o/a.h5 o/b.txt o/tmp/c.h5 o/d/e.h5 'o/[,]'")
    options = ["--include", "*.h5", "--include", "[[],]", "--exclude", "tmp", "--json"]
    rehearsed = totals(buffer.stage("out", "o", tmp_path / "copy", *options, "--dry-run"))
    assert sorted(file["source"] for file in rehearsed["would_copy"]) == ["o/[,]", "o/a.h5", "o/d/e.h5"]
    assert not (tmp_path / "copy").exists()
    assert totals(buffer.stage("out", "o", tmp_path / "copy", *options))["bytes"] == rehearsed["bytes"]
    assert files_in(tmp_path / "copy") == ["[,]", "a.h5", "d/e.h5"]
    assert totals(buffer.stage("out", "o", tmp_path / "copy", *options, "--dry-run"))["would_copy"] == []


def test_dry_run_or_a_part_does_not_release_a_kept_buffer(headpond, tmp_path):
    (tmp_path / "blocked").touch()
    script = 'echo text > "$HEADPOND_DIR/f"'
    headpond(
        "run", "--size=32M", "--stage-out=.:blocked/x", "--", "sh", "-c", script, cwd=tmp_path, status=74
    )
    name = listed(headpond)[0]["name"]
    for option in ("--dry-run", "--exclude=f", "--verify"):
        assert len(listed(headpond)) == 1
        headpond("stage", "out", "--buffer", name, option, ".", tmp_path / "saved")
    assert listed(headpond) == []


def test_unchanged_files_are_skipped_and_verify_finds_a_damaged_copy(buffer, tmp_path):
    buffer.shell("mkdir o; echo text | tee o/same o/changed o/mode o/damaged")
    buffer.stage("out", "o", tmp_path)
    buffer.shell("echo next > o/changed; chmod 600 o/mode")
    before = (tmp_path / "damaged").stat()
    (tmp_path / "damaged").write_text("rot!\n")
    os.utime(tmp_path / "damaged", ns=(before.st_atime_ns, before.st_mtime_ns))
    again = totals(buffer.stage("out", "o", tmp_path, "--json"))
    assert (again["files"], again["skipped"], (tmp_path / "mode").stat().st_mode & 0o777) == (1, 3, 0o600)
    assert totals(buffer.stage("out", "o", tmp_path, "--json", "--verify"))["files"] == 1
    assert [(tmp_path / name).read_text() for name in ("changed", "damaged")] == ["next\n", "text\n"]


def test_change_through_a_mapping_that_left_no_time_is_not_skipped(buffer, tmp_path):
    buffer.shell("echo old > f")
    buffer.stage("out", "f", tmp_path / "f")
    store = (
        "import mmap, os; m = mmap.mmap(os.open('f', os.O_RDWR), 0); m[:3] = b'new'; os.kill(os.getpid(), 9)"
    )
    buffer.shell('python3 -c "$1"; true', store)
    buffer.stage("out", "f", tmp_path / "f")
    assert (tmp_path / "f").read_text() == "new\n"


@pytest.mark.parametrize("victim", ["daemon", "command"])
def test_interrupted_file_resumes_and_still_gets_what_changed_meanwhile(buffer, headpond, tmp_path, victim):
    buffer.shell("head -c 12M /dev/urandom > big")
    words = [headpond.path, "stage", "out", "--buffer=pond", "--bandwidth=3M", "big", tmp_path / "big"]
    daemon = buffer.status()["pid"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as stage:
        assert support.wait_until(lambda: any(path.stat().st_size > 3 * MIB for path in tmp_path.iterdir()))
        os.kill(daemon if victim == "daemon" else stage.pid, 9)
    assert support.wait_until(lambda: buffer.status()["transfers"] == [])
    assert not (tmp_path / "big").exists()
    buffer.shell("echo changed 1<> big")
    assert totals(buffer.stage("out", "big", tmp_path / "big", "--json"))["bytes"] < 10 * MIB
    buffer.shell('cmp big "$1"', tmp_path / "big")
    assert files_in(tmp_path) == ["big"]


def test_buffers_bandwidth_holds_its_own_staging_back(headpond, tmp_path):
    (tmp_path / "in").write_bytes(bytes(MIB))
    begun = time.monotonic()
    headpond(
        "run",
        "--size=32M",
        "--bandwidth=4M/s",
        "--stage-in=in",
        "--stage-out=in:out",
        "--",
        "true",
        cwd=tmp_path,
    )
    assert time.monotonic() - begun > 0.45


def test_terminal_gets_a_progress_bar_and_a_pipe_does_not(buffer, headpond, tmp_path):
    buffer.shell("head -c 2M /dev/zero > f")
    assert buffer.stage("out", "f", tmp_path / "quiet", "--bandwidth=10M").stderr == ""
    ours, theirs = pty.openpty()
    words = [headpond.path, "stage", "out", "--buffer=pond", "--bandwidth=2M", "f", tmp_path / "f"]
    shown = b""
    with (
        subprocess.Popen(words, stderr=theirs, env=os.environ | {"TERM": "xterm"}),
        contextlib.suppress(OSError),
    ):
        os.close(theirs)
        while more := os.read(ours, 4096):
            shown += more
    os.close(ours)
    assert [part for part in (b"[####", b"% ", b" of 2 MiB", b"iB/s", b" left") if part not in shown] == []


@pytest.mark.parametrize(
    "words",
    [
        "",
        "out a",
        "out a b --manifest m",
        "out a b --keep 2",
        "out a b --watch --keep 0",
        "in a b --watch",
        "out a b --dry-run --async",
        "out a b --bandwidth fast",
        "cancel",
        "wait first",
    ],
)
def test_wrong_use_is_refused(headpond, words):
    assert "outside a job" not in headpond("stage", *words.split(), status=2).stderr


def test_buffers_root_leaves_the_mode_of_an_existing_destination_alone(buffer, tmp_path):
    tmp_path.chmod(0o2770)
    buffer.shell("touch f")
    buffer.stage("out", ".", tmp_path)
    assert (tmp_path.stat().st_mode & 0o7777, files_in(tmp_path)) == (0o2770, ["f"])


@pytest.mark.parametrize("known_by", ["option", "launcher"])
def test_nodes_of_one_job_do_not_replace_each_others_files(headpond, runtime_dir, tmp_path, known_by):
    def node(name, job, text, status=0):
        env = {"HEADPOND_RUNTIME_DIR": runtime_dir / name}
        env |= {"PMIX_NAMESPACE": job} if known_by == "launcher" else {}
        options = ["--size=32M", "--no-fuse", f"--mount={tmp_path}/mount", f"--stage-out=.:{tmp_path}/out"]
        options += ["--job", job] if known_by == "option" else []
        script = f'cd "$HEADPOND_DIR"; echo {text} > shared; ln -s {text} link; touch {name}'
        done = headpond("run", *options, "--", "sh", "-c", script, env=env, status=status)
        for kept in json.loads(headpond("list", "--json", env=env).stdout):
            headpond("stop", "--discard", kept["name"], env=env)
        (runtime_dir / name).rmdir()
        return done.stderr

    node("a", "earlier", "old")
    node("a", "this", "one")
    node("b", "this", "one")
    message = node("c", "this", "two", status=74)
    assert ("out/shared: another node of this job" in message, "is kept" in message) == (True, True)
    assert (tmp_path / "out/shared").read_text() == "one\n"
    assert files_in(tmp_path / "out") == ["a", "b", "c", "link", "shared"]


def test_benchmark_reports_every_part_and_clears_up(headpond, tmp_path):
    sizes = ["--repeats=1", "--large-mib=4", "--small-files=50", "--many-files=50"]
    env = {"HEADPOND_BUILD": headpond.path.parents[1]}
    if support.execute(
        "dd", "if=/dev/zero", "count=0", "oflag=direct", f"of={tmp_path}/probe", status=None
    ).returncode:
        pytest.skip("the temporary directory takes no direct I/O")
    table = support.execute(
        support.ROOT / "bench/staging", f"--destination={tmp_path}", *sizes, env=env
    ).stdout
    assert [row for row in ("| dd |", "| cp -a |", "peak memory") if row not in table] == []
    assert os.listdir(tmp_path) == ["probe"]


def test_pool_reopened_under_another_name_is_the_same_node(headpond, tmp_path):
    options = ["--size=32M", "--no-fuse", "--job=7", f"--pool={tmp_path}/pool", f"--stage-out=f:{tmp_path}/f"]
    for name in ("first", "retry"):
        headpond("start", name, *options)
        headpond("exec", name, "--", "sh", "-c", f'echo {name} > "$HEADPOND_DIR/f"')
        headpond("stop", name)
    assert (tmp_path / "f").read_text() == "retry\n"
