"""Job scripts and steps that the Slurm tests share."""

import json
import re

WRITE = 'mkdir "$HEADPOND_DIR/out"; echo data > "$HEADPOND_DIR/out/file"\n'
WRITE_ON_EACH = "srun sh -c 'mkdir $HEADPOND_DIR/out; echo data > $HEADPOND_DIR/out/$SLURMD_NODENAME'\n"
STAGE_OUT = "--bb-stage-out=out:results"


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
