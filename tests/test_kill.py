"""Killed writers harm neither the other writers nor the volume, and a file pool keeps its data."""

import contextlib
import time

import pytest

import support

FILL = r"""
umask 022
mkdir -p many deep/er/still empty
for i in $(seq 500); do echo "file $i" > many/$i; done
rm many/*7
seq 1000000 > deep/large
truncate -s 20M sparse && echo middle | dd of=sparse bs=1M seek=9 conv=notrunc status=none
ln deep/large deep/er/hard && ln -s ../../many/1 deep/er/soft && mv many/2 deep/er/still/moved
setfattr -n user.origin -v 'first job' sparse
chmod 640 many/3 && touch -d @1234567890.5 many/4
"""
DESCRIBE = support.DESCRIBE_TREE + "getfattr -Rhd . | sort; find . -printf '%p %i %T@\\n' | sort"


def in_root(script):
    return ["bash", "-euo", "pipefail", "-c", f'cd "$HEADPOND_DIR"\n{script}']


@pytest.fixture
def opened(headpond, fuse_options):
    """`with opened(pool) as run:` starts a buffer on the pool, and stops it; run(*command) gives stdout."""

    @contextlib.contextmanager
    def open_pool(pool):
        size = [] if pool.exists() else ["--size", "256M"]
        headpond("start", "kept", "--pool", pool, *size, *fuse_options)
        try:
            yield lambda *command, **keywords: headpond("exec", "kept", "--", *command, **keywords).stdout
        finally:
            headpond("stop", "kept")

    return open_pool


@pytest.mark.parametrize("kills", [200, pytest.param(20_000, marks=pytest.mark.soak)])
def test_killed_writers_leave_the_others_running_and_the_pool_clean(kills, opened, headpond, tmpfs_dir):
    pool = tmpfs_dir / "pool"
    with opened(pool) as run:
        report = run(support.built("test-bin/kill-writers"), time.time_ns(), kills, timeout=120 + kills)
        assert report.startswith(f"{kills} kills")
        tree = run(*in_root(DESCRIBE))
    assert tree.count("/token") >= 4
    headpond("check", pool)

    with opened(pool) as run:
        assert run(*in_root(DESCRIBE)) == tree
        assert run(*in_root("rm -r ./* && ls -A")) == ""
    headpond("check", pool)


def test_killed_writers_leave_the_others_running_in_a_memory_pool(in_buffer):
    report = in_buffer(support.built("test-bin/kill-writers"), time.time_ns(), 200).stdout
    assert report.startswith("200 kills")


def test_file_pool_reopens_with_all_its_data(opened, headpond, tmp_path):
    pool = tmp_path / "pool"
    with opened(pool) as run:
        first = run(*in_root(FILL + DESCRIBE))
    assert "./deep/er/hard f 644 2 6888896" in first
    assert 'user.origin="first job"' in first
    headpond("check", pool)

    # New files must not be given the space of old ones.
    with opened(pool) as run:
        assert run(*in_root(DESCRIBE)) == first
        second = run(*in_root("cp -r many more; seq 2000000 > later; rm many/1*\n" + DESCRIBE))
        run(*in_root("seq 1000000 | cmp - deep/large"))
    headpond("check", pool)

    with opened(pool) as run:
        assert run(*in_root(DESCRIBE)) == second
