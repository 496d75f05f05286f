"""Persistent buffers in a real Slurm cluster. alice and bob are in the group `team`, and carol is not."""

import json
import re
import sys

import pytest

import support
from cluster import USERS
from slurm_jobs import change_site

HOLD = "echo holding; until [ -e go ]; do sleep 0.1; done\n"
FILL = 'mkdir "$HEADPOND_DIR/set"; seq 100000 > "$HEADPOND_DIR/set/numbers"\n'
CHECK = 'seq 100000 | cmp - "$HEADPOND_PERSISTENT_data/set/numbers"\n'
# Puts a slash into a name.
DAMAGE = f"""env -u LD_PRELOAD {sys.executable} - "$TESTBED/local/pool/persistent/data/pool" <<'END'
import mmap, sys
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as pool:
    pool[pool.find(b"new-victim") + 3] = ord("/")
END
"""


class Buffers:
    def __init__(self, cluster):
        self.cluster = cluster
        self.store = cluster.path / "local/pool/persistent"

    def __call__(self, *words, user="alice", **keywords):
        return self.cluster.run("headpond", "buffer", *words, user=user, **keywords)

    def create(self, name, nodes, *options):
        self("create", name, "--size=64M", "--medium=disk", "--group=team", f"--nodelist={nodes}", *options)

    def listed(self):
        return {one["name"]: one for one in json.loads(self("list", "--json").stdout)}

    def can(self, user, action, path):
        """Whether the user, logged in on n2, can open that file of the buffer `data`."""
        script = {"read": ': < "$0"', "write": ': >> "$0"'}[action]
        words = ["sh", "-c", script, self.store / "data" / path]
        return self.cluster.run(*words, user=user, node="n2", status=None).returncode == 0

    def refusal(self, *options, user="alice"):
        return self.cluster.sbatch("true", *options, user=user, status=1).stderr


@pytest.fixture
def buffers(cluster):
    buffers = Buffers(cluster)
    yield buffers
    (cluster.work / "close").touch()
    cluster.run("scancel", "--partition=all")
    for name in buffers.listed():
        buffers("destroy", name, user="root")


def comes_to_offer(cluster, node, gres):
    words = ["sinfo", "--noheader", f"--nodes={node}", "--format=%G"]
    return support.wait_until(lambda: cluster.run(*words).stdout.strip() == gres)


def test_one_job_fills_and_two_of_another_member_read_at_once_but_no_outsider(cluster, buffers):
    buffers.create("data", "n2")
    assert comes_to_offer(cluster, "n2", "bb:dram:1G,bb:disk:960M")
    writer = cluster.submit(FILL + "grep -c libheadpond /proc/self/maps\n" + HOLD, "--bb-persistent=data")
    script = CHECK + 'if touch "$HEADPOND_DIR/new"; then exit 9; fi; echo $SLURMD_NODENAME\n' + HOLD
    readers = [
        cluster.submit(script.replace("go", "end"), "--bb-persistent=data:ro", user="bob") for _ in "12"
    ]
    writer.wait_for_output("holding")
    assert all(f"afterany:{writer.id}" in reader.field("Dependency") for reader in readers)
    assert not any(buffers.can(user, "read", "pool") for user in ("bob", "carol"))
    (cluster.work / "go").touch()
    writer.succeed()

    for reader in readers:
        reader.wait_for_output("holding")
        assert "Read-only file system\nn2\n" in reader.output()
    assert buffers.can("bob", "read", "pool") and not buffers.can("carol", "read", "pool")
    for user in ("alice", "bob", "carol"):
        assert not buffers.can(user, "write", "pool") and not buffers.can(user, "read", "verifier/checkpoint")
    mount = cluster.path / f"local/mnt/job-{readers[0].id}/buffer"
    assert "Permission denied" in cluster.run("ls", mount, user="carol", node="n2", status=2).stderr
    refusal = buffers.refusal("--bb-persistent=data:ro", user="carol")
    assert "is for the group team, and carol is not in it" in refusal
    assert "belongs to alice" in buffers("destroy", "data", user="bob", status=1).stderr

    # Slurm cannot queue a job whose dependency has an "or", so the node turns this one away.
    rival = cluster.submit(
        "true", "--bb-persistent=data", f"--dependency=after:{writer.id}?afterok:{writer.id}"
    )
    assert rival.wait() == "FAILED 1:0" and "is being read by job " in rival.output()
    (cluster.work / "end").touch()
    for reader in readers:
        reader.succeed()


