"""Jobs in a real Slurm cluster of three nodes. Each test must leave the nodes idle, with nothing on them."""

import json
import os
import re
import shutil

import pytest

import support
from cluster import NODES, USERS, Cluster, Job, why_no_cluster

WRITE = 'mkdir "$HEADPOND_DIR/out"; echo data > "$HEADPOND_DIR/out/file"\n'
WRITE_ON_EACH = "srun sh -c 'mkdir $HEADPOND_DIR/out; echo data > $HEADPOND_DIR/out/$SLURMD_NODENAME'\n"
STAGE_OUT = "--bb-stage-out=out:results"


@pytest.fixture(scope="session")
def testbed():
    if reason := why_no_cluster():
        pytest.skip(reason)
    testbed = Cluster()
    yield testbed
    testbed.stop()


@pytest.fixture
def cluster(testbed, request):
    testbed.new_directory(request.node.name)
    site = testbed.site.read_text()
    yield testbed
    testbed.site.write_text(site)
    if not support.wait_until(lambda: not testbed.leftovers()):
        left = testbed.leftovers()
        testbed.reset()
        pytest.fail(f"the test left behind:\n{left}", pytrace=False)


def files_in(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_text() for path in paths}


def kept_on(cluster, node, user="root"):
    listed = cluster.run("headpond", "kept", "list", "--json", node=node, user=user).stdout
    return [buffer["name"] for buffer in json.loads(listed)]


def change_site(cluster, line):
    others = re.sub(rf"^{line.split()[0]} .*\n", "", cluster.site.read_text(), flags=re.M)
    cluster.site.write_text(f"{line}\n{others}")


def fail_to_stage_out(cluster, *options):
    """A job on n1 whose destination only root can write."""
    (cluster.work / "locked").mkdir(mode=0o755)
    job = cluster.submit(WRITE, "--nodelist=n1", "--bb-stage-out=out:locked/results", *options)
    assert job.wait() == "FAILED 74:0"
    return job


# Jobs that go well.

RING = r"""
// usage: ring DIRECTORY STEP
// Each rank adds its neighbour's number to its own, from one checkpoint to the next.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char** words) {
  int rank, ranks, own, other, step = atoi(words[2]);
  char path[4096];
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  sprintf(path, "%s/%d.%d", words[1], step, rank);
  FILE* file = fopen(path, "r");
  if (ranks != 3 || !file || fscanf(file, "%d", &own) != 1) MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Sendrecv(&own, 1, MPI_INT, (rank + 2) % 3, 0, &other, 1, MPI_INT, (rank + 1) % 3, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  sprintf(path, "%s/%d.%d", words[1], step + 1, rank);
  file = fopen(path, "w");
  if (!file || fprintf(file, "%d\n", own + other) < 0 || fclose(file)) MPI_Abort(MPI_COMM_WORLD, 1);
  return MPI_Finalize();
}
"""


def test_mpi_job_checkpoints_over_two_steps_and_a_dependent_job_restarts(cluster):
    if not shutil.which("mpicc.openmpi"):
        pytest.skip("Open MPI is not installed")
    support.execute("mpicc.openmpi", "-xc", "-", "-o", cluster.work / "ring", stdin=RING)
    (cluster.work / "inputs").mkdir()
    (cluster.work / "inputs/0.0").write_text("1\n")
    (cluster.work / "inputs/0.1").write_text("10\n")
    (cluster.work / "inputs/0.2").write_text("100\n")

    first = cluster.submit(
        "#SBATCH --nodes=3 --bb-size=64M\n#SBATCH --bb-stage-in=inputs/0.%n:ckpt/0.%n\n"
        "#SBATCH --bb-stage-out=ckpt:first\n"
        "srun --mpi=pmix ./ring $HEADPOND_DIR/ckpt 0\nsrun --mpi=pmix ./ring $HEADPOND_DIR/ckpt 1\n"
    )
    second = cluster.submit(
        "#SBATCH --nodes=3 --bb-medium=disk --bb-size=64M\n"
        "#SBATCH --bb-stage-in=first:ckpt --bb-stage-out=ckpt/3.%n:second/%n\n"
        "srun --mpi=pmix ./ring $HEADPOND_DIR/ckpt 2\n",
        f"--dependency=afterok:{first.id}",
    )

    first.succeed()
    second.succeed()
    assert len(files_in(cluster.work / "first")) == 9
    assert files_in(cluster.work / "second") == {"0": "332\n", "1": "323\n", "2": "233\n"}
    assert (cluster.work / "second/0").stat().st_uid == USERS["alice"]


