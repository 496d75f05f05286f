"""Groups, replicas and lost nodes under Slurm."""

import json
import shutil

import pytest

import support
from slurm_jobs import STAGE_OUT, change_site, files_in, kept_on

REPLICATED = ["--nodes=3", "--bb-size=32M", "--bb-replicas=2"]
WRITE = "srun sh -c 'cd $HEADPOND_DIR; mkdir out; echo data > out/$SLURMD_NODENAME; sync .'\n"
ALL_THREE = {"n1": "data\n", "n2": "data\n", "n3": "data\n"}


def lose_n2(cluster):
    shutil.copy(support.ROOT / "workflows/failover/lose-buffer", cluster.work)
    return "srun -N1 -wn2 ./lose-buffer\n"


def test_job_restarts_from_a_replica_with_identical_results(cluster):
    if not shutil.which("mpicc.openmpi"):
        pytest.skip("mpicc.openmpi is not installed")
    shutil.copytree(support.ROOT / "workflows", cluster.work / "workflows")
    sharing_cores = ["env", "OMPI_MCA_mpi_yield_when_idle=1"]
    output = cluster.run(*sharing_cores, "workflows/failover/run", "example", user="alice").stdout
    assert output.count("by 3 ranks") == 8
    assert "the buffer on n2 was lost, and has been recovered from a replica" in output
    results, reference = cluster.work / "example/results", cluster.work / "example/reference"
    assert len(list(results.iterdir())) == 12
    assert all(path.read_bytes() == (reference / path.name).read_bytes() for path in results.iterdir())


def test_replicas_are_scheduled_cross_switches_and_may_be_warm(cluster):
    change_site(cluster, f'warm-directory = "{cluster.path}/local/warm"')
    change_site(cluster, 'ports = "31000-31099"')
    script = WRITE + "headpond status --json > status; srun env > variables; env >> variables"
    job = cluster.submit(script, *REPLICATED, "--bb-replication=optimistic", "--bb-stage-in=job")
    job.succeed()
    assert job.field("TresPerNode") == "gres:bb:dram:64M"
    status = json.loads((cluster.work / "status").read_text())
    assert status["replication"]["mode"] == "optimistic"
    chain = [(member["node"], member["warm"]) for member in status["replication"]["members"]]
    assert chain == [("n3", False), ("n2", True)]
    assert ":310" in status["group"]["address"]
    assert "PROOF" not in (cluster.work / "variables").read_text()


def test_stage_in_on_several_nodes_reads_its_source_once(cluster):
    change_site(cluster, 'transport = "grpc"')  # Whose data does not come by read().
    (cluster.work / "input").write_bytes(bytes(range(256)) * (32 << 10))
    probe = 'pid=$(headpond status | sed -n "s/^pid  *//p"); '
    probe += "cmp input $HEADPOND_DIR/input && head -1 /proc/$pid/io"
    output = cluster.submit(f"srun sh -c '{probe}'", "--nodes=3", "--bb-stage-in=input").succeed()
    assert sorted(int(line.split()[1]) > 8 << 20 for line in output.splitlines()) == [False, False, True]


def test_only_a_job_that_needs_a_group_has_one(cluster):
    status = ["--nodes=2", "--bb-size=32M", "srun", "-N1", "headpond", "status", "--json"]
    assert json.loads(cluster.run("salloc", *status, user="alice").stdout)["group"] is None
    assert (
        json.loads(cluster.run("salloc", "--bb-group", *status, user="alice").stdout)["group"]["nodes"] == 2
    )


def test_wrong_requests_for_replicas_are_refused_at_submission(cluster):
    for options, message in [
        (["--bb-replicas=2"], "Add --nodes=3 or more"),
        (["--bb-replicas=2", "--nodes=2-3"], "Add --nodes=3 or more"),
        (["--bb-replicas=two", "--nodes=3"], "two is not a number from 0 to 8"),
        (["--bb-replicas=2", "--nodes=3", "--bb-size=512M"], "its replicas need 1.5 GiB"),
        (["--bb-replicas=1", "--bb-replication=hopeful"], "needs pessimistic or optimistic"),
        (["--bb-replication=optimistic"], "Add --bb-replicas"),
    ]:
        assert message in cluster.sbatch("true", *options, status=None).stderr


def test_epilog_stages_a_lost_node_out_and_keeps_it_if_that_fails(cluster):
    change_site(cluster, 'drain-deadline = "12s"')
    (cluster.work / "results/n2").mkdir(parents=True)
    (cluster.work / "results").chmod(0o777)
    job = cluster.submit(WRITE + lose_n2(cluster) + "sleep 100", *REPLICATED, STAGE_OUT)
    job.wait_for_output("has lost its buffer")
    cluster.run("scancel", job.id)
    job.wait()
    assert files_in(cluster.work / "results").keys() == {"n1", "n3"}
    [host] = [node for node in ("n1", "n2", "n3") if kept_on(cluster, node)]
    (cluster.work / "results/n2").rmdir()
    cluster.run("headpond", "kept", "retry", f"job-{job.id}", node=host)
    assert files_in(cluster.work / "results") == ALL_THREE


def test_node_whose_own_transfer_fails_still_stages_a_lost_one_out(cluster):
    change_site(cluster, 'drain-deadline = "12s"')
    (cluster.work / "locked").mkdir(mode=0o755)
    failing = "date > $HEADPOND_DIR/log; headpond stage out --async log locked/log\n"
    script = WRITE + failing + lose_n2(cluster) + "sleep 100"
    job = cluster.submit(script, "--nodelist=n1,n2", "--bb-size=32M", "--bb-replicas=1", STAGE_OUT)
    job.wait_for_output("has lost its buffer")
    cluster.run("scancel", job.id)
    job.wait()
    cluster.run("headpond", "kept", "purge", f"job-{job.id}", node="n1")
    assert files_in(cluster.work / "results").keys() == {"n1", "n2"}


def test_node_that_slurm_finds_down_is_staged_out_from_its_replica(cluster):
    script = WRITE + lose_n2(cluster) + "until [ -e down ]; do sleep 0.1; done"
    job = cluster.submit(script, *REPLICATED, "--no-kill", STAGE_OUT)
    job.wait_for_output("has lost its buffer")
    cluster.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    try:
        (cluster.work / "down").touch()
        assert "n2 was lost, and was staged out" in job.succeed()
        assert files_in(cluster.work / "results") == ALL_THREE
    finally:
        # Refused if the node has registered meanwhile, and so come back by itself.
        cluster.run("scontrol", "update", "NodeName=n2", "State=RESUME", status=None)
        cluster.run("headpond", "kept", "collect", node="n2")
