"""One slurm/testbed for all the tests of a run, and the means to use it from outside."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import support

NODES = ["n1", "n2", "n3"]
USERS = {"alice": 61001, "bob": 61002, "carol": 61003, "headpond": 61004}
UNFINISHED = {"PENDING", "RUNNING", "COMPLETING", "CONFIGURING", "REQUEUED"}

LEFTOVERS = r"""
for node in n1 n2 n3; do
  on $node sh -c 'grep fuse.headpond /proc/mounts
    find /dev/shm/headpond /run/headpond "$TESTBED"/local/* -mindepth 1 ! -path /run/headpond/lock
    find /sys/fs/cgroup -path "*/job_*/headpond"' 2>/dev/null
done
grep -ls '^headpond' /proc/[0-9]*/comm
sinfo --noheader --Node --format='%N is %T with %G' | grep -v 'is idle with bb:dram:1G,bb:disk:1G'
scontrol show node | grep Extra=
true
"""


def why_no_cluster():
    """The reason why the testbed cannot run here, or None."""
    if os.geteuid() != 0:
        return "the Slurm testbed needs root"
    if not shutil.which("sbatch") or not (support.BUILD / "lib/headpond_spank.so").exists():
        return "Slurm and its headers were not installed before the build"
    if subprocess.run(["unshare", "--net", "--mount", "--pid", "--fork", "true"], check=False).returncode:
        return "the Slurm testbed needs the right to make namespaces"
    if not all(os.access(f"/sys/fs/cgroup/{name}/tasks", os.W_OK) for name in ("freezer", "memory")):
        return "the Slurm testbed needs cgroups of version 1"
    return support.why_no_fuse()


def child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


class Job:
    def __init__(self, cluster, number):
        self.cluster, self.id = cluster, number

    def field(self, name):
        return re.search(rf"\b{name}=(\S*)", self.cluster.run("scontrol", "show", "job", self.id).stdout)[1]

    def wait(self, seconds=60):
        """Waits for the end of its epilogs, and returns its state and exit code, as "FAILED 74:0"."""
        ended = support.wait_until(lambda: self.field("JobState") not in UNFINISHED, seconds)
        assert ended, self.cluster.run("scontrol", "show", "job", self.id).stdout + self.output()
        return f"{self.field('JobState')} {self.field('ExitCode')}"

    def output(self):
        path = Path(self.field("StdOut"))
        return path.read_text(errors="replace") if path.exists() else ""

    def succeed(self):
        assert self.wait() == "COMPLETED 0:0", self.output()
        return self.output()

    def wait_for_output(self, text):
        assert support.wait_until(lambda: text in self.output(), 30), self.output()


class Cluster:
    def __init__(self):
        command = [support.ROOT / "slurm/testbed", "--", "sh", "-c", 'echo "$TESTBED" && read -r end']
        environment = os.environ | {"HEADPOND_BUILD": str(support.BUILD)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.testbed = subprocess.Popen(command, env=environment, text=True, **pipes)
        self.path = Path(self.testbed.stdout.readline().strip())
        if not self.path.is_absolute():
            pytest.fail(f"slurm/testbed ended with status {self.testbed.wait()}", pytrace=False)
        self.login = child_of(child_of(self.testbed.pid))
        self.site = self.path / "etc/headpond/site.toml"
        self.work = self.path

    def stop(self):
        self.testbed.communicate("\n", timeout=60)
        assert self.testbed.returncode == 0
        assert not self.path.exists()

    def new_directory(self, name):
        """Makes the working directory of the commands that follow. Every user can write in it."""
        self.work = self.path / "home" / re.sub(r"\W", "-", name)
        self.work.mkdir()
        self.work.chmod(0o777)

    def run(self, *command, user="root", node=None, **keywords):
        enter = ["nsenter", f"--target={self.login}", "--net", "--mount", "--uts", "--ipc", "--pid"]
        variables = [f"TESTBED={self.path}", f"PATH={self.path}/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
        words = [*enter, "env", "-i", *variables, *(["on", node] if node else [])]
        words += ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "env", "-C", self.work]
        return support.execute(*words, *command, **keywords)

    def sbatch(self, script, *options, user="alice", **keywords):
        """Runs sbatch on a script that lacks its first line."""
        (self.work / "job").write_text("#!/bin/bash -e\n" + script, newline="")
        return self.run("sbatch", "--parsable", *options, "job", user=user, **keywords)

    def submit(self, script, *options, user="alice"):
        return Job(self, self.sbatch(script, *options, user=user).stdout.strip())

    def leftovers(self):
        return self.run("sh", "-c", LEFTOVERS).stdout

    def reset(self):
        self.run("scancel", "--partition=all")
        support.wait_until(lambda: not self.run("squeue", "--noheader").stdout, 30)
        purge = "headpond kept collect\n"
        purge += "headpond kept list | while read -r name rest; do headpond kept purge $name; done"
        for node in NODES:
            self.run("sh", "-c", purge, node=node, status=None)
