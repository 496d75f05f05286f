"""Headpond's image, built once for a run of the tests, and a podman that keeps to a directory of its own."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest

import support

# Nothing here needs a network, systemd, an overlay file system, or the right to raise a limit.
CONTAINERS_CONF = """
[containers]
netns = "none"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = {tmp}
[network]
network_config_dir = {network}
"""
STORAGE_CONF = """
[storage]
driver = "vfs"
graphroot = {images}
runroot = {run}
"""


def why_no_image():
    """The reason why the image cannot be built and run here, or None."""
    if missing := [name for name in ("podman", "runc", "patchelf") if not shutil.which(name)]:
        return f"the image needs {' and '.join(missing)}"
    if os.geteuid() != 0 or subprocess.run(["unshare", "-mnpf", "true"], check=False).returncode:
        return "the tests of containers need root, with the right to make namespaces"
    return None


class Image:
    """`archive` is the OCI archive, `name` the image's name in it, and `env` points podman at its store."""

    name = "localhost/headpond:test"

    def __init__(self, directory):
        self.directory = directory
        self.archive = directory / "headpond.tar"
        self.env = {
            "CONTAINERS_CONF": directory / "containers.conf",
            "CONTAINERS_STORAGE_CONF": directory / "storage.conf",
        }

    def build(self):
        names = ("tmp", "network", "images", "run")
        places = {name: json.dumps(str(self.directory / name)) for name in names}
        self.env["CONTAINERS_CONF"].write_text(CONTAINERS_CONF.format(**places))
        self.env["CONTAINERS_STORAGE_CONF"].write_text(STORAGE_CONF.format(**places))
        self.script("--tag", self.name, self.archive)

    def script(self, *arguments, **keywords):
        script = support.ROOT / "charts/image/build"
        return support.execute(script, "--from", support.BUILD, *arguments, env=self.env, **keywords)

    def podman(self, *arguments, **keywords):
        return support.execute("podman", *arguments, env=self.env, **keywords)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    if reason := why_no_image():
        pytest.skip(reason)
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "image"
    directory.mkdir(exist_ok=True)
    image = Image(directory)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.archive.exists():
            image.build()
    return image
