"""The gate: the pool and the state are out of a program's reach, except inside a call."""

import json
import platform
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

import support
from buffers import started

HAS_KEYS = "ospke" in Path("/proc/cpuinfo").read_text()
needs_keys = pytest.mark.skipif(not HAS_KEYS, reason="this machine has no protection keys")
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the gate is for x86-64")

IN_ROOT = ["sh", "-c", 'exec "$0" "$1" "$HEADPOND_DIR"']
SEGV = 128 + signal.SIGSEGV
STOPPED = "headpond: the gate stopped a stray "


@pytest.fixture
def stray():
    return support.built("test-bin/gate-stray")


@pytest.fixture
def run(headpond):
    """Runs a scenario in a new buffer."""

    def run(program, name, *options, **keywords):
        return headpond(
            "run", "--size", "64M", "--no-fuse", *options, "--", *IN_ROOT, program, name, **keywords
        )

    return run


def expect_pass(result):
    if result.returncode == 77:
        pytest.skip(result.stdout)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "gate", [pytest.param(True, marks=needs_keys, id="on"), pytest.param(False, id="off")]
)
@pytest.mark.parametrize("rounds", [210, pytest.param(20_000, marks=pytest.mark.soak)])
def test_a_scribbler_changes_the_pool_only_without_the_gate(gate, rounds, headpond, stray, tmpfs_dir):
    pool, copy = tmpfs_dir / "pool", tmpfs_dir / "copy"
    options = ["--no-fuse", "--pool", pool] + ["--no-gate"] * (not gate)
    with started(headpond, *options, size="16M") as buffer:
        buffer.shell("mkdir tree; for n in {1..50}; do echo $n >tree/$n; done; seq 200000 >large")
        before = pool.read_bytes()
        result = headpond("exec", buffer.name, "--", *IN_ROOT, stray, "scribbler", env={"ROUNDS": rounds})
        after = pool.read_bytes()
    copy.write_bytes(after)
    is_sound = headpond("check", copy, status=None).returncode == 0
    stopped = rounds if gate else 0
    assert (int(result.stdout), result.stderr.count(STOPPED)) == (stopped, stopped)
    assert (after == before, is_sound) == (gate, gate)


@needs_keys
@pytest.mark.parametrize("handler", [{}, {"HANDLER": 1}], ids=["no-handler", "handler-that-carries-on"])
def test_a_stray_store_ends_the_process_and_names_the_place(handler, run, stray):
    result = run(stray, "store_into_pool", env=handler, status=SEGV)
    assert result.stderr.startswith(
        f"{STOPPED}store to {result.stdout.strip()}, in the pool of the buffer at /"
    )
    place = re.search(r"bad pointer at gate-stray\+(0x\w+)\.$", result.stderr)[1]
    assert support.execute("addr2line", "-fe", stray, place).stdout.split()[0] in ("store", "store_into_pool")


@needs_keys
def test_the_message_reaches_a_log_in_the_buffer_and_the_job_goes_on(in_buffer, stray):
    script = 'cd "$HEADPOND_DIR"; "$0" load_from_state "$PWD" 2>log; echo $?; cat log'
    output = in_buffer("bash", "-c", script, stray).stdout
    assert re.match(rf"{SEGV}\n{STOPPED}load from 0x\w+, in the state of", output)


@needs_keys
@pytest.mark.parametrize(
    "name",
    [
        "all_of_the_state_but_the_lifelines_is_guarded",
        "other_faults_still_reach_the_programs_handler",
        "blocking_or_ignoring_the_signal_does_not_save_the_process",
        "it_holds_for_threads_started_before_and_after_the_first_call",
        "it_holds_while_another_thread_waits_inside_a_call",
        "it_holds_across_fork_vfork_and_exec",
        "it_holds_in_signal_handlers_and_after_them",
        "it_closes_after_a_call_that_faulted",
        "a_mapped_file_stays_reachable",
        "a_mapped_file_keeps_the_programs_key_as_it_grows_and_moves",
        "the_programs_robust_mutexes_are_still_marked_at_its_death",
        "the_programs_keys_keep_their_rights",
        "the_gates_key_cannot_be_freed_or_borrowed",
        "a_program_that_sets_every_key_keeps_its_files_and_the_next_call_closes_the_gate",
    ],
)
def test_with_the_gate(name, run, stray):
    expect_pass(run(stray, name, status=None))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("served_calls_give_efault", []),
        ("served_calls_give_efault", ["--no-gate"]),
        ("a_buffer_that_runs_into_the_pool_stops_there", []),
        pytest.param("calls_passed_to_the_kernel_give_efault", [], marks=needs_keys),
    ],
)
def test_pointers_into_the_pool(name, options, headpond, fuse_options):
    command = [*IN_ROOT, support.built("test-bin/gate-pointers"), name]
    with started(headpond, *fuse_options, *options, size="16M") as buffer:
        pool = Path(buffer.status()["pool"])
        magic = pool.read_bytes()[:8]
        expect_pass(headpond("exec", buffer.name, "--", *command, status=None))
        assert pool.read_bytes()[:8] == magic


