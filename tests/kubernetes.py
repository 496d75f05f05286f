"""One charts/testbed for a file of tests, and releases of the Helm chart in it."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

import support
from cluster import child_of

CHART = support.ROOT / "charts/headpond"
PROGRAMS = support.BUILD / "kubernetes/bin"
APPLICATION = "localhost/application:test"
USER = 4321  # No image has a name for it.
UNAVAILABLE = 69
PATIENCE = 300


def make_application_image(image, directory):
    """An image with a few of this machine's tools, and nothing of Headpond's."""
    names = ["sh", "cat", "cp", "dd", "env", "grep", "mkdir", "sha256sum", "sleep", "touch"]
    tools = [shutil.which(name) for name in names]
    libraries = set(re.findall(r"(/\S+) \(0x", support.execute("ldd", *tools).stdout))
    with tarfile.open(directory / "root.tar", "w", dereference=True) as root:
        for tool in tools:
            root.add(tool, f"bin/{Path(tool).name}")
        for library in libraries:
            root.add(library)
    image.podman("import", "--change", "ENV PATH=/bin", directory / "root.tar", APPLICATION)
    image.podman("save", "--format", "oci-archive", "--output", directory / "application.tar", APPLICATION)
    return directory / "application.tar"


def eventually(condition):
    """As support.wait_until, for conditions that cost a process each time."""
    return support.wait_until(lambda: condition() or time.sleep(1), PATIENCE)


class Kubernetes:
    def __init__(self, image, directory):
        self.image = image
        archives = ["--image", image.archive, "--image", make_application_image(image, directory)]
        hold = ["sh", "-c", 'echo "$TESTBED" && read -r end']
        with (directory / "errors").open("w") as errors:
            self.testbed = subprocess.Popen(
                [support.ROOT / "charts/testbed", *archives, "--", *hold],
                env=os.environ | {"HEADPOND_BUILD": str(support.BUILD)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self.path = Path(self.testbed.stdout.readline().strip())
        if not self.path.is_absolute():
            self.testbed.communicate()
            give_up = pytest.skip if self.testbed.returncode == UNAVAILABLE else pytest.fail
            give_up((directory / "errors").read_text())
        self.node = child_of(child_of(self.testbed.pid))

    def stop(self):
        self.testbed.communicate("\n")
        assert not self.path.exists()
        assert not [path for path, _, _ in os.walk("/sys/fs/cgroup") if path.endswith(self.path.name)]

    def run(self, program, *arguments, **keywords):
        enter = ["nsenter", f"--target={self.node}", "--net", "--mount", "--pid"]
        env = {"KUBECONFIG": self.path / "etc/kubeconfig", "HOME": self.path, "NO_PROXY": "*"}
        program = PROGRAMS / program if (PROGRAMS / program).exists() else program
        return support.execute(*enter, program, *arguments, env=env, timeout=PATIENCE, **keywords).stdout

    def mounts(self):
        return Path(f"/proc/{self.node}/mountinfo").read_text().splitlines()


class Release:
    """Has a namespace of its own, and the directory `data`, which its pods see as /data."""

    def __init__(self, kubernetes, name):
        self.kubernetes, self.name = kubernetes, name
        self.data = self.directory("data")

    def directory(self, name):
        path = self.kubernetes.path / f"{self.name}-{name}"
        path.mkdir()
        os.chown(path, USER, USER)
        return path

    def kubectl(self, *arguments, **keywords):
        return self.kubernetes.run("kubectl", "--namespace", self.name, *arguments, **keywords)

    def helm(self, *arguments, **keywords):
        return self.kubernetes.run("helm", "--namespace", self.name, *arguments, **keywords)

    def make_namespace(self, level):
        """The API server refuses pods that the Pod Security Standard `level` does not allow."""
        claim = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        size = {"storage": "1Gi"}
        objects = [
            ("Namespace", self.name, {}),
            ("PersistentVolume", self.name, claim | {"capacity": size, "hostPath": {"path": str(self.data)}}),
            (
                "PersistentVolumeClaim",
                "data",
                claim | {"resources": {"requests": size}, "volumeName": self.name},
            ),
        ]
        labels = {"pod-security.kubernetes.io/enforce": level}
        items = [
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec}
            for kind, name, spec in objects
        ]
        self.kubectl(
            "create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )

    def install(self, script, *arguments, level="restricted", **values):
        self.make_namespace(level)
        repository, tag = self.kubernetes.image.name.split(":")
        defaults = {
            "image": {"repository": repository, "tag": tag},
            "application": {"image": APPLICATION, "command": ["sh", "-ec", script, "sh", *arguments]},
            "job": {"user": USER, "group": USER, "graceSeconds": 3600},
            "buffer": {"size": "32Mi", "syncTimeoutSeconds": 600},
        }
        values = values | {key: value | values.get(key, {}) for key, value in defaults.items()}
        values["storage"] = [
            {"mountPath": "/data", "volume": {"persistentVolumeClaim": {"claimName": "data"}}}
        ]
        values.setdefault("stageOut", [{"from": "out", "to": "/data/out/%i"}])
        self.helm("install", self.name, CHART, "--values", "-", stdin=json.dumps(values))

    def pods(self):
        """By index, and then by age."""
        pods = json.loads(self.kubectl("get", "pods", "--output=json"))["items"]
        return sorted(pods, key=lambda pod: (pod["spec"]["hostname"], pod["metadata"]["creationTimestamp"]))

    def logs(self):
        every = ["--selector=job-name", "--all-containers", "--prefix", "--tail=40", "--ignore-errors"]
        return self.kubectl("logs", *every, status=None)

    def story(self):
        return self.kubectl("get", "pods,events", status=None) + self.logs()

    def outcome(self):
        where = '--output=jsonpath={.status.conditions[?(@.status=="True")].type}'
        return {"Complete", "Failed"} & set(self.kubectl("get", "job", self.name, where).split())

    def ends(self, outcome):
        eventually(self.outcome)
        assert self.outcome() == {outcome}, self.story()

    def wait_for_files(self, *names):
        """That the applications make in /data."""

        def are_there():
            return all((self.data / name).exists() for name in names)

        eventually(lambda: are_there() or self.outcome())
        assert are_there(), self.story()

    def evict(self, pod):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        where = f"/api/v1/namespaces/{self.name}/pods/{name}/eviction"
        self.kubectl("create", "--raw", where, "-f", "-", stdin=json.dumps(eviction))

    def uninstall(self):
        """Fails unless all its objects, mounts and daemons go. No other release may be installed."""
        self.helm("uninstall", self.name, "--ignore-not-found")

        def leftovers():
            objects = self.kubectl("get", "jobs,pods,services,secrets,configmaps", "--output=name").split()
            mounts = [line for line in self.kubernetes.mounts() if "/kubelet/pods/" in line]
            daemons = self.kubernetes.run("sh", "-c", "grep -hs ^headpond /proc/[0-9]*/comm", status=None)
            return [name for name in objects if "kube-root-ca" not in name] + mounts + daemons.split()

        assert eventually(lambda: not leftovers()), leftovers()


def exit_status(pod, container):
    statuses = pod["status"]["initContainerStatuses"] + pod["status"]["containerStatuses"]
    return next(one["state"]["terminated"]["exitCode"] for one in statuses if one["name"] == container)
