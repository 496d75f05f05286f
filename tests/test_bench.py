"""The benchmark measures what it says. How fast anything is, is not tested here."""

import json
import re
import shutil
import sys
from collections import Counter, defaultdict

import pytest

import support

FILES = 20_000
DATA_MIB = 32
WORK = ["--files", FILES, "--data-mib", DATA_MIB]
MEMORY_CALLS = {"fallocate", "madvise", "mmap"}

FLIPS_A_BYTE = """
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pread(int fd, void* data, size_t size, off_t at) {
  ssize_t got = syscall(SYS_pread64, fd, data, size, at);
  if (got > 1000 && at == 1 << 20) ((char*)data)[1000] ^= 1;
  return got;
}
"""

FLIPS_A_BYTE_OF_EVERY_READ = """
#include <sys/syscall.h>
#include <unistd.h>
static ssize_t flip(char* data, ssize_t got) {
  if (got > 1000) data[500] ^= 1;
  return got;
}
ssize_t read(int fd, void* data, size_t size) { return flip(data, syscall(SYS_read, fd, data, size)); }
ssize_t pread(int fd, void* data, size_t size, off_t at) {
  return flip(data, syscall(SYS_pread64, fd, data, size, at));
}
"""
DOES_NOTHING = {
    "rename": "int rename(const char* from, const char* to) { return !from || !to; }",
    "unlink": "int unlink(const char* path) { return !path; }",
}


def calls_while_timed(trace):
    """{row: Counter of system calls}. The benchmark bears a row's name for just as long as it times it."""
    calls, row = defaultdict(Counter), "posix-bench"
    for line in trace.read_text().splitlines():
        if renamed := re.match(r'prctl\(PR_SET_NAME, "(.*)"', line):
            row = renamed[1]
            calls[row].clear()
        elif call := re.match(r"(\w+)\(", line):
            calls[row][call[1]] += 1
    del calls["posix-bench"]
    return calls


def operations(output):
    return {result["row"]: result["operations"] for result in map(json.loads, output.splitlines())}


def test_steady_state_makes_no_system_call_per_operation(in_buffer, tmp_path):
    command = ["strace", "-o", tmp_path / "trace", support.built("bin/posix-bench"), *WORK]
    counts = operations(in_buffer(*command, options=["--prefault"]).stdout)
    calls = calls_while_timed(tmp_path / "trace")
    assert len(counts) == 10
    assert calls.keys() == counts.keys()
    for row, count in counts.items():
        # A process maps the pool as it first reaches each 2 MiB: that cost goes with bytes, not with calls.
        mapping = sum(calls[row][name] for name in MEMORY_CALLS)
        assert mapping <= DATA_MIB + 8, (row, calls[row])
        assert calls[row].total() - mapping <= 8 + count // 1000, (row, calls[row])


def test_the_trace_shows_each_operation_on_tmpfs(tmpfs_dir, tmp_path):
    command = [support.built("bin/posix-bench"), "--files", 100, "--data-mib", 1, tmpfs_dir]
    counts = operations(support.execute("strace", "-o", tmp_path / "trace", *command).stdout)
    calls = calls_while_timed(tmp_path / "trace")
    assert len(counts) == 10
    for row, count in counts.items():
        del calls[row]["clock_gettime"]  # A system call on machines whose clock the vDSO cannot read.
        assert calls[row].total() == count * (2 if row in ("create", "open") else 1)


@pytest.mark.parametrize("row", ["append-128", "append-4k", "append-1m", "read-4k"])
@pytest.mark.parametrize("team", [[], ["--processes", 2, "--shared"]], ids=["alone", "shared"])
def test_one_wrong_bit_fails_the_benchmark(row, team, compile_program, tmpfs_dir):
    library = compile_program(FLIPS_A_BYTE, "-shared", "-fPIC")
    command = [support.built("bin/posix-bench"), "--rows", row, "--data-mib", 16, *team, tmpfs_dir]
    assert "wrong bytes" in support.execute(*command, env={"LD_PRELOAD": library}, status=1).stderr