def test_script_and_steps_share_a_buffer_under_both_preloads(cluster):
    show = 'echo $HEADPOND_DIR $(cat $HEADPOND_DIR/a) $(grep -o "lib[a-z]*.so" /proc/$$/maps | sort -u)'
    script = (
        f"echo seen > $HEADPOND_DIR/a\nsh -c '{show}'\nexport LD_PRELOAD=libm.so.6 SLURM_EXPORT_ENV=ALL\n"
    )
    job = cluster.submit(
        script + f"srun /bin/sh -c '{show}'\n", "--bb-size=32M", "--export=LD_PRELOAD=libm.so.6"
    )
    line = f"{cluster.path}/local/mnt/job-{job.id}/buffer seen libc.so libheadpond.so libm.so"
    assert job.succeed().splitlines() == [line, line]


def test_no_preload_goes_through_fuse(cluster):
    job = cluster.submit(WRITE + 'echo "[$LD_PRELOAD]"', "--bb-no-preload", STAGE_OUT)
    assert job.succeed() == "[]\n"
    assert files_in(cluster.work / "results") == {"file": "data\n"}


def test_job_without_the_flags_is_untouched_even_if_submitted_from_one_with_them(cluster):
    inner = "env | grep -E 'HEADPOND|LD_PRELOAD|GRES'; cat /proc/$PPID/comm"
    (cluster.work / "inner").write_text(f"#!/bin/sh\n{inner}\n")
    outer = cluster.submit(WRITE + "sbatch --parsable inner", "--bb-size=32M", STAGE_OUT)
    job = Job(cluster, outer.succeed().strip())
    assert job.succeed() == "slurmstepd\n"
    assert "bb" not in cluster.run("squeue", "-h", "--states=all", "-j", job.id, "--format=%b").stdout


@pytest.mark.parametrize("launcher", [["srun", "--nodes=2"], ["salloc", "--nodes=2"]], ids=["srun", "salloc"])
def test_srun_and_salloc_take_the_flags(cluster, launcher):
    (cluster.work / "input").write_text("data\n")
    copy = ["sh", "-c", "cp $HEADPOND_DIR/input $HEADPOND_DIR/copy"]
    step = ["srun"] if launcher[0] == "salloc" else []
    cluster.run(
        *launcher, "--bb-stage-in=input", "--bb-stage-out=copy:results/%N", *step, *copy, user="alice"
    )
    assert support.wait_until(lambda: not cluster.run("squeue", "--noheader").stdout)
    assert list(files_in(cluster.work / "results").values()) == ["data\n"] * 2


def test_steps_run_side_by_side(cluster):
    meet = "srun -n1 --exact --mem=64M sh -c 'cd $HEADPOND_DIR; touch $0; until [ -e $1 ]; do sleep .1; done'"
    cluster.submit(f"{meet} a b &\n{meet} b a\nwait", "--nodes=1", "--ntasks=2", "--bb-size=32M").succeed()


def test_each_task_of_an_array_has_its_own_buffer_and_paths(cluster):
    for index in (3, 4):
        (cluster.work / f"in-{index}").write_text(f"{index}")
    options = [
        "--array=3-4",
        "--nodelist=n2",
        "--bb-stage-in=in-%a",
        "--bb-stage-out=.:results/%u-%A-%a-%N-%n",
    ]
    array = cluster.submit("echo $SLURM_JOB_ID > $HEADPOND_DIR/id", *options, "--bb-stage-out=id:ids/%j").id
    for index in (3, 4):
        Job(cluster, f"{array}_{index}").wait()
    results = files_in(cluster.work / "results")
    assert sorted(results) == [f"alice-{array}-{i}-n2-0/{name}" for i in (3, 4) for name in ("id", f"in-{i}")]
    ids = files_in(cluster.work / "ids")
    assert len(ids) == 2
    assert all(text == f"{name}\n" for name, text in ids.items())


