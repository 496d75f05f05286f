"""The preload beside another allocator, a sanitizer, a debugger, another glibc."""

import ctypes.util
import shutil

import pytest

import support
from test_client_scenarios import SCENARIOS, expect_pass

# Where scripts/install-glibc puts them. Those before 2.34 cannot run the programs that are built here.
LOADERS = sorted(support.BUILD.glob("glibc/*/*/sysroot/lib64/ld-linux-x86-64.so.2"))
LOADERS = [loader for loader in LOADERS if loader.parents[3].name >= "2.34"]

DEBUGGED = r"""
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
void record(int log, const char* text) {
  write(log, text, 4);
}
int main(void) {
  int log = open("log", O_WRONLY | O_CREAT | O_APPEND, 0644);
  record(log, "one\n");
  for (int round = 0; round < 20; ++round) record(log, "two\n");
  return rename("log", "done");
}
"""

# The program stops at many places inside a write, where it may hold the file's lock, and each time another
# process starts to append. Each adds a line to "others" when it is done.
SESSION = """
break record
run
next
shell cp log after-next
tbreak -qualified write
continue
continue
backtrace
set $stop = 1
while $stop <= 6
  continue
  eval "stepi %d", 200 + $stop * 70
  shell (echo six >&3; echo >>others) 3>>log >/dev/null 2>&1 &
  set $stop = $stop + 1
end
delete
break -qualified rename
continue
shell until [ "$(cat others | wc -l)" = 6 ]; do sleep 0.05; done
continue
"""


@pytest.fixture
def gdb(in_buffer, compile_program, tmp_path):
    """Debugs DEBUGGED in a buffer's root, and then runs a script there."""
    if not shutil.which("gdb"):
        pytest.skip("gdb is not installed")

    def run(commands, afterwards):
        (tmp_path / "commands").write_text(commands)
        debugger = (
            'gdb -nx -batch -iex "set debug-file-directory" -iex "set debuginfod enabled off" -x "$1" "$2"'
        )
        script = f'cd "$HEADPOND_DIR"; {debugger}; {afterwards}'
        program = compile_program(DEBUGGED, "-O0", "-w")
        result = in_buffer("sh", "-c", script, "sh", tmp_path / "commands", program, status=None)
        if "ptrace: Operation not permitted" in result.stderr:
            pytest.skip("tracing is not allowed here")
        return result

    return run


def test_debugger_stops_and_steps_anywhere_and_others_go_on(gdb):
    result = gdb(SESSION, "cat after-next; sort done | uniq -c")
    assert "in record (" in result.stdout
    assert "exited normally" in result.stdout
    assert result.stdout.split()[-7:] == ["one", "1", "one", "6", "six", "20", "two"]
    assert "headpond:" not in result.stderr


def test_breakpoint_on_a_system_call_before_the_start_leaves_the_program_to_fuse(gdb, fuse_options):
    result = gdb("set breakpoint pending on\nbreak -qualified rename\nrun\ncontinue\n", "wc -l <done")
    assert "its code has been changed" in result.stderr
    assert "It cannot reach the buffer" in result.stderr if fuse_options else result.stdout.endswith("21\n")


@pytest.mark.parametrize("order", ["$1 $LD_PRELOAD", "$LD_PRELOAD $1"])
def test_jemalloc_can_be_preloaded_too(order, in_buffer):
    jemalloc = ctypes.util.find_library("jemalloc")
    if not jemalloc:
        pytest.skip("jemalloc is not installed")
    script = f"""
        export LD_PRELOAD="{order}" MALLOC_CONF=background_thread:true
        cd "$HEADPOND_DIR"
        mkdir forks signals
        "$2" a_child_forked_among_busy_threads_can_use_files_at_once "$PWD/forks"
        "$2" a_handler_writes_checkpoints_while_its_directory_is_being_changed "$PWD/signals"
        MALLOC_CONF=stats_print:true bash -c 'echo >&2' 2>report
        grep Begin report
    """
    result = in_buffer("sh", "-ec", script, "sh", jemalloc, support.built("test-bin/scenarios-sharing"))
    assert "Begin jemalloc statistics" in result.stdout


def test_address_sanitizer_starts_and_keeps_the_users_options(in_buffer, compile_program):
    source = """
        #include <stdio.h>
        #include <stdlib.h>
        int main(void) { return fread(malloc(2), 1, 4, fopen("input", "r")); }
    """
    program = compile_program(source, "-fsanitize=address", "-O0", "-w")
    script = 'cd "$HEADPOND_DIR"; echo four >input; exec "$0"'
    result = in_buffer("sh", "-c", script, program, env={"ASAN_OPTIONS": "exitcode=9:symbolize=0"}, status=9)
    assert "heap-buffer-overflow" in result.stderr


@pytest.mark.parametrize("loader", LOADERS or [None], ids=lambda loader: loader and loader.parents[3].name)
def test_every_scenario_passes_on_another_glibc(loader, in_buffer, compile_program, tmp_path):
    if loader is None:
        pytest.skip("no other glibc is installed: see scripts/install-glibc")
    start = [loader, "--library-path", loader.parent]
    version = compile_program(
        "#include <gnu/libc-version.h>\n#include <stdio.h>\nint main() { puts(gnu_get_libc_version()); }"
    )
    assert in_buffer(*start, version).stdout.strip() == loader.parents[3].name

    script = """
        while read -r program name; do
          mkdir "$HEADPOND_DIR/$name" "$0/$name"
          TMPDIR=$0/$name "$@" "$program" "$name" "$HEADPOND_DIR/$name" </dev/null
          case $? in 0 | 77) ;; *) echo "$name failed" >&2 ;; esac
          rm -r "$HEADPOND_DIR/$name"
        done
    """
    lines = "".join(f"{support.built(case.values[0])} {case.values[1]}\n" for case in SCENARIOS)
    expect_pass(in_buffer("sh", "-c", script, tmp_path, *start, stdin=lines))