def drive(*options, status=0):
    command = [sys.executable, support.ROOT / "bench/run", *options]
    return support.execute(*command, env={"HEADPOND_BUILD": support.BUILD}, status=status, timeout=600)


def test_driver_reports_every_row_and_goal(fuse_options, tmpfs_dir, tmp_path):
    options = ["--files", 200, "--data-mib", 2, "--repeats", 1, "--processes", "1,2", "--layouts", "shared"]
    options += ["--targets", "prefault,tmpfs", "--run-mib", "64,256", "--tmpfs", tmpfs_dir]
    tables = drive(*options, "--json", tmp_path / "out.json", "--", *fuse_options).stdout
    report = json.loads((tmp_path / "out.json").read_text())

    medians = {(r["row"], r["target"], r["processes"]): r["median_ns"] for r in report["results"]}
    goals = {goal["row"]: goal for goal in report["goals"]}
    assert len(goals) == 19
    stat_ns = medians["stat", "prefault", 1]
    if medians["syscall", "tmpfs", 1] < 650:
        assert (goals["stat"]["value"], goals["stat"]["met"]) == (stat_ns, stat_ns <= 200)
    else:
        ratio = medians["stat", "tmpfs", 1] / stat_ns
        assert (goals["stat"]["value"], goals["stat"]["met"]) == (ratio, ratio >= 15)
    assert goals["scaling"]["value"] == medians["create", "prefault", 1] / medians["create", "prefault", 2]
    assert goals["spawn"]["value"] == medians["spawn", "prefault", 1] - medians["spawn", "tmpfs", 1]
    assert tables.count("| random read 4 KiB") == 3
    assert "unlike this run" in tables
    assert not list(tmpfs_dir.iterdir())


def test_driver_refuses_a_disk_that_is_tmpfs(tmpfs_dir):
    assert "name another directory with --disk" in drive("--disk", tmpfs_dir, status=1).stderr


@pytest.mark.parametrize("workload", ["copy", "fxmark", "mail-server", "file-server", "small-files"])
def test_one_wrong_bit_fails_a_workload(workload, compile_program, tmpfs_dir):
    library = compile_program(FLIPS_A_BYTE_OF_EVERY_READ, "-shared", "-fPIC")
    command = [support.built("bin/posix-bench"), "--workload", workload, "--files", 40, "--operations", 10]
    command += ["--data-mib", 2, tmpfs_dir]
    support.execute(*command)
    assert not list(tmpfs_dir.iterdir())
    assert "wrong bytes" in support.execute(*command, env={"LD_PRELOAD": library}, status=1).stderr


@pytest.mark.parametrize("call", ["rename", "unlink"])
@pytest.mark.parametrize("workload", ["scale", "fxmark"])
def test_a_call_that_does_nothing_fails_a_workload(workload, call, compile_program, tmpfs_dir):
    library = compile_program(DOES_NOTHING[call], "-shared", "-fPIC")
    command = [support.built("bin/posix-bench"), "--workload", workload, "--files", 40, "--operations", 10]
    support.execute(*command, tmpfs_dir, env={"LD_PRELOAD": library}, status=1)


def test_the_deep_tree_has_all_its_files_at_that_depth(tmpfs_dir):
    options = ["--workload", "scale", "--files", 1234, "--operations", 100, "--depth", 3]
    support.execute(support.built("bin/posix-bench"), *options, tmpfs_dir)
    [top] = tmpfs_dir.glob("*/0")
    assert Counter(len(path.relative_to(top).parts) for path in top.rglob("file.*")) == {4: 1234}


