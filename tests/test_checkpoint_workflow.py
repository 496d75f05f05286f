"""The main job: an unmodified MPI program checkpoints into a buffer, and restarts from staged-out data."""

import shutil

import pytest

import support

PLATE_BYTES = 1024 * 1024 * 8


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_restart_from_a_staged_out_checkpoint_is_bit_identical(mpi, fuse_options, tmp_path):
    if not shutil.which(f"mpicc.{mpi}"):
        pytest.skip(f"mpicc.{mpi} is not installed")
    results = tmp_path / "results"
    command = [support.ROOT / "workflows/checkpoint/run", "--small", "--mpi", mpi, "--keep", results]
    output = support.execute(*command, "--", *fuse_options, env={"HEADPOND_BUILD": support.BUILD}).stdout

    # A launcher that does not match the library starts separate one-rank jobs, and nothing fails.
    assert output.count("by 2 ranks") == 12
    assert sorted(path.name for path in (results / "job2").iterdir()) == ["step-15", "step-20"]
    last = (results / "job2/step-20").read_bytes()
    assert last == (results / "reference/step-20").read_bytes()
    assert len(last) > PLATE_BYTES
    assert last[-PLATE_BYTES:] != (results / "job1/step-10").read_bytes()[-PLATE_BYTES:]
