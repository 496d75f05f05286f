"""Helpers for the end-to-end tests. The fixtures that hand them out are in conftest.py."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("HEADPOND_BUILD", ROOT / "build")).resolve()
# Time limits only end what hangs. They are written for a quiet machine, and stretched by this for a busy one.
SLACK = 3


def built(relative):
    """The path of a file in the build tree, which must exist."""
    path = BUILD / relative
    if not path.exists():
        pytest.fail(f"{path} is missing: run scripts/build, or set HEADPOND_BUILD", pytrace=False)
    return path


def execute(*command, status=0, env=None, cwd=None, stdin="", timeout=120):
    """Runs a command to its end and returns a CompletedProcess with text output.

    Fails the test unless the exit status is `status`; None accepts any. `env` adds variables.
    """
    words = [str(word) for word in command]
    process = subprocess.Popen(
        words,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="surrogateescape",
        start_new_session=True,
    )
    try:
        out, err = process.communicate(stdin, timeout * SLACK)
    except subprocess.TimeoutExpired as late:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        said = ((late.stdout or b"") + (late.stderr or b"")).decode(errors="replace")
        pytest.fail(f"not done after {timeout * SLACK} s: {shlex.join(words)}\n{said}", pytrace=False)
    if status is not None and process.returncode != status:
        message = f"status {process.returncode}, not {status}: {shlex.join(words)}\n{out}{err}"
        pytest.fail(message.encode(errors="replace").decode(), pytrace=False)
    return subprocess.CompletedProcess(words, process.returncode, out, err)


def wait_until(condition, seconds=10):
    """Polls `condition`, and returns whether it came true in time."""
    deadline = time.monotonic() + seconds * SLACK
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def why_no_fuse():
    """The reason why this user cannot mount with FUSE, or None."""
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        return f"FUSE is unusable: /dev/fuse: {error.strerror}"
    cap_sys_admin = 1 << 21
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if not int(fields["CapBnd"], 16) & cap_sys_admin:
        return "FUSE is unusable: nothing may mount here (no CAP_SYS_ADMIN)"
    return None


def mounts_under(*directories):
    """The mount points that lie in one of the directories, or whose source does, as a buffer's does."""
    points = []
    for line in Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines():
        fields = [
            re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), word) for word in line.split(" ")
        ]
        point, source = fields[4], fields[-2]
        if any(Path(path).is_relative_to(directory) for path in (point, source) for directory in directories):
            points.append(point)
    return points


def processes_using(runtime_dir):
    """{pid: command line} of the processes whose environment or mappings name a test's directory."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            named = (entry / "environ").read_bytes() + (entry / "maps").read_bytes()
            if bytes(runtime_dir) in named and int(entry.name) != os.getpid():
                found[int(entry.name)] = (entry / "cmdline").read_bytes().replace(b"\0", b" ")
    return found


def leftovers(runtime_dir, tmp_path):
    """What a test's buffers left behind. Empty files, such as locks, hold nothing and do not count."""
    held = [f"mount {point}" for point in mounts_under(runtime_dir, tmp_path)]
    held += [f"process {pid}: {line}" for pid, line in processes_using(runtime_dir).items()]
    # A dead mount cannot be walked, so files are looked for only once the mounts are gone.
    files = (Path(parent, name) for parent, _, names in os.walk(runtime_dir) for name in names)
    try:
        return held or [f"file {path}" for path in files if path.lstat().st_size > 0]
    except FileNotFoundError as error:
        return [f"file {error.filename}"]


def remove_leftovers(runtime_dir, tmp_path):
    for pid in processes_using(runtime_dir):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for point in mounts_under(runtime_dir, tmp_path):
        unmount = ["umount", "--lazy"] if os.geteuid() == 0 else ["fusermount3", "-uz"]
        subprocess.run([*unmount, point], check=False)


# A shell command that describes the tree under the working directory, in terms that no file system changes.
DESCRIBE_TREE = r"""
find . -mindepth 1 \( -type d -printf '%p/ %m\n' -o -printf '%p %y %m %n %s %l\n' \) | LC_ALL=C sort
find . -type f -exec cksum {} + | LC_ALL=C sort
"""