def test_datawarp_jobs_submitted_before_their_buffer_exists_follow_it(cluster, buffers):
    (cluster.work / "input").write_text("in\n")
    (cluster.work / "list").write_text(
        '"$DW_PERSISTENT_STRIPED_my-set/input" listed\r\n$DW_JOB_PRIVATE/own own\r\n'
    )
    create = "#BB create_persistent name=my-set capacity=64MiB access=striped type=scratch pool=disk\n"
    creator = cluster.submit(create + "true", "--nodelist=n2,n3", "--begin=now+1hour")
    use = "#DW persistentdw name=my-set\n"
    filler = cluster.submit(
        use + "#DW stage_in type=file source=input destination=$DW_PERSISTENT_STRIPED_my-set/\n"
        "srun sh -c 'echo $SLURMD_NODENAME > $DW_PERSISTENT_STRIPED_my_set/node'",
        "--nodes=2",
    )
    user = cluster.submit(
        "#DW jobdw type=scratch access_mode=private capacity=64MiB\n"
        f"{use}#DW stage_out type=list source=list\n"
        "#DW stage_out type=file source=$DW_PERSISTENT_STRIPED_my_set/node destination=node\n"
        "echo $SLURMD_NODENAME | tee $DW_JOB_PRIVATE/own"
    )
    outsider = cluster.submit(use + "echo ran", user="carol")
    destroyer = cluster.submit("#BB destroy_persistent name=my-set\ntrue")
    cluster.run("scontrol", "update", f"job={creator.id}", "starttime=now")
    for job in (creator, filler, destroyer):
        job.succeed()
    assert (cluster.work / "node").read_text() == (cluster.work / "own").read_text() == user.succeed()
    assert (cluster.work / "listed").read_text() == "in\n"
    assert outsider.wait() == "FAILED 1:0" and "carol is not in it" in outsider.output()
    assert buffers.listed() == {}


def test_jobs_that_cannot_be_placed_are_told_why(cluster, buffers):
    buffers.create("data", "n[2-3]", "--lifetime=2h")
    buffers.create("other", "n1")
    cluster.run("scontrol", "reconfigure")
    shown = json.loads(buffers("show", "data", "--json", user="carol").stdout)
    assert (shown["owner"], shown["group"], shown["size_bytes"]) == ("alice", "team", 64 << 20)
    assert shown["nodes"] == [{"name": node, "state": "verified"} for node in ("n2", "n3")]
    for options, message in [
        (["--bb-persistent=typo"], "there is no persistent buffer named typo"),
        (["--bb-persistent=data", "--nodes=3"], "is on n[2-3], and the job asks for 3 nodes"),
        (["--bb-persistent=data", "--nodelist=n[1-2]"], "is on n[2-3], and not on n1"),
        (["--bb-persistent=data", "--exclude=n2,n3"], "--exclude leaves too few"),
        (["--bb-persistent=data,other"], "no node holds all"),
        (["--bb-persistent=data:ro", "--bb-stage-in=job"], "which the job only reads"),
        (["--bb-size=64M", "--bb-stage-out=$HEADPOND_PERSISTENT_data/x:x"], "that the job does not ask for"),
    ]:
        assert message in buffers.refusal(*options)
    for options, message in [
        (["data"], "exists already"),
        (["new", "--group=team"], "carol is not in it"),
        (["new", "--lifetime=forever"], "for 30 d at most"),
    ]:
        assert message in buffers("create", "--size=64M", *options, user="carol", status=None).stderr

    cluster.run("scontrol", "update", "nodename=n2", "state=drain", "reason=test")
    try:
        assert "n2 is down or drained" in buffers.refusal("--bb-persistent=data", "--nodes=2")
        assert cluster.run("srun", "--bb-persistent=data:ro", "hostname", user="bob").stdout == "n3\n"
    finally:
        cluster.run("scontrol", "update", "nodename=n2", "state=resume")
    assert support.wait_until(lambda: "down" not in buffers("show", "data").stdout)
    extended = json.loads(buffers("extend", "data", "--lifetime=3h", "--json").stdout)
    assert extended["expires"] > shown["expires"]


def test_corrupting_writer_is_told_and_rolled_back_to_its_last_commit(cluster, buffers):
    buffers.create("data", "n2")
    change = (
        'headpond buffer commit data; rm -r "$HEADPOND_DIR/set"; echo work > "$HEADPOND_DIR/new-victim"\n'
    )
    writer = cluster.submit(FILL + change + DAMAGE, "--bb-persistent=data", user="bob")
    assert writer.wait() == "FAILED 74:0"
    assert "failed verification after bob wrote to it" in writer.output()
    assert cluster.submit(CHECK + 'ls "$HEADPOND_DIR"', "--bb-persistent=data:ro").succeed() == "set\n"

    saved = re.search(r"check --repair \S*/(\S+)", writer.output())[1]
    assert [user for user in USERS if buffers.can(user, "read", saved)] == ["bob"]
    assert comes_to_offer(cluster, "n2", "bb:dram:1G,bb:disk:896M")
    assert "only the job that writes" in buffers("commit", "data", status=1).stderr


