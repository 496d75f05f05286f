"""Every ending of a Slurm job drains its buffers."""

import re

import pytest

import support
from cluster import NODES
from slurm_jobs import STAGE_OUT, WRITE, WRITE_ON_EACH, files_in


def test_failed_script_is_drained_and_keeps_its_status(cluster):
    assert cluster.submit(WRITE + "exit 3", STAGE_OUT).wait() == "FAILED 3:0"
    assert files_in(cluster.work / "results") == {"file": "data\n"}


def test_signal_for_the_script_reaches_it(cluster):
    job = cluster.submit(
        f"save() {{ {WRITE} exit; }}; trap save USR1; echo ready; sleep 60 & wait", STAGE_OUT
    )
    job.wait_for_output("ready")
    cluster.run("scancel", "--batch", "--signal=USR1", job.id)
    job.succeed()
    assert files_in(cluster.work / "results") == {"file": "data\n"}


@pytest.mark.parametrize("state", ["CANCELLED", "TIMEOUT"])
def test_job_that_is_cut_short_is_drained_on_every_node(cluster, state):
    job = cluster.submit(WRITE_ON_EACH + "echo ready; srun sleep 100", "--nodes=3", "--time=5", STAGE_OUT)
    job.wait_for_output("ready")
    end = (
        ["scancel", job.id]
        if state == "CANCELLED"
        else ["scontrol", "update", f"job={job.id}", "endtime=now+2"]
    )
    cluster.run(*end)
    assert job.wait().startswith(state)
    assert files_in(cluster.work / "results") == dict.fromkeys(NODES, "data\n")


def test_job_that_runs_out_of_memory_is_drained(cluster):
    job = cluster.submit(WRITE + "exec tail /dev/zero", "--mem=64M", "--bb-size=32M", STAGE_OUT)
    assert job.wait().startswith("OUT_OF_MEMORY")
    assert files_in(cluster.work / "results") == {"file": "data\n"}


def test_requeued_job_is_drained_and_gets_a_new_buffer_beside_the_kept_one(cluster):
    (cluster.work / "locked").mkdir(mode=0o755)
    script = (
        'ls -A "$HEADPOND_DIR"; run=${SLURM_RESTART_COUNT:-0}; echo $run > "$HEADPOND_DIR/run"\n'
        '[ $run = 1 ] || { echo first > "$HEADPOND_DIR/first"; echo ready; sleep 100; }'
    )
    options = ["--nodelist=n1", "--bb-stage-out=.:results"]
    (cluster.work / "results").symlink_to("locked")
    job = cluster.submit(script, *options, "--bb-stage-out=run:latest")
    job.wait_for_output("ready")
    cluster.run("scontrol", "requeue", job.id)
    assert support.wait_until(lambda: job.field("JobState") == "PENDING", 30)
    assert (cluster.work / "latest").read_text() == "0\n"
    assert "Permission denied" in (cluster.work / f"headpond-job-{job.id}-n1.txt").read_text()

    (cluster.work / "results").unlink()
    cluster.run("sh", "-c", f"sleep 2; scontrol update job={job.id} starttime=now")
    assert job.succeed() == ""
    assert files_in(cluster.work / "results") == {"run": "1\n"}
    cluster.run(
        "headpond", "kept", "retry", f"job-{job.id}", "--stage-out", f".:{cluster.work}/old", node="n1"
    )
    assert files_in(cluster.work / "old") == {"run": "0\n", "first": "first\n"}


def test_killed_daemon_costs_no_data(cluster):
    pid = "$(headpond status --json | sed -n 's/.*\"pid\": *\\([0-9]*\\).*/\\1/p')"
    script = f'{WRITE} daemon={pid}; kill -KILL $(cut -d" " -f4 /proc/$daemon/stat) $daemon'
    cluster.submit(script, STAGE_OUT).succeed()
    assert files_in(cluster.work / "results") == {"file": "data\n"}


def test_transfer_that_the_job_left_running_ends_before_the_job_does(cluster):
    start = "headpond stage out --async --bandwidth 2M out results"
    cluster.submit(f"head -c 2M /dev/urandom > $HEADPOND_DIR/out\n{start}", "--bb-size=32M").succeed()
    assert (cluster.work / "results").stat().st_size == 2 << 20


def test_full_pool_file_system_fails_the_job_and_not_the_node(cluster):
    fill = "mkdir -p $0 && mount -t tmpfs -o size=4k,mode=755 full $0 && echo > $0/filler"
    cluster.run("sh", "-c", fill, "/dev/shm/headpond", node="n2")
    job = cluster.submit("true", "--nodelist=n2", "--bb-size=32M")
    ending = job.wait()
    cluster.run("umount", "/dev/shm/headpond", node="n2")
    assert ending == "FAILED 1:0"
    assert re.search("there is no buffer on n2: .* No space left on device", job.output())
