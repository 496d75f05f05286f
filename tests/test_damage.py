"""The command, given pools that are scrambled or cut short: it explains, and never crashes or hangs."""

import json
import os
import random

import pytest

FILL = r"""
cd "$HEADPOND_DIR"
mkdir -p many deep/er
for i in $(seq 100); do echo "file $i" > many/$i; done
seq 100000 > deep/er/precious-results
ln many/1 deep/hard && ln -s ../many/2 deep/soft && setfattr -n user.origin -v first deep/hard
"""
CLEAN, REPAIRED, DAMAGED, REFUSED = 0, 1, 4, 8
BLOCK = 4096
CLASS_TABLE = BLOCK + 512 * 256  # In a pool of 16 MiB.
LAST_METADATA_CLASS = 5


@pytest.fixture
def in_pool(headpond, pool_path):
    def run(script, **keywords):
        size = [] if pool_path.exists() else ["--size", "16M"]
        command = ["run", "--no-fuse", "--pool", pool_path, *size, "--", "bash", "-ec", script]
        return headpond(*command, timeout=60, **keywords)

    return run


@pytest.fixture
def pool_path(tmpfs_dir):
    return tmpfs_dir / "pool"


@pytest.fixture
def sound(in_pool, pool_path):
    """The bytes of a pool with some files in it."""
    in_pool(FILL)
    return pool_path.read_bytes()


@pytest.mark.parametrize("seeds", [8, pytest.param(500, marks=pytest.mark.soak)])
def test_a_scrambled_pool_is_diagnosed_and_then_mended(seeds, sound, pool_path, in_pool, headpond):
    classes = sound[CLASS_TABLE : CLASS_TABLE + BLOCK]
    metadata = [block * BLOCK for block, of in enumerate(classes) if 0 < of <= LAST_METADATA_CLASS]
    noticed = 0
    for seed in range(seeds):
        chance = random.Random(seed)
        image = bytearray(sound)
        for _ in range(chance.randint(5, 40)):
            at = chance.choice([BLOCK, CLASS_TABLE, *metadata]) + chance.randrange(BLOCK)
            length = chance.choice([1, 8, 300])
            image[at : at + length] = chance.randbytes(length)
        pool_path.write_bytes(image)

        found = headpond("check", pool_path, "--json", status=None, timeout=60)
        assert found.returncode in (CLEAN, DAMAGED), f"seed {seed}"
        if found.returncode == DAMAGED:
            noticed += 1
            assert json.loads(found.stdout)["problems"], f"seed {seed}"
            assert "--repair" in in_pool("true", status=None).stderr
            assert pool_path.read_bytes() == image
            headpond("check", pool_path, "--repair", status=REPAIRED, timeout=60)
        headpond("check", pool_path, status=CLEAN)
        assert in_pool('cd "$HEADPOND_DIR"; echo new > fresh; cat fresh').stdout == "new\n", f"seed {seed}"
    assert noticed > seeds // 2


def test_a_file_whose_name_is_damaged_is_whole_in_lost_and_found(sound, pool_path, in_pool, headpond):
    pool_path.write_bytes(sound.replace(b"precious-results", b"precious/results"))
    assert "lost its name" in headpond("check", pool_path, status=DAMAGED).stdout
    headpond("check", pool_path, "--repair", status=REPAIRED)
    headpond("check", pool_path, status=CLEAN)
    in_pool('seq 100000 | cmp - "$HEADPOND_DIR"/lost+found/*')


@pytest.mark.parametrize(
    ("length", "diagnosis"),
    [(100, "something other than"), (BLOCK, "cut short"), (3_000_001, "cut short")],
)
def test_a_truncated_pool_is_refused_and_left_alone(length, diagnosis, sound, pool_path, in_pool, headpond):
    os.truncate(pool_path, length)
    assert diagnosis in headpond("check", pool_path, "--repair", status=REFUSED).stderr
    assert diagnosis in in_pool("true", status=None).stderr
    assert pool_path.read_bytes() == sound[:length]
