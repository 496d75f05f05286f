"""Jobs in a real Slurm cluster of three nodes: what they ask for, and what the site refuses or schedules."""

import json
import re
import shutil

import pytest

import support
from cluster import NODES, USERS, Job
from slurm_jobs import STAGE_OUT, WRITE, files_in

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
        (f"{jobdw}ldbalance\n", [], "line 2: #DW jobdw access_mode=ldbalance is not supported"),
        ("", ["--bb-stage-out=$HEADPOND_SHARED/a:b"], "Ask for one with --bb-shared"),
        ("", ["--bb-spill=cold", "--bb-replicas=1"], "--bb-spill cannot be used with --bb-replicas"),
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
    report = json.loads(headpond("site", support.ROOT / "slurm/site.toml", "--json").stdout)
    assert f"Gres={report['gres']}" in lines
    assert report["gres_conf"] == lines[-len(report["pools"]) :]
    assert "Gres=bb:dram:65536M,bb:nvme:1536000M" in lines
    assert "Name=bb Type=dram Count=65536M Flags=CountOnly" in lines