def test_writer_keeps_no_way_into_the_pool(cluster, buffers):
    buffers.create("data", "n2")
    pool = buffers.store / "data/pool"
    link = cluster.path / "local/open/link"
    cluster.run("mkdir", "-m777", link.parent, node="n2")
    writer = cluster.submit(FILL + HOLD, "--bb-persistent=data")
    writer.wait_for_output("holding")
    # An ACL that lets carol read and write.
    acl = "0200000001000600ffffffff020006005bee000004000400ffffffff10000600ffffffff20000600ffffffff"
    acl = acl.replace("5bee0000", USERS["carol"].to_bytes(4, "little").hex())
    script = f"import os; os.setxattr('{pool}', 'system.posix_acl_access', bytes.fromhex('{acl}'))"
    cluster.run(sys.executable, "-c", script, user="alice", node="n2")
    cluster.run("ln", pool, link, user="alice", node="n2")
    assert buffers.can("carol", "write", "pool")
    (cluster.work / "go").touch()
    writer.succeed()
    assert cluster.run("stat", "-c", "%U %G %a %h", pool, node="n2").stdout == "root team 440 1\n"
    assert not buffers.can("carol", "read", "pool")
    assert cluster.run("stat", "-c", "%s", link, node="n2").stdout == "0\n"
    cluster.run("rm", "-r", link.parent, node="n2")

    # A program of hers outside the job has it open.
    writer = cluster.submit(HOLD.replace("go", "leave"), "--bb-persistent=data")
    writer.wait_for_output("holding")
    stray = f"exec 3>> {pool}; (until [ -e close ]; do sleep 0.1; done) > /dev/null 2>&1 &"
    cluster.run("sh", "-c", stray, user="alice", node="n2")
    (cluster.work / "leave").touch()
    writer.wait()
    assert "still has its pool open" in writer.output()
    assert "n2: unverified" in buffers("show", "data").stdout
    (cluster.work / "close").touch()
    cluster.submit(CHECK, "--bb-persistent=data:ro", user="bob").succeed()


def test_buffer_of_a_writer_without_an_epilog_is_verified_before_the_next_job(cluster, buffers):
    buffers.create("data", "n2")
    buffers.create("more", "n2")
    script = FILL.replace("HEADPOND_DIR", "HEADPOND_PERSISTENT_data") + 'test -z "$HEADPOND_DIR"\n' + HOLD
    writer = cluster.submit(script, "--bb-persistent=data", "--bb-persistent=more:ro")
    writer.wait_for_output("holding")
    # Without its site file the epilog can verify nothing.
    site = cluster.site.read_text()
    cluster.site.unlink()
    cluster.run("scancel", writer.id)
    writer.wait()
    cluster.site.write_text(site)
    assert "n2: unverified" in buffers("show", "data").stdout
    assert not buffers.can("bob", "read", "pool")
    cluster.submit(CHECK, "--bb-persistent=data:ro", "--bb-size=64M", user="bob").succeed()


def test_damage_before_a_reboot_is_rolled_back_by_a_collection(cluster, buffers):
    buffers.create("data", "n2")
    cluster.submit(FILL, "--bb-persistent=data").succeed()
    writer = cluster.submit('touch "$HEADPOND_DIR/new-victim"\n' + DAMAGE + HOLD, "--bb-persistent=data")
    writer.wait_for_output("holding")
    # Of a reboot, this has the ends of the daemons and the loss of /run.
    reboot = f"""cd /run/headpond/{writer.id}
        kill -9 $(cat "$(cat launched)/cgroup.procs") $(cut -d' ' -f1 verifier-1.pid)
        until rmdir "$(cat launched)"; do sleep 0.1; done; rm -r "$PWD\""""
    cluster.run("sh", "-c", reboot, node="n2")
    cluster.run("headpond", "kept", "collect", node="n2")
    assert "failed verification" in (cluster.work / f"headpond-job-{writer.id}-n2.txt").read_text()
    cluster.run("scancel", writer.id)
    cluster.submit("true", "--bb-persistent=data:ro", "--bb-stage-out=.:all", user="bob").succeed()
    assert [path.name for path in (cluster.work / "all").rglob("*")] == ["set", "numbers"]


def test_expired_buffer_is_collected_and_a_missing_verifier_drains_no_node(cluster, buffers):
    cluster.submit("headpond buffer create brief --size=64M --nodelist=n1", "--bb-size=64M").succeed()
    assert comes_to_offer(cluster, "n1", "bb:dram:960M,bb:disk:1G")
    buffers("extend", "brief", "--lifetime=1s", status=None)

    def is_collected():
        cluster.run("headpond", "kept", "collect", node="n1")
        return buffers.listed() == {}

    assert support.wait_until(is_collected)
    change_site(cluster, 'verifier-account = "no-such"')
    assert "account no-such does not exist" in buffers("create", "new", "--size=64M", status=1).stderr
