"""Real programs give in a buffer the output, and leave the tree, that they do on tmpfs."""

import shlex
import sys

import pytest

import support

SCRIPTS = support.ROOT / "tests/scripts"

# Each script in tests/scripts, and a part of its output that shows that it did its work.
EXPECTED = {
    "bash.sh": "one\ntwo\nthree\nfour\nfive\nsix\n",
    "coreutils.sh": "copy/sorted regular file 604 1 1288895 1500000000.250000000\n",
    "tar.sh": "unpacked/source/soft\n",
    "git.sh": " Merge branch 'side'\n",
    "sqlite3.sh": "ok\n13374|",
    "standard_library.py": "42\n200 b'valuevalue'\n150\n",
    "fio.sh": "random;0;8192;8192\n",
    "rsync.sh": "changes: 0\n",
    "netcdf.sh": "netCDF-4\n",
    "scripts.sh": "status 126\ngreet u 1 two words\ngreet u 300 1\nspawned\n",
}

STATIC_PROGRAM = r"""
#include <stdio.h>
#include <sys/stat.h>
int main(void) {
  char line[64];
  FILE* in = fopen("input", "r");
  if (!in || !fgets(line, sizeof line, in) || mkdir("made", 0755) != 0) return perror("input"), 1;
  FILE* out = fopen("made/draft", "w");
  if (!out || fprintf(out, "static read %s", line) < 0 || fclose(out) != 0) return perror("draft"), 1;
  if (rename("made/draft", "made/output") != 0) return perror("rename"), 1;
  puts("static");
}
"""


@pytest.mark.parametrize("script", EXPECTED)
def test_program_gives_the_same_results_as_on_tmpfs(script, in_buffer, tmpfs_dir, tmp_path):
    interpreter = [sys.executable] if script.endswith(".py") else ["bash", "-euo", "pipefail"]
    work = shlex.join([*interpreter, str(SCRIPTS / script)])
    command = ["bash", "-ec", f'umask 022; cd "$HEADPOND_DIR"; {work} 2>&1; {support.DESCRIBE_TREE}']
    env = {"LC_ALL": "C.UTF-8", "OUTSIDE": tmp_path}

    reference = support.execute(*command, env=env | {"HEADPOND_DIR": tmpfs_dir}).stdout
    assert EXPECTED[script] in reference
    assert in_buffer(*command, env=env).stdout == reference


def test_static_binary_shares_files_with_preloaded_programs_through_fuse(
    needs_fuse, headpond, compile_program
):
    script = """
        cd "$HEADPOND_DIR"
        echo hello > input
        cp "$1" program
        { echo before; ./program; echo after; } > log
        cat made/output log
    """
    program = compile_program(STATIC_PROGRAM, "-static")
    job = headpond("run", "--size", "64M", "--", "bash", "-ec", script, "bash", program)
    assert job.stdout == "static read hello\nbefore\nstatic\nafter\n"


def test_static_binary_gets_an_error_without_fuse(headpond, compile_program):
    script = 'cd "$HEADPOND_DIR"; echo hello > input; "$1" || echo "status $?"; ls'
    program = compile_program(STATIC_PROGRAM, "-static")
    job = headpond("run", "--size", "64M", "--no-fuse", "--", "bash", "-ec", script, "bash", program)
    assert job.stdout == "status 1\ninput\n"
