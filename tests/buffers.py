"""Helpers for the tests of the command, the daemon, the mount and staging."""

import contextlib
import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

import support

AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


class Buffer:
    """A started buffer. This process has no preload, so `path` is reached through FUSE."""

    def __init__(self, headpond, name):
        self.headpond, self.name = headpond, name
        self.path = Path(self.status()["mount"])

    def status(self):
        return json.loads(self.headpond("status", self.name, "--json").stdout)

    def shell(self, script, *arguments, **keywords):
        """Runs a script under the preload, in the buffer's root."""
        script = f'cd "$HEADPOND_DIR" || exit; {script}'
        return self.headpond("exec", self.name, "--", "bash", "-c", script, "-", *arguments, **keywords)

    def stage(self, direction, source, destination, *options, **keywords):
        return self.headpond(
            "stage", direction, "--buffer", self.name, *options, source, destination, **keywords
        )

    def kill_daemon(self):
        """Returns once another has taken its place."""
        pid = self.status()["pid"]
        os.kill(pid, signal.SIGKILL)
        assert support.wait_until(lambda: self.status()["pid"] not in (pid, None))


@contextlib.contextmanager
def started(headpond, *options, name="pond", size="64M", **keywords):
    headpond("start", name, "--size", size, *options, **keywords)
    try:
        yield Buffer(headpond, name)
    finally:
        headpond("stop", name, "--discard", status=None)


def listed(headpond):
    return json.loads(headpond("list", "--json").stdout)


@contextlib.contextmanager
def running(*command, **keywords):
    """Starts a command in a session of its own, and yields it once it has printed a line."""
    words = [str(word) for word in command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, text=True, start_new_session=True, **pipes, **keywords) as process:
        try:
            process.first_line = process.stdout.readline().strip()
            assert process.first_line, process.stderr.read()
            yield process
        finally:
            process.kill()


def run_as_nobody_with_fuse(unprivileged, *arguments):
    """`headpond run` as an ordinary user, who gets a /dev/fuse of their own in a mount namespace."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    if not Path("/etc/mtab").exists():
        pytest.skip("fusermount3 cannot unmount without /etc/mtab")
    command = unprivileged.copy("bin/headpond")
    outer = """
        set -e; mkdir nodes; mount -t tmpfs tmpfs nodes
        mknod -m 666 nodes/fuse c 10 229; mount --bind nodes/fuse /dev/fuse
        "$@"; ! grep "$HEADPOND_RUNTIME_DIR" /proc/self/mountinfo
    """
    run = [*AS_NOBODY, command, "run", *arguments]
    return support.execute("unshare", "--mount", "sh", "-c", outer, "-", *run, cwd=command.parents[1])


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def describe_tree(root):
    """All that staging must keep, by path. A file with several names shows as the first of them."""
    found, first_names = {}, {}
    root = os.fsencode(root)
    below = [os.path.join(top, name) for top, folders, files in os.walk(root) for name in folders + files]
    for path in [root, *sorted(below)]:
        name, info = path[len(root) :], os.lstat(path)
        facts = [stat.filemode(info.st_mode), info.st_uid, info.st_gid, info.st_mtime_ns]
        facts.append(first_names.setdefault(info.st_ino, name))
        if stat.S_ISLNK(info.st_mode):
            facts.append(os.readlink(path))
        elif stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode):
            facts.append(
                {key: os.getxattr(path, key) for key in os.listxattr(path) if key.startswith("user.")}
            )
        if stat.S_ISREG(info.st_mode):
            facts.append(hash(Path(os.fsdecode(path)).read_bytes()))
        found[name] = facts
    return found


@contextlib.contextmanager
def small_disk(path, size):
    """A file system of that size, mounted at `path`."""
    path.mkdir()
    if support.execute("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path, status=None).returncode:
        pytest.skip("a small file system cannot be mounted here")
    try:
        yield path
    finally:
        support.execute("umount", "--lazy", path)
