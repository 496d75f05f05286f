"""--bb-shared, --bb-spill and DataWarp's striped mode, in a real Slurm cluster."""

import os

from cluster import USERS
from slurm_jobs import files_in

FILL = 'mkdir "$HEADPOND_DIR/out"; yes | head -c 64M >"$HEADPOND_DIR/out/large"\n'


def make_cold(cluster):
    cold = cluster.work / "cold-alice"
    cold.mkdir()
    os.chown(cold, USERS["alice"], -1)
    return cold


def test_striped_script_stages_and_shares_between_nodes(cluster):
    (cluster.work / "input").write_text("in\n")
    (cluster.work / "list").write_text("$DW_JOB_STRIPED/input listed\r\n")
    job = cluster.submit(
        "#DW jobdw type=scratch access_mode=striped,private capacity=64MiB\n"
        "#DW stage_in type=file source=input destination=$DW_JOB_STRIPED/\n"
        "#DW stage_out type=directory source=$DW_JOB_STRIPED/out destination=results\n"
        "#DW stage_out type=list source=list\n"
        'test "$DW_JOB_STRIPED" = "$HEADPOND_SHARED" && mkdir "$DW_JOB_STRIPED/out" || exit\n'
        "srun sh -c 'cp $HEADPOND_SHARED/input $DW_JOB_STRIPED/out/$SLURMD_NODENAME'\n"
        'ls "$DW_JOB_STRIPED/out" "$DW_JOB_PRIVATE" | grep ^n\n'
        "sbatch --quiet --wait --output=inner --wrap 'echo ${HEADPOND_SHARED-none} ${DW_JOB_STRIPED-none}'",
        "--nodes=2",
        "--nodelist=n1,n2",
    )
    assert job.succeed() == "n1\nn2\n"
    assert files_in(cluster.work / "results") == {"n1": "in\n", "n2": "in\n"}
    assert (cluster.work / "listed").read_text() == "in\n"
    assert (cluster.work / "inner").read_text() == "none none\n"


def test_spill_file_is_the_users_and_lasts_as_long_as_a_kept_buffer(cluster):
    cold = make_cold(cluster)
    (cluster.work / "locked").mkdir(mode=0o755)
    options = ["--nodelist=n1", "--bb-size=32M", "--bb-spill=cold-%u", "--bb-stage-out=out:locked/results"]
    job = cluster.submit(FILL, *options)
    assert job.wait() == "FAILED 74:0"
    assert [file.stat().st_uid for file in cold.iterdir()] == [USERS["alice"]]

    os.chown(cluster.work / "locked", USERS["alice"], -1)
    cluster.run("headpond", "kept", "retry", f"job-{job.id}", node="n1")
    assert (cluster.work / "locked/results/large").read_bytes() == b"y\n" * (32 << 20)
    assert list(cold.iterdir()) == []


def test_spill_file_goes_with_the_job(cluster):
    cold = make_cold(cluster)
    cluster.submit(FILL + f"ls {cold}/*.spill", "--bb-size=32M", f"--bb-spill={cold}").succeed()
    assert list(cold.iterdir()) == []


def test_spill_directory_of_another_user_fails_the_job_before_its_script(cluster):
    (cluster.work / "locked").mkdir(mode=0o755)
    job = cluster.submit("touch ran", "--bb-spill=locked")
    assert job.wait().startswith("FAILED")
    assert "Permission denied" in job.output() and "Give --bb-spill a directory" in job.output()
    assert not (cluster.work / "ran").exists()