def test_odd_paths_stay_paths(cluster):
    name = "a b'c\"d$(touch ran)`touch ran`\ne;*"
    (cluster.work / name).write_text("data\n")
    cluster.submit(
        "srun true", "--nodes=2", f"--bb-stage-in={name}", f"--bb-stage-out={name}:%n/{name}"
    ).succeed()
    assert files_in(cluster.work / "1") == {name: "data\n"}
    assert not list(cluster.work.rglob("ran"))


def test_manifests_expand_on_each_node(cluster):
    (cluster.work / "in put").write_text("data\n")
    (cluster.work / "in.list").write_text('# inputs\r\n"in put"\tsub/input\r\n', newline="")
    (cluster.work / "out.list").write_text("sub/input results/%N\n")
    cluster.submit("true", "--nodes=3", "--bb-stage-in=@in.list", "--bb-stage-out=@out.list").succeed()
    assert files_in(cluster.work / "results") == dict.fromkeys(NODES, "data\n")


def test_source_that_only_one_node_has_is_no_failure(cluster):
    cluster.submit("srun sh -c 'touch $HEADPOND_DIR/scratch'\n" + WRITE, "--nodes=3", STAGE_OUT).succeed()
    assert files_in(cluster.work / "results") == {"file": "data\n"}


def test_datawarp_script_runs_as_it_is(cluster):
    (cluster.work / "in").mkdir()
    (cluster.work / "in/a").write_text("a\n")
    (cluster.work / "b").write_text("b\n")
    (cluster.work / "list").write_text(f"{cluster.work}/b $DW_JOB_PRIVATE/in/b\n")
    job = cluster.submit(
        "#DW jobdw type=scratch access_mode=private capacity=64MiB\n"
        f"#DW stage_in type=directory source={cluster.work}/in destination=$DW_JOB_PRIVATE/in\n"
        f"#DW stage_in type=list source={cluster.work}/list\n"
        f"#DW stage_out type=file source=$DW_JOB_PRIVATE/sum destination={cluster.work}/sum\n"
        "srun sh -c 'cat $DW_JOB_PRIVATE/in/* > $DW_JOB_PRIVATE/sum'\n"
    )
    job.succeed()
    assert (cluster.work / "sum").read_text() == "a\nb\n"
    assert job.field("TresPerNode") == "gres:bb:dram:64M"


# Refusals.


def test_bad_requests_are_refused_at_submission(cluster):
    (cluster.work / "list").write_text("a b\nc d e f\n")
    jobdw = "#DW jobdw type=scratch capacity=64M access_mode="
    for script, options, cause in [
        ("", ["--bb-size=lots"], "lots is not a size"),
        ("#SBATCH --bb-size=2G\n", [], "Ask for 16 MiB to 1 GiB"),
        ("", ["--bb-medium=tape"], "one of: disk, dram"),
        ("", ["--bb-medium=disk"], "has no default size"),
        ("", ["--bb-stage-out=out"], "needs SRC:DST"),
        ("", ["--bb-stage-in=a:../b"], "is not in the buffer"),
        ("", ["--bb-stage-in=@list"], "line 2"),
        ("", ["--bb-size=32M", ":", "--ntasks=1"], "heterogeneous"),
        (f"{jobdw}striped\n", [], "line 2: #DW jobdw access_mode=striped is not supported"),
        (f"{jobdw}private\n#DW swap 1GiB\n", [], "line 3: #DW swap is not supported"),
    ]:
        assert cause in cluster.sbatch(script + "true\n", *options, status=1).stderr
    piped = cluster.run("sbatch", stdin=f"#!/bin/sh\n{jobdw}private\ntrue\n", user="alice", status=1)
    assert "give sbatch its path" in piped.stderr
    inner = cluster.run("salloc", "srun", "--bb-size=32M", "true", user="alice", status=1)
    assert "Give the --bb options to sbatch or salloc" in inner.stderr


