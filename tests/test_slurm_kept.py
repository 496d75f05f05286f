"""Buffers that are kept after a Slurm job could not stage out."""

import json
import os
import re

import support
from cluster import USERS
from slurm_jobs import STAGE_OUT, WRITE, WRITE_ON_EACH, change_site, fail_to_stage_out, files_in, kept_on


def test_failed_stage_out_holds_back_dependent_jobs_until_the_user_retries(cluster):
    (cluster.work / "locked").mkdir(mode=0o755)
    job = cluster.submit(WRITE + "sleep 1", "--nodelist=n1", "--bb-stage-out=out:locked/results")
    dependent = cluster.submit("true", f"--dependency=afterok:{job.id}")
    assert job.wait() == "FAILED 74:0"
    assert "Permission denied" in job.output()
    assert support.wait_until(lambda: dependent.field("Reason") == "DependencyNeverSatisfied")
    cluster.run("scancel", dependent.id)
    assert kept_on(cluster, "n1", "alice") == [f"job-{job.id}"]
    assert kept_on(cluster, "n1", "bob") == []
    cluster.run("headpond", "kept", "purge", f"job-{job.id}", user="bob", node="n1", status=1)

    retry = re.search("srun .* retry .*", job.output())[0].split()
    assert "is still kept" in cluster.run(*retry, user="alice", status=74).stderr
    os.chown(cluster.work / "locked", USERS["alice"], -1)
    cluster.run(*retry, user="alice")
    assert files_in(cluster.work / "locked") == {"results/file": "data\n"}


def test_administrators_retry_has_only_the_users_rights(cluster):
    job = fail_to_stage_out(cluster)
    retry = cluster.run("headpond", "kept", "retry", f"job-{job.id}", node="n1", status=74)
    assert "Permission denied" in retry.stderr
    cluster.run("headpond", "kept", "purge", f"job-{job.id}", node="n1")
    assert files_in(cluster.work / "locked") == {}


def test_a_grant_that_cannot_be_released_stays_on_record_for_the_next_collection(cluster):
    job = fail_to_stage_out(cluster)
    [kept] = json.loads(cluster.run("headpond", "kept", "list", "--json", node="n1").stdout)

    def in_slot(script):
        return cluster.run("sh", "-ec", f'cd "$0"; {script}', os.path.dirname(kept["pool"]), node="n1")

    in_slot("ln -sf gone pool; echo held > held; echo device=/dev/null >> record")
    purge = cluster.run("headpond", "kept", "purge", f"job-{job.id}", node="n1")
    assert "is not a DAX device" in purge.stderr
    assert kept_on(cluster, "n1") == []
    in_slot("test -f record; rm pool; echo device= >> record")
    cluster.run("headpond", "kept", "collect", node="n1")
    cluster.run("test", "!", "-e", os.path.dirname(kept["pool"]), node="n1")


def test_kept_buffer_counts_against_capacity_until_it_expires(cluster):
    change_site(cluster, 'retention = "8s"')
    fail_to_stage_out(cluster, "--bb-medium=disk", "--bb-size=600M")
    options = ["--bb-medium=disk", "--bb-size=600M"]
    assert cluster.submit("echo $SLURMD_NODENAME", *options).succeed() != "n1\n"

    # Slurm forgets what it was told, as at a reconfiguration.
    cluster.run("scontrol", "update", "nodename=n1", "gres=bb:dram:1G,bb:disk:1G")
    crowded = cluster.submit("true", "--nodelist=n1", *options)
    assert crowded.wait() == "FAILED 1:0"
    assert "kept buffers 600 MiB" in crowded.output()

    def is_collected():
        cluster.run("headpond", "kept", "collect", node="n1")
        return not kept_on(cluster, "n1")

    assert support.wait_until(is_collected, 15)


def test_source_that_no_node_has_fails_the_job_and_keeps_what_was_written(cluster):
    job = cluster.submit(WRITE, "--nodelist=n1,n2", "--bb-stage-out=typo:results")
    assert job.wait() == "FAILED 74:0"
    assert "cannot stage out typo: no node's buffer has it" in job.output()
    assert kept_on(cluster, "n2") == []
    retry = ["headpond", "kept", "retry", f"job-{job.id}", "--stage-out=out:results"]
    cluster.run("srun", "--nodelist=n1", *retry, user="alice")
    assert files_in(cluster.work / "results") == {"file": "data\n"}


def test_nodes_never_overwrite_each_others_different_data(cluster):
    job = cluster.submit(
        "srun sh -c 'echo $SLURMD_NODENAME > $HEADPOND_DIR/out'", "--nodelist=n1,n2", STAGE_OUT
    )
    assert job.wait() == "FAILED 74:0"
    [loser] = {"n1", "n2"} - {(cluster.work / "results").read_text().strip()}
    assert f"is kept on {loser}" in job.output()
    retry = ["headpond", "kept", "retry", f"job-{job.id}"]
    cluster.run(*retry, node=loser, status=74)
    cluster.run(*retry, f"--stage-out=out:{cluster.work}/other", node=loser)
    assert (cluster.work / "other").read_text() == f"{loser}\n"


