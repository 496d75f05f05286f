"""MPI programs that write one file from three nodes, under Slurm."""

import json
import shutil

import pytest

import support

# Open MPI's own MPI-IO, and ROMIO.
LIBRARIES = {"ompio": "OMPI_MCA_io=ompio", "romio": "OMPI_MCA_io=^ompio"}
SHARING_CORES = "OMPI_MCA_mpi_yield_when_idle=1"
TILE_BYTES = 512 * 509 * 8

pytestmark = pytest.mark.skipif(not shutil.which("h5pcc.openmpi"), reason="h5pcc.openmpi is not installed")


def run_example(cluster, *variables, ranks, **keywords):
    options = ["--slurm", "--small", "--keep=kept", "--mpi=openmpi", "--nodes=3", f"--ranks={ranks}"]
    command = ["env", SHARING_CORES, *variables, "workflows/shared/run", *options]
    return cluster.run(*command, user="alice", **keywords)


@pytest.mark.parametrize(("library", "ranks"), [("ompio", 2), ("romio", 1)])
def test_one_file_from_three_nodes_is_that_of_a_run_on_the_disk(cluster, library, ranks):
    shutil.copytree(support.ROOT / "workflows", cluster.work / "workflows")
    with (cluster.work / "workflows/shared/job").open("a") as job:
        job.write('[[ ! $HEADPOND_SHARED ]] || srun --ntasks=3 --ntasks-per-node=1 sh -c "$REPORT"\n')
    report = "REPORT=headpond status --json > status-$SLURMD_NODENAME"
    output = run_example(cluster, LIBRARIES[library], report, ranks=ranks).stdout
    assert output.count(f"2 steps were read by {3 * ranks} ranks") == 2

    kept = cluster.work / "kept"
    assert sorted(path.name for path in (kept / "results").iterdir()) == ["field.h5", "field.raw"]
    assert (kept / "results/field.raw").stat().st_size == 2 * 3 * ranks * TILE_BYTES
    for path in (kept / "results").iterdir():
        assert path.read_bytes() == (kept / "plain/out" / path.name).read_bytes()
    counts = [json.loads(path.read_text())["shared"] for path in kept.glob("status-*")]
    assert len(counts) == 3 and sum(node["remote_bytes_read"] for node in counts) > 4 * TILE_BYTES


@pytest.mark.soak
def test_the_example_notices_a_wrong_byte(cluster):
    shutil.copytree(support.ROOT / "workflows", cluster.work / "workflows")
    job = cluster.work / "workflows/shared/job"
    spoil = 'printf "?" | dd of="$out/field.raw" seek=5000 bs=1 conv=notrunc\n'
    job.write_text(job.read_text().replace("# Each rank reads", spoil + "# Each rank reads"))
    assert "field.raw: step 0, tile 1, row 0 is wrong" in run_example(cluster, ranks=1, status=1).stdout


@pytest.mark.parametrize("library", LIBRARIES)
def test_independent_writes_and_the_shared_file_pointer_work_between_nodes(cluster, library):
    source = support.ROOT / "tests/applications/mpi_io.c"
    support.execute(
        "mpicc.openmpi", f"-I{support.ROOT}", "-D_GNU_SOURCE", source, "-o", cluster.work / "mpi_io"
    )
    script = f"""
        export {SHARING_CORES} {LIBRARIES[library]}
        srun --mpi=pmix sh -c 'cd "$HEADPOND_SHARED" && exec "$SLURM_SUBMIT_DIR/mpi_io"'
        ls -A "$HEADPOND_SHARED" > left
    """
    cluster.submit(script, "--nodes=2", "--ntasks-per-node=1", "--bb-size=64M", "--bb-shared").succeed()
    assert (cluster.work / "left").read_text().split() == ["blocks", "collective", "independent", "ordered"]
