"""CPython's own tests of files give the same results in a buffer as on tmpfs."""

import importlib.util
import sys
from xml.etree import ElementTree

import pytest

import support

QUICK = ["fcntl", "mmap", "pathlib"]
SLOW = ["os", "posix", "shutil", "io", "tempfile", "glob"]

# They bind a socket, and skip themselves if that is refused.
NEED_FUSE = {f"test.test_pathlib.{case}.test_is_socket_true" for case in ("PathTest", "PosixPathTest")}


def outcomes(report):
    """{test: "passed", "skipped", "failure" or "error"}"""
    kinds = ("skipped", "failure", "error")
    return {
        case.get("name"): next((kind for kind in kinds if case.find(kind) is not None), "passed")
        for case in ElementTree.parse(report).iter("testcase")
    }


@pytest.mark.parametrize("module", QUICK + [pytest.param(name, marks=pytest.mark.soak) for name in SLOW])
def test_results_are_those_on_tmpfs(module, in_buffer, fuse_options, tmpfs_dir, tmp_path):
    if not importlib.util.find_spec(f"test.test_{module}"):
        pytest.skip("CPython's test suite is not installed")
    script = 'cd "$HEADPOND_DIR" && TMPDIR=$PWD exec "$0" -m test --tempdir "$PWD" --junit-xml "$1" "$2"'

    def results(run, **keywords):
        report = tmp_path / "report.xml"
        report.unlink(missing_ok=True)
        command = "sh", "-c", script, sys.executable, report, f"test_{module}"
        output = run(*command, status=None, timeout=900, **keywords).stdout
        return outcomes(report), output

    expected, _ = results(support.execute, env={"HEADPOND_DIR": tmpfs_dir})
    found, output = results(in_buffer)
    assert "passed" in expected.values()
    different = {name for name in expected if found.get(name) != expected[name]}
    assert different <= (NEED_FUSE if fuse_options else set()), output