def test_failed_stage_in_on_another_node_fails_the_job_before_its_script(cluster):
    for node in ("n1", "n2"):
        (cluster.work / node).touch()
    job = cluster.submit("touch ran", "--nodes=3", "--bb-stage-in=%N")
    assert job.wait() == "FAILED 74:0"
    assert re.search("cannot stage in .*/n3.*: No such file or directory", job.output())
    assert not (cluster.work / "ran").exists()


def test_users_on_one_node_cannot_reach_each_others_data(cluster):
    wait = WRITE + "echo ready; until [ -e done ]; do sleep .1; done"
    hers = cluster.submit(wait, "--nodelist=n1", STAGE_OUT)
    hers.wait_for_output("ready")
    places = [
        f"{cluster.path}/local/mnt/job-{hers.id}/buffer/out/file",
        f"/dev/shm/headpond/job-{hers.id}/pool",
        f"/dev/shm/headpond/job-{hers.id}/request",
        f"/run/headpond/{hers.id}/runtime/job-{hers.id}/state",
    ]
    cluster.run("head", "-c0", *places, user="alice", node="n1")

    script = f"ls -A $HEADPOND_DIR\nhead -c0 {' '.join(places)} || true"
    output = cluster.submit(script, "--nodelist=n1", "--bb-size=32M", user="bob").succeed()
    assert [line.split(": ")[-1] for line in output.splitlines()] == ["Permission denied"] * len(places)
    thief = cluster.submit("true", "--nodelist=n1", f"--bb-stage-in={places[1]}", user="bob")
    assert thief.wait() == "FAILED 74:0"
    assert "Permission denied" in thief.output()
    (cluster.work / "done").touch()
    hers.succeed()


# Endings.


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


# Kept buffers.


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


def test_wrong_source_of_a_cancelled_job_keeps_its_first_nodes_buffer(cluster):
    job = cluster.submit(WRITE + "echo ready; sleep 100", "--nodelist=n1,n2", "--bb-stage-out=typo:results")
    job.wait_for_output("ready")
    cluster.run("scancel", job.id)
    job.wait()
    assert "cannot stage out typo" in job.output()
    cluster.run("headpond", "kept", "purge", f"job-{job.id}", node="n1")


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


# The site's side.


def test_space_is_scheduled(cluster):
    options = ["--nodelist=n1", "--bb-medium=disk", "--bb-size=600M"]
    first = cluster.submit("echo ready; until [ -e done ]; do sleep .1; done", *options)
    first.wait_for_output("ready")
    second = cluster.submit("test -e done", *options)
    assert support.wait_until(lambda: second.field("Reason") == "Resources")
    (cluster.work / "done").touch()
    second.succeed()


def test_buffer_in_dram_is_charged_to_the_jobs_memory(cluster):
    usage = "grep total_shmem /sys/fs/cgroup/memory/*/*/job_$SLURM_JOB_ID/memory.stat"
    job = cluster.submit(
        f"srun sh -c 'head -c 200M /dev/zero > $HEADPOND_DIR/a'\n{usage}", "--mem=100M", "--bb-size=256M"
    )
    assert int(job.succeed().split()[1]) >= 200 << 20
    assert job.field("MinMemoryNode") == "356M"

    starved = cluster.submit("true", "--mem-per-cpu=100M", "--bb-size=256M")
    assert starved.wait() == "FAILED 1:0"
    assert "more --mem" in starved.output()


def test_example_site_file_gives_the_lines_for_slurm(headpond):
    lines = headpond("site", support.ROOT / "slurm/site.toml").stdout.splitlines()
    assert "Gres=bb:dram:65536M,bb:nvme:1536000M" in lines
    assert "Name=bb Type=dram Count=65536M Flags=CountOnly" in lines
