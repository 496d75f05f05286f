"""The end of a job with a shared tree, and lost nodes in it, under Slurm."""

import os
import re
import shlex
import shutil

import support
from cluster import USERS
from slurm_jobs import change_site, files_in, kept_on

SHARED = ["--nodes=3", "--bb-size=32M", "--bb-shared"]
STAGE_OUT = "--bb-stage-out=$HEADPOND_SHARED/out:results"
WRITE = """mkdir $HEADPOND_SHARED/out
srun sh -c 'cd $HEADPOND_SHARED/out; echo data > $SLURMD_NODENAME; sync $SLURMD_NODENAME'
"""
ALL_THREE = {"n1": "data\n", "n2": "data\n", "n3": "data\n"}


def lose_n2(cluster):
    shutil.copy(support.ROOT / "workflows/failover/lose-buffer", cluster.work)
    return "srun -N1 -wn2 ./lose-buffer\n"


def test_all_nodes_are_kept_for_shared_files_and_retry_together(cluster):
    (cluster.work / "locked").mkdir(mode=0o755)
    job = cluster.submit(WRITE, *SHARED, "--bb-stage-out=$HEADPOND_SHARED/out:locked/results")
    assert job.wait() == "FAILED 74:0"
    assert [kept_on(cluster, node) for node in ALL_THREE] == [[f"job-{job.id}"]] * 3
    os.chown(cluster.work / "locked", USERS["alice"], -1)
    alone = ["srun", "-wn2", "headpond", "kept", "retry", f"job-{job.id}"]
    assert "on all of the job's nodes" in cluster.run(*alone, user="alice", status=74).stderr
    together = re.search("srun .* retry .*", job.output())[0].split()
    cluster.run("env", f"HOME={cluster.work}", *together, user="alice")
    assert files_in(cluster.work / "locked/results") == ALL_THREE
    assert not any(kept_on(cluster, node) for node in ALL_THREE)


def test_a_misspelt_source_keeps_idle_nodes_too_until_the_tree_is_rescued(cluster):
    write = "srun -N1 -wn2 sh -c 'echo precious > $HEADPOND_SHARED/out'"
    job = cluster.submit(write, *SHARED, "--bb-stage-out=$HEADPOND_SHARED/typo:result")
    assert job.wait() == "FAILED 74:0"
    assert all(kept_on(cluster, node) for node in ALL_THREE)
    retry = ["env", f"HOME={cluster.work}", *re.search("srun .* retry .*", job.output())[0].split()]
    assert "is still kept" in cluster.run(*retry, "--stage-out=.:own", user="alice").stderr
    advice = re.search("elsewhere, add: (.*)", job.output())[1]
    cluster.run(*retry, *shlex.split(advice), user="alice")
    assert files_in(cluster.work / "DIRECTORY/shared") == {"out": "precious\n"}
    assert not any(kept_on(cluster, node) for node in ALL_THREE)


def test_a_route_through_a_link_is_owed_as_one_in_the_tree(cluster):
    (cluster.work / "locked").mkdir(mode=0o755)
    link = "srun sh -c 'ln -s $HEADPOND_SHARED $HEADPOND_DIR/link'"
    job = cluster.submit(WRITE + link, *SHARED, "--bb-stage-out=link/out:locked/results")
    assert job.wait() == "FAILED 74:0"
    retry = ["env", f"HOME={cluster.work}", *re.search("srun .* retry .*", job.output())[0].split()]
    cluster.run(*retry, *shlex.split(re.search("elsewhere, add: (.*)", job.output())[1]), user="alice")
    assert files_in(cluster.work / "DIRECTORY/shared/out") == ALL_THREE


def test_a_recovered_buffer_uses_the_tree_while_its_stand_in_serves_the_old_part(cluster):
    again = "srun -N1 -wn2 sh -c 'cd $HEADPOND_SHARED/out; cp n2 again'"
    job = cluster.submit(WRITE + lose_n2(cluster) + again, *SHARED, "--bb-replicas=1", STAGE_OUT)
    assert "has been recovered from a replica" in job.succeed()
    assert files_in(cluster.work / "results") == ALL_THREE | {"again": "data\n"}


def test_the_epilog_stages_out_what_a_lost_node_wrote(cluster):
    change_site(cluster, 'drain-deadline = "24s"')
    job = cluster.submit(WRITE + lose_n2(cluster) + "sleep 100", *SHARED, "--bb-replicas=1", STAGE_OUT)
    job.wait_for_output("has lost its buffer")
    cluster.run("scancel", job.id)
    job.wait()
    assert files_in(cluster.work / "results") == ALL_THREE


def test_a_node_that_slurm_finds_down_is_lost_also_without_replicas(cluster):
    rest = "until [ -e down ]; do sleep 0.1; done; cd $HEADPOND_SHARED/out; cat n2 || rm n2"
    job = cluster.submit(WRITE + lose_n2(cluster) + rest, *SHARED, "--no-kill", STAGE_OUT)
    job.wait_for_output("has lost its buffer")
    cluster.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    try:
        (cluster.work / "down").touch()
        assert "n2: Input/output error" in job.succeed()
        assert files_in(cluster.work / "results").keys() == {"n1", "n3"}
    finally:
        # Refused if the node has registered meanwhile, and so come back by itself.
        cluster.run("scontrol", "update", "NodeName=n2", "State=RESUME", status=None)
        cluster.run("headpond", "kept", "collect", node="n2")
