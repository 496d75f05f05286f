"""The corners of the preload. Each scenario in programs/ runs on tmpfs, and in a buffer with and without FUSE."""

import re
from pathlib import Path

import pytest

import support

PROGRAMS = Path(__file__).parent / "programs"

# A scenario whose name begins with "then_" is the second half of another, after exec.
SCENARIOS = [
    pytest.param(source, name, id=name)
    for source in sorted(PROGRAMS.glob("*.c"))
    for name in re.findall(r"^SCENARIO\((?!then_)(\w+)\)", source.read_text(), re.MULTILINE)
]


@pytest.mark.parametrize(("source", "name"), SCENARIOS)
def test_linux_agrees_that(source, name, compile_program, tmpfs_dir, tmp_path):
    support.execute(compile_program(source), name, tmpfs_dir, env={"TMPDIR": tmp_path}, timeout=30)


@pytest.mark.parametrize(("source", "name"), SCENARIOS)
def test_in_a_buffer(source, name, compile_program, in_buffer, tmp_path):
    script = 'TMPDIR=$2 exec "$0" "$1" "$HEADPOND_DIR"'
    result = in_buffer("sh", "-c", script, compile_program(source), name, tmp_path, timeout=30)
    assert result.stderr == ""