def test_drain_that_misses_the_epilogs_deadline_is_kept(cluster):
    change_site(cluster, 'drain-deadline = "1s"')
    change_site(cluster, 'drain-bandwidth = "4M"')
    job = cluster.submit(
        "head -c 16M /dev/urandom > $HEADPOND_DIR/out; echo ready; sleep 100", "-wn1", STAGE_OUT
    )
    job.wait_for_output("ready")
    cluster.run("scancel", job.id)
    job.wait()
    assert not (cluster.work / "results").exists()
    assert "more than the epilog's 1 s" in job.output()
    cluster.run("headpond", "kept", "retry", f"job-{job.id}", node="n1")
    assert (cluster.work / "results").stat().st_size == 16 << 20


def test_jobs_own_transfer_that_misses_the_deadline_is_kept(cluster):
    change_site(cluster, 'drain-deadline = "1s"')
    start = "headpond stage out --async --bandwidth 1M out results"
    script = f"head -c 16M /dev/urandom > $HEADPOND_DIR/out\n{start}\necho ready; sleep 100"
    job = cluster.submit(script, "--nodelist=n1", "--bb-size=32M")
    job.wait_for_output("ready")
    cluster.run("scancel", job.id)
    job.wait()
    cluster.run("headpond", "kept", "retry", f"job-{job.id}", node="n1")
    assert (cluster.work / "results").stat().st_size == 16 << 20


def test_retry_of_one_source_keeps_the_others(cluster):
    (cluster.work / "locked").mkdir(mode=0o755)
    routes = ["--bb-stage-out=a:locked/a", "--bb-stage-out=b:locked/b"]
    job = cluster.submit("cd $HEADPOND_DIR; echo a > a; echo b > b", "--nodelist=n1", *routes)
    job.wait()
    retry = ["headpond", "kept", "retry", f"job-{job.id}"]
    assert "b has not been" in cluster.run(*retry, f"--stage-out=a:{cluster.work}/new/a", node="n1").stderr
    cluster.run(*retry, f"--stage-out=b:{cluster.work}/new/b", node="n1")
    assert files_in(cluster.work / "new") == {"a": "a\n", "b": "b\n"}


def test_retry_may_replace_what_its_own_node_delivered(cluster):
    script = "echo early > $HEADPOND_DIR/out; headpond stage out out results/out\n"
    job = cluster.submit(
        script + "echo later > $HEADPOND_DIR/out; chmod 555 results",
        "-wn1,n2",
        "--bb-stage-out=out:results/out",
    )
    assert job.wait() == "FAILED 74:0"
    (cluster.work / "results").chmod(0o755)
    cluster.run("headpond", "kept", "retry", f"job-{job.id}", node="n1")
    assert files_in(cluster.work / "results") == {"out": "later\n"}


def cancelled(cluster, script, *options):
    job = cluster.submit(script + "echo ready; sleep 100", "--nodelist=n1,n2", *options)
    job.wait_for_output("ready")
    cluster.run("scancel", job.id)
    job.wait()
    return job


def test_wrong_source_of_a_cancelled_job_keeps_every_buffer_that_was_written(cluster):
    change_site(cluster, 'drain-deadline = "3s"')
    job = cancelled(
        cluster, WRITE_ON_EACH + "mkdir results; date > results/log\n", "--bb-stage-out=typo:results"
    )
    assert "cannot stage out typo" in job.output()
    for node in ("n1", "n2"):
        cluster.run(
            "headpond", "kept", "retry", f"job-{job.id}", f"--stage-out=out:{cluster.work}/new", node=node
        )
    assert files_in(cluster.work / "new") == {"n1": "data\n", "n2": "data\n"}


def test_cancelled_job_keeps_no_buffer_for_a_source_that_another_node_had(cluster):
    script = "srun sh -c 'touch $HEADPOND_DIR/scratch'\nsrun -N1 -wn2 sh -c 'echo data > $HEADPOND_DIR/out'\n"
    cancelled(cluster, script, "--bb-stage-out=out:results/%N")
    assert files_in(cluster.work / "results") == {"n2": "data\n"}
    assert kept_on(cluster, "n1") == []


CRASH = """
for process in /proc/[0-9]*; do
  [ $process/ns/uts -ef /proc/$$/ns/uts ] || continue
  case $(cat $process/comm) in slurmd | slurmstepd | headpond* | tail) kill -KILL ${process#/proc/} ;; esac
done
umount --lazy "$TESTBED"/local/mnt/*/buffer
rm -r /run/headpond "$TESTBED"/n3/spool/*
sleep 0.5
find /sys/fs/cgroup -depth -type d -path '*/job_*' -exec rmdir {} +
"""


def test_data_on_a_crashed_nodes_disk_is_found_and_kept(cluster):
    options = ["--nodelist=n3", "--no-requeue", "--bb-medium=disk", "--bb-size=32M", STAGE_OUT]
    job = cluster.submit(WRITE + "echo ready; exec tail -f /dev/null", *options)
    job.wait_for_output("ready")
    cluster.run("bash", "-c", CRASH, node="n3")
    cluster.run("scontrol", "update", "nodename=n3", "state=down", "reason=crashed")
    cluster.run("sh", "-c", "slurmd -N n3 </dev/null >/dev/null 2>&1", node="n3")
    cluster.run("scontrol", "update", "nodename=n3", "state=resume", status=None)

    cluster.submit("true", "--nodelist=n3").succeed()
    assert kept_on(cluster, "n3") == [f"job-{job.id}"]
    assert "the node failed" in job.output()
    cluster.run("headpond", "kept", "retry", f"job-{job.id}", node="n3")
    assert files_in(cluster.work / "results") == {"file": "data\n"}
