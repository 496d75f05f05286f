"""The workflows, from a copy outside the checkout, with and without Slurm. Each one's own check can fail."""

import os
import re
import shutil
import sys

import pytest

import support
from groups import need_transport

NEEDS = {"checkpoint": "mpicc.openmpi", "hdf5": "h5pcc.openmpi", "loader": "sh", "snakemake": "snakemake"}
NEEDS["shared"] = NEEDS["hdf5"]
# Open MPI's ranks give way while they wait, and MPICH's spin, which is slow on a busy machine.
# Between nodes, MPICH 4.0 can also hang in MPI_Finalize.
OPTIONS = {"checkpoint": ["--mpi=openmpi"], "hdf5": ["--mpi=openmpi"], "shared": ["--mpi=openmpi"]}
VARIABLES = {"PYTHON": sys.executable, "OMPI_MCA_mpi_yield_when_idle": "1"}
SUCCESS = {
    "checkpoint": "checkpoints are bit-identical to the reference",
    "hdf5": "steps is right, in the files of",
    "loader": "The source was read once",
    "shared": "are identical to those written without a buffer",
    "snakemake": "reads were found where they are from",
}


def need(name, pytestconfig):
    if not shutil.which(NEEDS[name]):
        pytest.skip(f"{NEEDS[name]} is not installed")
    if name == "loader":
        need_transport(pytestconfig.getoption("--transport"))


def has_both_times(output):
    times = re.search(
        r"^application +([\d.]+) +([\d.]+)\nwhole jobs, with staging +[\d.]+ +[\d.]+$", output, re.M
    )
    return times is not None and float(times[1]) > 0 and float(times[2]) > 0


@pytest.fixture
def workflow(tmp_path, pytestconfig):
    shutil.copytree(support.ROOT / "workflows", tmp_path / "copy")
    variables = VARIABLES | {"PATH": f"{support.built('bin')}:{os.environ['PATH']}"}

    def run(name, *options, **keywords):
        need(name, pytestconfig)
        command = [tmp_path / "copy" / name / "run", *OPTIONS.get(name, []), *options]
        return support.execute(*command, env=variables, cwd=tmp_path, **keywords)

    return run


@pytest.mark.parametrize("name", ["hdf5", "loader", "shared", "snakemake"])  # checkpoint has its own file.
def test_workflow_checks_its_result_prints_both_times_and_cleans_up(name, workflow, tmp_path):
    place = tmp_path / "a user's place"
    place.mkdir()
    output = workflow(name, "--small", "--in", place).stdout
    assert SUCCESS[name] in output and has_both_times(output)
    assert f"Without the buffer, the files were in {place}/" in output
    assert not list(place.iterdir())


@pytest.mark.soak
@pytest.mark.parametrize("name", NEEDS)
def test_workflow_at_full_size(name, workflow, tmp_path):
    output = workflow(name, "--in", tmp_path, timeout=600).stdout
    assert SUCCESS[name] in output and has_both_times(output)


def checkpoint_results(results, output):
    assert output.count("by 2 ranks") == 12
    assert (results / "job2/step-20").read_bytes() == (results / "reference/step-20").read_bytes()


def hdf5_results(results, _):
    assert sorted(path.name for path in (results / "results").iterdir()) == ["node-0.h5", "node-1.h5"]


def loader_results(_, output):
    assert "the daemons of 3 node(s)" in output
    assert set(re.findall(r"^epoch 1 node (\d)", output, re.M)) == {"0", "1", "2"}


def snakemake_results(results, _):
    assert len(list(results.glob("buffered-*.log"))) == 3
    assert (results / "buffered/all.tsv").read_text() == (results / "expected.tsv").read_text()


@pytest.mark.parametrize(
    ("name", "options", "check"),
    [
        ("checkpoint", [], checkpoint_results),
        ("hdf5", ["--nodes=2"], hdf5_results),
        ("loader", ["--nodes=3"], loader_results),
        ("snakemake", [], snakemake_results),
    ],
    ids=["checkpoint", "hdf5", "loader", "snakemake"],
)
def test_workflow_under_slurm(name, options, check, cluster, pytestconfig):
    need(name, pytestconfig)
    shutil.copytree(support.ROOT / "workflows", cluster.work / "copy")
    variables = [f"{variable}={value}" for variable, value in VARIABLES.items()]
    command = [f"copy/{name}/run", "--slurm", "--small", "--keep=kept", *OPTIONS.get(name, []), *options]
    output = cluster.run("env", *variables, *command, user="alice").stdout
    assert SUCCESS[name] in output and has_both_times(output)
    check(cluster.work / "kept", output)


def test_failed_slurm_job_ends_the_workflow_and_shows_its_output(cluster, pytestconfig):
    need("loader", pytestconfig)
    shutil.copytree(support.ROOT / "workflows", cluster.work / "copy")
    (cluster.work / "copy/loader/job").write_text("#!/bin/sh\necho last words; exit 3\n")
    command = ["env", f"PYTHON={sys.executable}", "copy/loader/run", "--slurm", "--small", "--nodes=1"]
    result = cluster.run(*command, user="alice", status=1)
    assert "last words" in result.stdout and "has ended as FAILED" in result.stderr
    assert [path.name for path in cluster.work.iterdir()] == ["copy"]


def spoil(path, offset):
    """A line for a job script that changes one byte in the buffer."""
    change = f'printf "?" | dd of="$HEADPOND_DIR/{path}" seek={offset} bs=1 conv=notrunc'
    return f"[[ ! $HEADPOND_DIR ]] || {change}\n"


# Each puts a fault before some text of the job script, or at its end.
FAULTS = {
    "restart-file": (
        "checkpoint",
        "time $",
        "[[ $4 != restart ]] || " + spoil("restart", 2460031),
        "job2/step-15",
    ),
    "cell": ("hdf5", None, spoil("node-0.h5", 1 << 20), "do not hold the field"),
    "sample": ("loader", "time $", spoil("data/class-7/7.sample", 9), "has samples and checksum"),
    "second-reading": (
        "loader",
        "$LAUNCH ./bytes-read after",
        "headpond stage in data again\n",
        "nodes read",
    ),
    "genome": (
        "snakemake",
        None,
        '[[ $1 != index ]] || : >"$HEADPOND_DIR/inputs/genome"\n',
        "buffered/all.tsv",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_workflow_notices_a_wrong_result(fault, workflow, tmp_path):
    name, before, line, message = FAULTS[fault]
    job = tmp_path / "copy" / name / "job"
    script = job.read_text()
    job.write_text(script.replace(before, line + before) if before else script + line)
    options = ["--ranks=1"] if name in OPTIONS else []
    errors = workflow(name, "--small", "--in", tmp_path, *options, status=1).stderr
    assert re.search(f"wrong result: .*{message}", errors), errors


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("checkpoint", ["--nodes=2"], "this workflow takes no --nodes"),
        ("checkpoint", ["--ranks", "two"], "--ranks needs a positive number, not 'two'"),
        ("checkpoint", ["--mpi=other"], "cannot find mpicc.other"),
        ("hdf5", ["--nodes=2"], "--nodes needs --slurm"),
        ("loader", ["--keep"], "--keep needs a value"),
        ("loader", ["--keep", "copy"], "--keep needs a directory that can be made"),
        ("loader", ["--in", "missing"], "name a writable directory with --in"),
        ("loader", ["--fast"], "there is no option --fast"),
    ],
)
def test_wrong_options_are_refused(name, options, message, workflow):
    assert message in workflow(name, *options, status=2).stderr
