"""The corners of the preload. Each scenario in programs/ runs on tmpfs, and in buffers of both kinds."""

import re
from pathlib import Path

import pytest

import support

PROGRAMS = Path(__file__).parent / "programs"

# A scenario whose name begins with "then_" is the second half of another, after exec.
SCENARIOS = [
    pytest.param(f"test-bin/scenarios-{source.stem}", name, id=name)
    for source in sorted(PROGRAMS.glob("*.c"))
    for name in re.findall(r"^SCENARIO\((?!then_)(\w+)\)", source.read_text(), re.MULTILINE)
]


def expect_pass(result):
    if result.returncode == 77:
        pytest.skip(result.stdout)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("program", "name"), SCENARIOS)
def test_linux_agrees_that(program, name, tmpfs_dir, tmp_path):
    command = support.built(program), name, tmpfs_dir
    expect_pass(support.execute(*command, env={"TMPDIR": tmp_path}, status=None, timeout=30))


@pytest.mark.parametrize(("program", "name"), SCENARIOS)
def test_in_a_buffer(program, name, in_buffer, tmp_path):
    script = 'TMPDIR=$2 exec "$0" "$1" "$HEADPOND_DIR"'
    expect_pass(
        in_buffer("sh", "-c", script, support.built(program), name, tmp_path, status=None, timeout=30)
    )
