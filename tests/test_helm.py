"""The Helm chart, on a real Kubernetes node. Every release is uninstalled, and must then leave nothing."""

import base64
import hashlib
import itertools
import json
import os
import signal
from pathlib import Path

import pytest

import support
from kubernetes import CHART, PROGRAMS, USER, Kubernetes, Release, eventually, exit_status

pytestmark = pytest.mark.early

NUMBERS = itertools.count()
# For the applications' scripts.
PRELUDE = """
headpond() { /opt/headpond/bin/headpond "$@"; }
await() { until test -e "/data/$1"; do sleep 0.5; done; }
index=${HOSTNAME##*-}
cd "$HEADPOND_DIR"
mkdir -p out
"""


@pytest.fixture(scope="module")
def kubernetes(image, tmp_path_factory):
    kubernetes = Kubernetes(image, tmp_path_factory.mktemp("kubernetes"))
    yield kubernetes
    kubernetes.stop()


@pytest.fixture
def release(kubernetes):
    release = Release(kubernetes, f"run{next(NUMBERS)}")
    yield release
    release.uninstall()


def kill_containers(release, pod, *names):
    """With SIGKILL, as when memory runs out."""
    statuses = pod["status"]["initContainerStatuses"] + pod["status"]["containerStatuses"]
    for name in names:
        container = next(one["containerID"] for one in statuses if one["name"] == name).split("/")[-1]
        release.kubernetes.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", container)


def running_pods(release):
    assert eventually(lambda: all(pod["status"]["phase"] == "Running" for pod in release.pods()))
    return release.pods()


def test_two_restricted_pods_share_a_broadcast_keep_replicas_and_stage_out(release):
    table = os.urandom(3 << 20)
    odd = "a: b {{ .Values }} $(HOME) $$ \"q\" 'r' #é\\"
    (release.data / odd).write_bytes(table)
    script = """
        sha256sum <"in/$1" >out/sum
        printf '%s\\n' "$1" "$ODD" >out/text
        grep -E '^(Uid|CapBnd|NoNewPrivs)' /proc/self/status >out/rights
        if [ $index = 0 ]; then
          await ready
          headpond stage in --broadcast "/data/$1" sent
          touch /data/sent
        else
          touch /data/ready
          await sent
          sha256sum <sent >out/sent
          await first-is-out
        fi
        dd if="in/$1" of=out/synced conv=fsync status=none
        headpond status --json >out/status
    """
    release.install(
        PRELUDE + script,
        odd,
        application={"env": {"ODD": odd + "\nx: y"}},
        job={"pods": 2},
        buffer={"replicas": 1},
        stageIn=[{"from": f"/data/{odd}", "to": f"in/{odd}"}],
    )
    # The pod that ends first has to go on holding the other's replica.
    release.wait_for_files("out/0/status")
    (release.data / "first-is-out").touch()
    release.ends("Complete")

    digest = f"{hashlib.sha256(table).hexdigest()}  -\n"
    assert (release.data / "out/1/sent").read_text() == digest
    for index in range(2):
        out = release.data / f"out/{index}"
        assert (out / "sum").read_text() == digest
        assert (out / "synced").read_bytes() == table
        assert (out / "text").read_text() == f"{odd}\n{odd}\nx: y\n"
        rights = ["Uid:", *[str(USER)] * 4, "CapBnd:", "0" * 16, "NoNewPrivs:", "1"]
        assert (out / "rights").read_text().split() == rights
        chain = json.loads((out / "status").read_text())["replication"]
        assert chain["state"] == "whole"
        assert [member["node"] for member in chain["members"]] == [f"{release.name}-{1 - index}"]
        assert chain["sent_bytes"] >= len(table)

    encoded = release.kubectl("get", "secret", f"{release.name}-headpond", "--output=jsonpath={.data.secret}")
    secret = base64.b64decode(encoded).decode()
    assert len(secret) >= 32
    assert secret not in release.kubectl("get", "jobs,pods,configmaps", "--output=json") + release.logs()


@pytest.mark.soak
def test_deleted_job_stages_out_the_shared_file_of_two_pods_that_spill(release):
    script = """
        printf $index | dd of="$HEADPOND_SHARED/both" bs=1 seek=$index conv=notrunc status=none
        for copy in 1 2 3 4; do cat /data/table; done >large
        sha256sum <large >out/sum
        headpond status --json >out/status
        if [ $index = 1 ]; then trap 'sleep 10; exit 1' TERM; fi
        touch /data/ready-$index
        await never
    """
    table = os.urandom(16 << 20)
    (release.data / "table").write_bytes(table)
    release.install(
        PRELUDE + script,
        job={"pods": 2},
        buffer={"shared": True, "spill": "/data/cold"},
        stageOut=[
            {"from": "out", "to": "/data/out/%i"},
            {"from": "$HEADPOND_SHARED/both", "to": "/data/both"},
        ],
    )
    release.wait_for_files("ready-0", "ready-1")
    release.kubectl("delete", "job", release.name, "--cascade=foreground")

    assert (release.data / "both").read_text() == "01"
    assert (release.data / "out/1/sum").read_text() == f"{hashlib.sha256(table * 4).hexdigest()}  -\n"
    assert json.loads((release.data / "out/1/status").read_text())["spill"]["bytes_out"] >= 32 << 20
    assert not list((release.data / "cold").iterdir())


