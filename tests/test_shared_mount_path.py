"""Nodes that share the file system of their mount path, as diskless ones share /tmp."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import support

NODES = 6


class Node:
    """Has a runtime directory of its own and, for FUSE, mounts of its own."""

    def __init__(self, headpond, runtime, with_fuse):
        self.command, self.env, self.holder = [headpond.path], {"HEADPOND_RUNTIME_DIR": runtime}, None
        self.enter = []
        if with_fuse:
            words = ["unshare", "--mount", "sh", "-c", "echo; read -r end"]
            self.holder = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert self.holder.stdout.readline()
            self.enter = ["nsenter", f"--mount=/proc/{self.holder.pid}/ns/mnt"]

    def __call__(self, *arguments, **keywords):
        return support.execute(*self.enter, *self.command, *arguments, env=self.env, **keywords)

    def close(self):
        self("stop", "pond", "--discard", status=None)
        if self.holder:
            self.holder.communicate()


@pytest.fixture
def nodes(headpond, runtime_dir, fuse_options):
    if not fuse_options and os.geteuid() != 0:
        pytest.skip("needs root, to make mount namespaces")
    made = [Node(headpond, runtime_dir / f"n{i}", not fuse_options) for i in range(NODES)]
    yield made
    for node in made:
        node.close()


@pytest.fixture
def mount(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared/mount"


def start(node, mount, *options, **keywords):
    return node("start", "pond", "--size", "16M", "--mount", mount, *options, **keywords)


@pytest.mark.parametrize("is_given", [False, True])
def test_nodes_start_and_stop_at_the_same_moment(nodes, mount, fuse_options, is_given):
    if is_given:
        mount.mkdir()
    with ThreadPoolExecutor(NODES) as pool:
        for _ in range(3):
            assert set(pool.map(lambda node: start(node, mount, *fuse_options).stderr, nodes)) == {""}
            assert mount.is_file() == bool(fuse_options)
            list(pool.map(lambda node: node("stop", "pond"), nodes))
            assert not mount.is_file()
            assert {*mount.parent.rglob("*")} <= {mount}


def test_path_stays_until_the_last_node_stops(nodes, mount, fuse_options):
    first, last = nodes[:2]
    if fuse_options:
        mount.mkdir()
        mount.chmod(0o750)
    start(first, mount, *fuse_options)
    start(last, mount, *fuse_options)
    last("exec", "pond", "--", "sh", "-c", 'echo kept > "$HEADPOND_DIR/f"')
    first("stop", "pond")
    if fuse_options:
        assert mount.is_file()
    else:
        assert support.execute(*last.enter, "cat", mount / "f").stdout == "kept\n"
    last("stop", "pond")
    if fuse_options:
        assert (mount.is_dir(), mount.stat().st_mode & 0o777) == (True, 0o750)


def test_buffer_of_another_name_is_refused_the_file(headpond, runtime_dir, mount):
    first, other = (Node(headpond, runtime_dir / name, False) for name in "ab")
    start(first, mount, "--no-fuse")
    refusal = other("start", "lake", "--size", "16M", "--mount", mount, "--no-fuse", status=None)
    first.close()
    assert refusal.returncode != 0
    assert "another buffer is there" in refusal.stderr
    assert list(mount.parent.iterdir()) == []