def test_one_wrong_bit_fails_the_check_of_a_file_that_nodes_wrote(tmpfs_dir):
    def node_bench(action, *numbers, **keywords):
        words = [support.built("bin/node-bench"), action, tmpfs_dir / "data", *numbers]
        return support.execute("sh", "-c", 'echo 0 | "$@"', "-", *words, **keywords)

    node_bench("write", 3, 47_008, 2, 2)
    assert "wrong bytes" in node_bench("check", 6, 47_008, status=1).stderr
    node_bench("write", 3, 47_008, 1, 2)
    node_bench("check", 6, 47_008)
    with (tmpfs_dir / "data").open("r+b") as file:
        byte = file.read(100_001)[-1]
        file.seek(100_000)
        file.write(bytes([byte ^ 1]))
    assert "wrong bytes" in node_bench("check", 6, 47_008, status=1).stderr


def quick_report(tmp_path, *options):
    drive("--quick", *options, "--json", tmp_path / "out.json")
    return json.loads((tmp_path / "out.json").read_text())


def test_every_suite_runs_and_leaves_nothing(headpond, tmpfs_dir, tmp_path):
    options = ["--suites", "all", "--rows", "stat", "--files", 100, "--tmpfs", tmpfs_dir, "--", "--no-fuse"]
    files = ["--json", tmp_path / "out.json", "--html", tmp_path / "out.html"]
    drive("--quick", "--transports", "grpc", *files, *options)
    report = json.loads((tmp_path / "out.json").read_text())

    missing = {name for name in ["ior", "mdtest"] if not shutil.which(name)}
    missing |= {f"shared-{name}" for name in missing}
    if not json.loads(headpond("doctor", "--json").stdout)["gate"]["available"]:
        missing.add("gate")
    assert {name for name, suite in report["suites"].items() if suite["not_run"]} == missing
    assert {result["suite"] for result in report["results"]} == report["suites"].keys() - missing
    assert all(result["median_ns"] > 0 for result in report["results"])
    with_goals = {"calls", "large", "scale", "recovery", "tar", "replication", "spread", "takeover"}
    with_goals |= {"gate", "verify", "counting", "spill"} - missing
    with_goals |= {"shared", "shared-data", "shared-names"}
    assert {goal["suite"] for goal in report["goals"]} == with_goals
    sections = (tmp_path / "out.html").read_text().split('<h2 id="shared')[1:]
    assert len(sections) == 5
    assert all("Not run" in section or ("<svg" in section and "emulated" in section) for section in sections)
    assert not list(tmpfs_dir.iterdir())
    assert json.loads(headpond("list", "--json").stdout) == []


@pytest.mark.parametrize("suite", ["network", "replication", "spread", "takeover", "shared-names"])
def test_suites_between_nodes_run_on_margo(suite, tmp_path):
    if not (support.BUILD / "lib/headpond/margo.so").exists():
        pytest.skip("Margo is not built")
    report = quick_report(tmp_path, "--suites", suite, "--transports", "margo:na+sm,margo:ofi+tcp")
    assert report["results"]
    assert not report["suites"][suite]["not_run"]


def test_flushing_and_fuse_are_targets(needs_fuse, tmp_path):
    report = quick_report(tmp_path, "--suites", "mixes", "--targets", "pmem,fuse")
    assert Counter(result["target"] for result in report["results"]) == {"pmem": 2, "fuse": 2}


def test_a_target_that_is_missing_is_named_and_the_others_run():
    tables = drive("--quick", "--suites", "tar", "--targets", "fuse,tmpfs", "--", "--no-fuse").stdout
    assert "Not run: the target fuse" in tables
    assert "| tar unpack" in tables
    assert "by FUSE" not in tables


@pytest.mark.skipif(not (shutil.which("unifyfsd") and shutil.which("ior")), reason="needs UnifyFS and IOR")
def test_unifyfs_is_a_target(tmp_path):
    report = quick_report(tmp_path, "--suites", "ior", "--targets", "unifyfs")
    assert [result["row"] for result in report["results"]] == ["write", "read"]
