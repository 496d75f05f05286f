"""pjdfstest, the POSIX file system suite, passes by each route wherever it passes on tmpfs.

It is looked for, already built, in $PJDFSTEST_DIR or else in /usr/local/share/pjdfstest.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

import support
from test_shared_routes import disturbed_by

SUITE = Path(os.environ.get("PJDFSTEST_DIR", "/usr/local/share/pjdfstest"))

pytestmark = [
    pytest.mark.soak,
    pytest.mark.skipif(
        not (SUITE / "pjdfstest").exists(), reason=f"no pjdfstest in {SUITE}: set PJDFSTEST_DIR"
    ),
    pytest.mark.skipif(not shutil.which("prove"), reason="needs Perl's prove"),
    pytest.mark.skipif(os.geteuid() != 0, reason="pjdfstest needs root"),
]

# Its scripts spend most of their time asleep, waiting for timestamps to differ.
PROVE = ["prove", "--recurse", "--verbose", "--jobs=6", SUITE / "tests"]


def passed_checks(report):
    """{(script, number)}"""
    passed, script = set(), None
    for line in report.splitlines():
        if heading := re.match(r".*/tests/(\S+\.t) \.", line):
            script = heading[1]
        elif check := re.fullmatch(r"ok (\d+)", line):
            passed.add((script, int(check[1])))
    return passed


@pytest.fixture(scope="module")
def passed_on_tmpfs():
    with tempfile.TemporaryDirectory(prefix="headpond-reference-", dir="/dev/shm") as directory:
        os.chmod(directory, 0o755)
        passed = passed_checks(support.execute(*PROVE, cwd=directory, status=None, timeout=1800).stdout)
    assert len(passed) > 5000
    return passed


@pytest.mark.parametrize("route", [[], ["env", "-u", "LD_PRELOAD"]], ids=["preload", "mount"])
def test_pjdfstest_passes_wherever_tmpfs_does(needs_fuse, headpond, passed_on_tmpfs, route):
    in_root = ["sh", "-c", 'cd "$HEADPOND_DIR" && exec "$@"', "-"]
    report = headpond(
        "run", "--size", "512M", "--", *route, *in_root, *PROVE, status=None, timeout=1800
    ).stdout
    assert not sorted(passed_on_tmpfs - passed_checks(report)), re.findall(r"^not ok.*", report, re.M)


@pytest.mark.parametrize("route", [[], ["env", "-u", "LD_PRELOAD"]], ids=["preload", "mount"])
def test_pjdfstest_passes_in_a_shared_tree_that_another_node_lists(
    needs_fuse, tmpfs_dir, shared, passed_on_tmpfs, route
):
    tmpfs_dir.chmod(0o755)
    a, b = shared(2, size="512M", each=lambda i: ["--mount", tmpfs_dir / f"buffer{i}"])
    with disturbed_by(a):
        report = b.run('exec "$@"', *route, *PROVE, status=None, timeout=1800).stdout
    assert not sorted(passed_on_tmpfs - passed_checks(report)), re.findall(r"^not ok.*", report, re.M)
