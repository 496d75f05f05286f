"""Programs in containers use the host's buffer: under podman, Apptainer, and Apptainer under Slurm."""

import json
import os
import re
import select
import shlex
import shutil
import signal
from pathlib import Path

import pytest

import support
from buffers import AS_NOBODY, running, started
from cluster import Job

# The containers' only program. It copies `in` to `out` in the buffer, and has a child do so too.
JOB = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
static int open_in_buffer(const char* name, int flags) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("HEADPOND_DIR"), name);
  int file = open(path, flags | O_CLOEXEC, 0644);
  if (file < 0) perror(path), exit(1);
  return file;
}
int main(int count, char** words) {
  const char* mode = count > 1 ? words[1] : "";
  setbuf(stdout, NULL);
  if (!strcmp(mode, "show")) {
    for (int at = 2; at < count; ++at) puts(words[at][0] != '/' ? getenv(words[at]) ?: "unset"
                                            : access(words[at], F_OK) ? "absent" : "present");
    return 0;
  }
  if (!strcmp(mode, "lock")) {
    int file = open_in_buffer("lock", O_RDWR | O_CREAT);
    printf("%s %d\n", lockf(file, F_TLOCK, 0) ? "busy" : "held", getpid());
    return getchar(), 0;
  }
  if (!strcmp(mode, "paced")) printf("ready %d\n", getpid()), getchar();
  int in = open_in_buffer("in", O_RDONLY);
  long length = lseek(in, 0, SEEK_END);
  const char* text = mmap(NULL, length, PROT_READ, MAP_PRIVATE, in, 0);
  if (write(open_in_buffer("out", O_WRONLY | O_CREAT | O_APPEND), text, length) != length) return 1;
  if (!strcmp(mode, "child")) return 0;
  if (fork() == 0) return execl("/job", "job", "child", NULL);
  int status = 1;
  wait(&status);
  if (!strcmp(mode, "paced")) puts("written"), getchar();
  return status != 0;
}
"""
LOADER = "ld-linux-x86-64.so.2"
FALLBACK = "the buffer through FUSE, which is slower"


@pytest.fixture(scope="session")
def root_with(tmp_path_factory):
    """A container's root, with the program and that libc, and none of what Headpond needs."""
    directory = tmp_path_factory.mktemp("roots")
    source = directory / "job.c"
    source.write_text(JOB)

    def make(libc):
        root = directory / libc
        if (root / "job").exists():
            return root
        compiler, files = ["cc"], {}
        if libc == "static":
            compiler.append("-static")
        elif libc == "musl":
            compiler = [shutil.which("musl-gcc") or pytest.skip("needs musl-gcc")]
            files = {"lib/ld-musl-x86_64.so.1": "/lib/ld-musl-x86_64.so.1"}
        elif libc == "host":
            own = support.execute("cc", "-print-file-name=libc.so.6").stdout.strip()
            files = {f"lib64/{LOADER}": f"/lib64/{LOADER}", "lib64/libc.so.6": own}
        else:
            system = next(support.BUILD.glob(f"glibc/{libc}/*/sysroot"), None)
            if not system:
                pytest.skip(f"needs scripts/install-glibc {libc}")
            compiler += [f"--sysroot={system}", f"-B{system}/usr/lib64", f"-L{system}/usr/lib64"]
            files = {f"lib64/{name}": system / "lib64" / name for name in (LOADER, "libc.so.6")}
        for name in ("etc", "lib64", "tmp", "var/tmp", *([] if libc != "musl" else ["lib"])):
            (root / name).mkdir(parents=True)
        if libc == "host":
            (root / "lib").symlink_to("lib64")
        for name, path in files.items():
            shutil.copy(path, root / name)
        (root / "etc/passwd").write_text("root:x:0:0::/:/job\n")
        (root / "etc/group").write_text("root:x:0:\n")
        support.execute(*compiler, "-w", source, "-o", root / "job")
        return root

    return make