LIBRARY_CALLS = """
import ctypes, errno, os
library, name = ctypes.CDLL(None, use_errno=True), os.environb[b"HEADPOND_DIR"] + b"/file"
assert library.headpond_put(name, b"text", 4) == 0
path = os.environ["HEADPOND_STATE"]
state = next(line for line in open("/proc/self/maps") if " rw-s " in line and path in line)
for call in library.headpond_get, library.headpond_put:
    assert call(name, ctypes.c_void_p(int(state.split("-")[0], 16)), 4) == -1
    assert ctypes.get_errno() == errno.EFAULT
"""


def test_the_librarys_own_calls_give_efault_too(headpond):
    headpond("run", "--size", "16M", "--no-fuse", "--", sys.executable, "-Sc", LIBRARY_CALLS)


@needs_keys
def test_a_program_that_took_every_key_before_loading_the_library_is_told(headpond):
    script = """if True:
        import ctypes, os, sys
        while ctypes.CDLL(None).pkey_alloc(0, 0) >= 0: pass
        ctypes.CDLL(sys.argv[1])
        os.mkdir(os.environ["HEADPOND_DIR"] + "/made")
    """
    command = ["env", "-u", "LD_PRELOAD", sys.executable, "-Sc", script, support.built("lib/libheadpond.so")]
    result = headpond("run", "--size", "16M", "--no-fuse", "--", *command)
    assert "has taken every protection key, so it runs without the gate" in result.stderr


def test_under_valgrind_which_has_no_keys_the_buffer_works_without_a_word(headpond):
    if not shutil.which("valgrind"):
        pytest.skip("valgrind is not installed")
    script = 'cd "$HEADPOND_DIR"; echo text >file; valgrind -q --tool=none cat file'
    result = headpond("run", "--size", "16M", "--no-fuse", "--", "sh", "-c", script)
    assert (result.stdout, result.stderr) == ("text\n", "")


@needs_keys
@pytest.mark.parametrize(
    ("options", "variable", "settings", "expected"),
    [
        ([], "", "", "closed"),
        (["--no-gate"], "", "", "open"),
        ([], " Yes", "", "open"),
        ([], "", "No-Gate = true\r\n", "open"),
        ([], "0", "no-gate = true", "closed"),
        (["--no-gate=false"], "1", "", "closed"),
    ],
)
def test_it_is_on_unless_a_setting_says_no(options, variable, settings, expected, run, stray, tmp_path):
    (tmp_path / "settings").write_text(settings)
    env = {"HEADPOND_NO_GATE": variable, "HEADPOND_CONFIG": tmp_path / "settings"}
    assert run(stray, "say_whether_closed", *options, env=env).stdout.strip() == expected


@needs_keys
def test_one_program_can_go_without(headpond, stray):
    with started(headpond, "--no-fuse") as buffer:
        script = 'for word in ON false; do HEADPOND_NO_GATE=$word "$1" say_whether_closed "$PWD"; done'
        assert buffer.shell(script, stray).stdout.split() == ["open", "closed"]


@pytest.mark.parametrize("wanted", [True, False])
def test_status_and_doctor_say_whether_it_is_on_and_why_not(wanted, headpond):
    env = {"HEADPOND_NO_GATE": int(not wanted)}
    reason = "switched off by the setting no-gate" if not wanted else "the kernel grants no protection keys"
    is_on = wanted and HAS_KEYS
    with started(headpond, "--no-fuse", env=env) as buffer:
        assert buffer.status()["gate"] is is_on
        line = re.search(r"^gate +(.*)", headpond("status", buffer.name).stdout, re.MULTILINE)[1]
        assert line == ("on" if is_on else f"off: {reason}")
    finding = json.loads(headpond("doctor", "--json", env=env).stdout)["gate"]
    assert finding["available"] is is_on
    assert is_on or finding["detail"] == reason
    assert re.search(rf"^gate +{'yes' if is_on else 'no'} ", headpond("doctor", env=env).stdout, re.MULTILINE)