def test_an_evicted_pod_stages_out_its_last_checkpoint_from_a_volume_and_is_replaced(release):
    pools = release.directory("pools")
    script = """
        if [ -e /data/out/0/last ]; then cat /data/out/0/last >out/resumed; echo second >out/last; exit; fi
        trap 'echo first >out/last; exit 143' TERM
        touch /data/running
        await never
    """
    volume = {"hostPath": {"path": str(pools)}}
    release.install(PRELUDE + script, level="privileged", job={"retries": 1}, buffer={"volume": volume})
    release.wait_for_files("running")
    assert [pool.stat().st_size for pool in pools.iterdir()] == [32 << 20]
    release.evict(release.pods()[0])
    release.ends("Complete")
    assert (release.data / "out/0/resumed").read_text() == "first\n"
    assert (release.data / "out/0/last").read_text() == "second\n"
    assert not list(pools.iterdir())


def test_fuse_serves_without_the_preload_and_uninstalling_stages_out_and_unmounts(release, needs_fuse):
    script = """
        env -u LD_PRELOAD sh -ec 'echo plain >"$HEADPOND_DIR/out/plain"'
        touch /data/running
        await never
    """
    release.install(PRELUDE + script, level="privileged", buffer={"fuse": True})
    release.wait_for_files("running")
    assert any("fuse.headpond" in line for line in release.kubernetes.mounts())
    release.uninstall()
    assert not any("fuse.headpond" in line for line in release.kubernetes.mounts())
    assert (release.data / "out/0/plain").read_text() == "plain\n"


def test_a_failed_stage_out_fails_the_job(release):
    (release.data / "out").touch()
    release.install(PRELUDE + "echo result >out/result")
    release.ends("Failed")
    assert exit_status(release.pods()[0], "application") == 74
    assert "cannot stage out" in release.logs()


def test_a_failed_stage_in_fails_the_job_before_the_application_starts(release):
    release.install("touch /data/ran", stageIn=[{"from": "/data/missing", "to": "in"}])
    release.ends("Failed")
    assert exit_status(release.pods()[0], "prepare") == 74
    assert "cannot stage in /data/missing" in release.logs()
    assert not (release.data / "ran").exists()


@pytest.mark.soak
@pytest.mark.parametrize("fuse", [False, True])
def test_the_files_outlast_a_killed_sidecar_and_a_killed_application(release, fuse):
    script = "echo kept >out/result; touch /data/running; await never"
    release.install(PRELUDE + script, level="privileged", buffer={"fuse": fuse})
    release.wait_for_files("running")
    kill_containers(release, running_pods(release)[0], "headpond")
    assert eventually(lambda: "reviving" in release.logs())
    kill_containers(release, release.pods()[0], "application")
    release.ends("Failed")
    assert (release.data / "out/0/result").read_text() == "kept\n", release.story()


@pytest.mark.soak
def test_no_mount_is_left_by_an_application_that_outlasts_the_grace_period(release, needs_fuse):
    script = "trap '' TERM; touch /data/running; await never"
    release.install(PRELUDE + script, level="privileged", buffer={"fuse": True}, job={"graceSeconds": 3})
    release.wait_for_files("running")
    assert any("fuse.headpond" in line for line in release.kubernetes.mounts())
    release.uninstall()