@pytest.fixture
def apptainer(tmp_path, monkeypatch):
    path = shutil.which("apptainer") or support.BUILD / "apptainer/bin/apptainer"
    if not Path(path).exists():
        pytest.skip("needs Apptainer: see scripts/install-apptainer")
    if support.execute("unshare", "--user", "--mount", "true", status=None).returncode:
        pytest.skip("needs user namespaces")
    for name in [name for name in os.environ if name.startswith(("APPTAINER", "SINGULARITY"))]:
        monkeypatch.delenv(name)
    for kind in ("CACHE", "CONFIG"):
        monkeypatch.setenv(f"APPTAINER_{kind}DIR", str(tmp_path / "apptainer"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(path).parent}")  # For mksquashfs.
    return [path, "--quiet", "exec", "--userns"]


@pytest.fixture(params=["podman", "apptainer"])
def contained(request, headpond, monkeypatch):
    """The command that runs /job in a container with namespaces of its own, as the manual has it."""
    if request.param == "podman":
        for name, value in request.getfixturevalue("image").env.items():
            monkeypatch.setenv(name, str(value))
        script = 'eval "podman run --rm -i $("$0" env pond --podman) --rootfs" \'"$@"\''
    else:
        start = shlex.join(map(str, request.getfixturevalue("apptainer")))
        script = f'eval "$("$0" env pond --apptainer)"; exec {start} --containall --no-init "$@"'

    def command(root, *words):
        return ["sh", "-ec", script, headpond.path, root, "/job", *words]

    command.runtime = request.param
    return command


def copy_in_container(buffer, command):
    buffer.shell("echo text >in")
    said = support.execute(*command).stderr
    assert buffer.shell("cat out").stdout == "text\n" * 2
    return said


@pytest.mark.parametrize("libc", ["host", "2.39"])
def test_container_writes_while_the_daemon_is_stopped(headpond, contained, root_with, libc, needs_fuse):
    with started(headpond) as buffer, running(*contained(root_with(libc), "paced")) as job:
        assert job.first_line == "ready 1"
        buffer.shell("echo text >in")
        daemon = buffer.status()["pid"]
        os.kill(daemon, signal.SIGSTOP)
        try:
            print(file=job.stdin, flush=True)
            assert select.select([job.stdout], [], [], 10 * support.SLACK)[0], "it waits for the daemon"
            assert job.stdout.readline() == "written\n"
        finally:
            os.kill(daemon, signal.SIGCONT)
            said = job.communicate(timeout=60 * support.SLACK)[1]
        assert (job.returncode, said) == (0, "")
        assert (buffer.path / "out").read_text() == "text\n" * 2


@pytest.mark.parametrize(
    ("libc", "reason"),
    [("musl", "is not glibc"), ("2.28", "has glibc 2.28, and"), ("static", "no dynamic loader")],
)
def test_libc_that_cannot_be_served_falls_back_and_says_so_once(
    headpond, contained, root_with, libc, reason, needs_fuse
):
    with started(headpond) as buffer:
        said = copy_in_container(buffer, contained(root_with(libc)))
    if (libc, contained.runtime) == ("static", "podman"):
        assert said == ""  # Nothing of ours runs in it.
    else:
        assert (said.count(reason), said.count(FALLBACK), said.count("\n")) == (1, 1, 2), said


def test_without_fuse_such_a_container_fails_and_says_why(headpond, contained, root_with):
    with started(headpond, "--no-fuse"):
        assert "cannot reach the buffer" in support.execute(*contained(root_with("musl")), status=1).stderr


def test_pool_outside_that_needs_libpmem_and_awkward_paths(headpond, contained, root_with, tmp_path):
    odd = tmp_path / "a, b:c 'd' \"e\" $HOME `f` \\g"
    odd.mkdir()
    options = ["--no-fuse", "--pool", odd / "pool", "--mount", odd / "mount"]
    with started(headpond, *options, env={"PMEM_IS_PMEM_FORCE": "1"}) as buffer:
        assert "libpmem" in headpond("env", "pond", "--podman").stdout
        assert copy_in_container(buffer, contained(root_with("host"))) == ""


def test_locks_hold_between_containers_whose_processes_have_one_id(headpond, contained, root_with):
    command = contained(root_with("host"), "lock")
    with started(headpond, "--no-fuse"):
        with running(*command) as holder:
            assert holder.first_line == "held 1"
            assert support.execute(*command).stdout == "busy 1\n"
            holder.communicate(timeout=60 * support.SLACK)
        assert support.wait_until(lambda: support.execute(*command).stdout == "held 1\n")


def test_podman_runs_inside_a_job(headpond, image, root_with, in_buffer):
    script = """echo text >"$HEADPOND_DIR/in"
        podman run --rm $("$0" env --podman) --rootfs "$1" /job; cat "$HEADPOND_DIR/out" """
    ran = in_buffer("sh", "-ec", script, headpond.path, root_with("host"), env=image.env)
    assert (ran.stdout, ran.stderr) == ("text\n" * 2, "")


ROOTLESS = """
    mount --make-rshared /
    echo nobody:300000:65536 >ids; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid
    mount -t tmpfs tmpfs nodes; mknod -m 666 nodes/fuse c 10 229; mount --bind nodes/fuse /dev/fuse
    "$@"
"""


def test_rootless_podman_has_both_routes_and_makes_the_users_files(
    image, unprivileged, root_with, needs_fuse
):
    if not shutil.which("newuidmap") or not all(
        map(os.path.exists, ["/etc/subuid", "/etc/subgid", "/etc/mtab"])
    ):
        pytest.skip("rootless podman needs uidmap, and a user's FUSE needs /etc/mtab")
    command = unprivileged.copy("bin/headpond")
    home = command.parents[1]
    for name in ("nodes", "buffers", "run"):
        (home / name).mkdir()
    for libc in ("host", "static"):
        shutil.copytree(root_with(libc), home / libc, symlinks=True)
    support.execute("chown", "-R", "65534:65534", home)
    script = """
        "$0" run --size 32M --mount crowded -- "$0" env --podman || echo refused
        "$0" start pond --size 32M --mount buffers/pond >/dev/null; echo text >buffers/pond/in
        for libc in host static; do
          podman --runtime runc --storage-driver vfs --events-backend none --cgroup-manager cgroupfs \\
            run --rm --network none --ulimit nofile=4096:4096 --ulimit nproc=4096:4096 \\
            $("$0" env pond --podman) --rootfs "$PWD/$libc" /job
        done
        stat -c %u buffers/pond/out; cat buffers/pond/out; "$0" stop pond
    """
    own = ["unshare", "-mpf", "--mount-proc", "--kill-child", "sh", "-ec", ROOTLESS, "-"]
    env = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"), home)
    env["XDG_RUNTIME_DIR"] = home / "run"
    ran = support.execute(*own, *AS_NOBODY, "sh", "-ec", script, command, cwd=home, env=env)
    assert ran.stdout == "refused\n65534\n" + "text\n" * 4
    assert "a directory of its own" in ran.stderr


def test_under_run_apptainer_needs_no_flag(apptainer, root_with, in_buffer):
    script = 'echo text >"$HEADPOND_DIR/in"; "$@" /job; cat "$HEADPOND_DIR/out"'
    ran = in_buffer("sh", "-ec", script, "-", *apptainer, root_with("2.39"), cwd="/")
    assert (ran.stdout, ran.stderr) == ("text\n" * 2, "")


def test_apptainer_builds_and_runs_the_image_inside_a_job(apptainer, image, headpond, tmp_path, needs_fuse):
    script = """"$1" --quiet build --mksquashfs-args=-noD image.sif "oci-archive:$0"
        "$@" --contain image.sif sh -c 'echo text >"$HEADPOND_DIR/out"'; cat "$HEADPOND_DIR/out" """
    job = ["sh", "-ec", script, image.archive, *apptainer]
    assert headpond("run", "--size=64M", "--no-fuse", "--", *job, cwd=tmp_path).stdout == "text\n"


@pytest.mark.parametrize("family", ["APPTAINER", "SINGULARITY"])
def test_users_own_settings_are_kept(apptainer, headpond, root_with, tmp_path, family):
    own = {
        f"{family}_BIND": f"{tmp_path}:/one",
        f"{family}_MOUNT": f"type=bind,src={tmp_path},dst=/two",
        f"{family}ENV_LD_PRELOAD": "/lib64/libc.so.6",
    }
    # Twice over, as a step inherits from its script.
    enter = ["exec", "pond", "--", headpond.path, "exec", "pond", "--"]
    with started(headpond, "--no-fuse", "--mount", tmp_path / "a,b"):
        show = [root_with("host"), "/job", "show", "/one", "/two", "LD_PRELOAD"]
        shown = headpond(*enter, *apptainer, *show, env=own).stdout
        binds = headpond(*enter, "printenv", "APPTAINER_BIND", env=own).stdout.strip().split(",")
    assert shown.split() == ["present", "present", "/.headpond/lib/libheadpond.so:/lib64/libc.so.6"]
    assert len(binds) == len(set(binds))


def test_json_says_what_the_text_does(headpond, tmp_path):
    with started(headpond, "--no-fuse", "--mount", tmp_path / "it's, here"):

        def env(*options, **keywords):
            return headpond("env", "pond", *options, **keywords).stdout

        assert shlex.split(env("--podman")) == json.loads(env("--podman", "--json"))["arguments"]
        exported = dict(word.split("=", 1) for word in shlex.split(env("--apptainer")) if word != "export")
        assert exported == json.loads(env("--apptainer", "--json"))
        assert "APPTAINER" not in env()
        env("--podman", "--apptainer", status=2)


def test_under_slurm_apptainer_needs_no_flag(cluster, apptainer, root_with):
    # Ordinary users may be unable to read the build tree, or pytest's directories.
    shutil.copytree(root_with("2.39"), cluster.work / "root", symlinks=True)
    program = Path(apptainer[0])
    if program.is_relative_to(support.BUILD):
        support.execute("cp", "-a", "--reflink=auto", program.parents[1], cluster.work / "apptainer")
        program = cluster.work / "apptainer/bin/apptainer"
    script = f"""
        export HOME=$PWD
        srun sh -ec 'echo $SLURMD_NODENAME >$HEADPOND_DIR/in
          {program} -q exec root /job; cat $HEADPOND_DIR/out'
        {program} -q exec root /job show /own LD_PRELOAD
        sbatch --parsable -o next.out --wrap 'env | grep ^APPTAINER' >next
    """
    own = f"--export=ALL,APPTAINER_BIND={cluster.work}:/own"
    said = cluster.submit(script, "--nodes=2", "--bb-size=64M", own).succeed()
    assert re.fullmatch(r"(n\d\n){4}present\n/.headpond/lib/libheadpond.so\n", said), said
    following = Job(cluster, (cluster.work / "next").read_text().strip())
    assert following.succeed() == f"APPTAINER_BIND={cluster.work}:/own\n"