def lose(release, pod):
    """Ends the pod with no time for stage-out: its sidecar is stopped, and killed with the rest."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"POD_UID={pod['metadata']['uid']}".encode() in (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGSTOP)
        except OSError:
            continue
    release.kubectl("delete", "pod", pod["metadata"]["name"], "--grace-period=1")


@pytest.mark.soak
def test_the_replacement_of_a_lost_pod_gets_its_files_from_a_replica(release):
    script = """
        if [ -e synced ]; then cp synced out/recovered; touch /data/recovered; exit; fi
        echo $index | dd of=synced conv=fsync status=none
        touch /data/synced$index
        await recovered
    """
    release.install(PRELUDE + script, job={"pods": 2, "retries": 1}, buffer={"replicas": 1})
    release.wait_for_files("synced0", "synced1")
    lose(release, release.pods()[1])
    release.ends("Complete")
    assert (release.data / "out/1/recovered").read_text() == "1\n"


@pytest.mark.soak
def test_a_lost_pod_that_is_not_replaced_is_staged_out_from_its_replica(release):
    script = "echo $index | dd of=out/synced conv=fsync status=none; touch /data/synced$index; await never"
    release.install(PRELUDE + script, job={"pods": 2}, buffer={"replicas": 1})
    release.wait_for_files("synced0", "synced1")
    lose(release, release.pods()[1])
    release.ends("Failed")
    assert [(release.data / f"out/{index}/synced").read_text() for index in range(2)] == ["0\n", "1\n"]


@pytest.mark.soak
def test_an_evicted_pod_does_not_wait_for_its_peer_and_its_replacement_rejoins_the_chain(release):
    script = """
        if [ -e /data/out/$index/last ]; then touch /data/replaced; await synced; exit; fi
        trap 'echo evicted >out/last; exit 143' TERM
        touch /data/running$index
        await replaced
        echo late | dd of=out/synced conv=fsync status=none
        touch /data/synced
    """
    release.install(PRELUDE + script, job={"pods": 2, "retries": 1}, buffer={"replicas": 1})
    release.wait_for_files("running0", "running1")
    release.evict(release.pods()[1])
    release.ends("Complete")
    assert [pod["status"]["phase"] for pod in release.pods()] == ["Succeeded"] * 2, release.story()
    assert (release.data / "out/0/synced").read_text() == "late\n"


@pytest.mark.soak
def test_a_pod_whose_peer_finds_no_node_fails_and_names_it(release):
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    release.install("true", job={"pods": 2, "affinity": affinity}, peers={"waitSeconds": 20})
    release.ends("Failed")
    assert f"waited 20 s for the pod {release.name}-" in release.logs()


STORAGE = {"storage": [{"mountPath": "/data", "readOnly": True, "volume": {"emptyDir": {}}}]}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"application": {"image": "", "command": ["true"]}}, "image"),
        ({"application": {"image": "app", "command": "./app --flag"}}, "command"),
        ({"buffer": {"size": "4 gigs"}}, "size"),
        ({"buffer": {"size": "8Mi"}}, "size"),
        ({"buffer": {"size": "9000Gi"}}, "8Ti at most"),
        ({"buffer": {"fuse": "no"}}, "fuse"),
        ({"buffer": {"replicas": 1}}, "set job.pods higher"),
        ({"job": {"pods": 0}}, "pods"),
        ({"stageout": []}, "stageout"),
        (STORAGE | {"stageIn": [{"from": "/data/a", "to": "../b"}]}, "stageIn"),
        (STORAGE | {"stageIn": [{"from": "/data/a\nb", "to": "b"}]}, "stageIn"),
        (STORAGE | {"stageOut": [{"from": "a", "to": "/data/../tmp/a"}]}, "under no mountPath"),
        (STORAGE | {"stageOut": [{"from": "a", "to": "/database"}]}, "under no mountPath"),
        (STORAGE | {"stageOut": [{"from": "a", "to": "/data/a"}]}, "readOnly"),
        ({"storage": [{"mountPath": "/headpond/x", "volume": {"emptyDir": {}}}]}, "another mountPath"),
        ({"stageOut": [{"from": "$HEADPOND_SHARED/a", "to": "/data"}]}, "set buffer.shared"),
        ({"buffer": {"spill": "/cold"}}, "cannot spill to"),
        ({"buffer": {"spill": "/cold", "replicas": 1}, "job": {"pods": 2}}, "with buffer.replicas"),
    ],
)
def test_wrong_values_are_refused_by_name(values, complaint):
    if not (PROGRAMS / "helm").exists():
        pytest.skip("Helm is missing: run scripts/install-kubernetes")
    values = json.dumps({"application": {"image": "app", "command": ["true"]}} | values)
    refusal = support.execute(PROGRAMS / "helm", "template", CHART, "--values=-", stdin=values, status=1)
    assert complaint in refusal.stderr


def test_the_chart_has_the_commands_version(headpond):
    assert f"appVersion: {headpond('--version').stdout.split()[1]}\n" in (CHART / "Chart.yaml").read_text()


@pytest.mark.parametrize(("ending", "is_blocked", "status"), [(0, False, 0), (3, False, 3), (0, True, 74)])
def test_exec_with_stop_stages_out_and_reports_as_run_does(headpond, tmp_path, ending, is_blocked, status):
    if is_blocked:
        (tmp_path / "to").touch()
    headpond("start", "job", "--size=16M", "--no-fuse", f"--stage-out=result:{tmp_path}/to/result")
    script = f'echo done >"$HEADPOND_DIR/result"; exit {ending}'
    headpond("exec", "job", "--stop", "--", "sh", "-c", script, status=status)
    if is_blocked:
        (tmp_path / "to").unlink()
        headpond("stop", "job")
    assert (tmp_path / "to/result").read_text() == "done\n"
    assert "job" not in headpond("list").stdout
