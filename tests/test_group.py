"""Buffers on several nodes find each other, and a buffer on one node stays off the network."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

import support
from buffers import running, started
from groups import Node, write_secret


def has_internet_socket(pid):
    tables = "".join(Path(f"/proc/{pid}/net/{name}").read_text() for name in ["tcp", "udp"])
    with contextlib.suppress(FileNotFoundError):
        tables += Path(f"/proc/{pid}/net/tcp6").read_text()
    inodes = {line.split()[9] for line in tables.splitlines()}
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(descriptor).removeprefix("socket:[").removesuffix("]") in inodes:
                return True
    return False


def has_module(pid):
    return "/lib/headpond/" in Path(f"/proc/{pid}/maps").read_text()


def copies(source, destination, text):
    """Whether a new file gets from one node to the other."""
    source.shell(f"echo {text} > {text}")
    source.stage("copy", text, f"{destination.status()['group']['node']}:{text}")
    return destination.shell(f"cat {text}").stdout == f"{text}\n"


def forms(*nodes):
    return all(support.wait_until(lambda n=node: n.status()["group"]["formed"], 30) for node in nodes)


@pytest.fixture
def needs_ports(transport):
    if transport == "margo:na+sm":
        pytest.skip("shared memory has no ports")


@pytest.fixture
def own_network():
    """The command prefix that enters a network namespace with nothing in it but a loopback."""
    if not shutil.which("ip") or support.execute("unshare", "--net", "true", status=None).returncode:
        pytest.skip("a network namespace cannot be made here")
    with running("unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat") as holder:
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


def test_local_buffer_loads_no_module_and_opens_no_port(headpond, group, transport):
    with started(headpond, "--no-fuse") as local:
        status = local.status()
        assert status["group"] is None
        assert not has_module(status["pid"])
        assert not has_internet_socket(status["pid"])
    [node] = group(1, "--no-fuse")
    assert has_module(node.status()["pid"])
    assert has_internet_socket(node.status()["pid"]) == (transport != "margo:na+sm")


def test_restarted_daemon_and_spare_are_found_again(headpond, group, transport):
    first, second = group(2, "--no-fuse")
    assert "2 nodes" in headpond("status", "n1").stdout
    assert second.status()["group"]["transport"] == transport
    assert copies(first, second, "before")
    os.kill(second.status()["pid"], signal.SIGINT)  # As a batch system does. No library may take it over.
    pid = second.status()["pid"]
    assert copies(first, second, "signalled")
    assert second.status()["pid"] == pid

    second.kill_daemon()
    assert copies(first, second, "restarted")
    headpond("stop", "n1")
    spare = group.start("n1", "--no-fuse", name="spare")
    assert copies(first, spare, "replaced")
    group.stop()
    assert not list(group.directory.iterdir())


def test_daemon_that_cannot_rejoin_still_stages_out(group, tmp_path):
    [node] = group(1, "--no-fuse")
    node.shell("echo saved > result")
    shutil.rmtree(group.directory)
    group.directory.write_text("not a directory")
    node.kill_daemon()
    node.stage("out", "result", tmp_path / "result")
    assert (tmp_path / "result").read_text() == "saved\n"


@pytest.mark.usefixtures("needs_ports")
def test_node_of_a_host_file_that_lacks_the_shared_tree_is_named(headpond, group, own_network, tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text("a address=127.0.0.1 port=7400\nb address=127.0.0.1 port=7401\n")
    options = [
        "--size=32M",
        "--no-fuse",
        "--group",
        hosts,
        "--secret-file",
        write_secret(tmp_path / "secret"),
    ]
    for node, own in [("a", ["--shared"]), ("b", [])]:
        group.names.add(node)
        support.execute(*own_network, headpond.path, "start", node, *options, "--node", node, *own)
    assert support.wait_until(lambda: Node(headpond, "a").status()["shared"]["error"], seconds=60)
    assert "b was started without --shared" in headpond("status", "a").stdout
    assert "b was started without --shared" in headpond("stop", "a", "--discard").stderr


@pytest.mark.usefixtures("needs_ports")
def test_jobs_with_one_host_file_share_ports_and_no_secret(headpond, group, own_network, tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text("a address=127.0.0.1 domain=r1\nb address=127.0.0.1 domain=r2\n")
    secrets = {job: write_secret(tmp_path / job) for job in ["ours", "theirs"]}

    def start(job, node):
        group.names.add(job + node)
        options = ["--group", hosts, "--secret-file", secrets[job], "--node", node, "--listen", ":7400-7403"]
        support.execute(
            *own_network, headpond.path, "start", job + node, "--size", "64M", "--no-fuse", *options
        )
        return Node(headpond, job + node)

    theirs, ours = start("theirs", "a"), start("ours", "b")
    assert support.wait_until(lambda: theirs.status()["group"]["refused_requests"] > 0)
    assert not ours.status()["group"]["formed"]
    assert not theirs.status()["group"]["formed"]
    other = start("ours", "a")
    assert forms(ours, other)

    secret = secrets["ours"].read_bytes()
    secrets["ours"].unlink()
    hosts.unlink()
    other.kill_daemon()
    assert forms(other)
    assert copies(ours, other, "found")
    status = other.status()
    told = [Path(f"/proc/{status['pid']}/{name}").read_bytes() for name in ["cmdline", "environ"]]
    told += [(Path(status["pool"]).parent / "log").read_bytes(), json.dumps(status).encode()]
    assert not any(secret in text for text in told)


@pytest.mark.usefixtures("needs_ports")
def test_bytes_that_are_no_request_harm_nothing(group):
    first, second = group(2, "--no-fuse")
    pid, port = second.status()["pid"], int(second.address().rpartition(":")[2])
    for sent in [b"", b"GET / HTTP/1.0\r\n\r\n", bytes(100), b"\xff" * (3 << 20)]:
        with (
            socket.create_connection(("127.0.0.1", port), timeout=3) as stranger,
            contextlib.suppress(OSError),
        ):
            stranger.sendall(sent)
    assert copies(first, second, "afterwards")
    assert second.status()["pid"] == pid


SEES_ITS_GROUP = """
import json, subprocess, sys, time
for _ in range(1000):
    group = json.loads(subprocess.check_output([sys.argv[1], "status", "--json"]))["group"]
    if not group or group["formed"]:
        break
    time.sleep(0.03)
subprocess.run(["sh", "-c", "touch seen-$PMI_RANK; until [ $(ls seen-* | wc -l) = 3 ]; do sleep 0.02; done"])
sys.stdout.write(f"{group and group['node']}/{group and group['nodes']}\\n")
"""


@pytest.mark.parametrize("shares_a_home", [True, False])
@pytest.mark.usefixtures("transport")
def test_run_under_mpiexec_forms_a_group_where_it_can(headpond, tmp_path, shares_a_home):
    if not shutil.which("mpiexec.mpich"):
        pytest.skip("mpiexec.mpich is not installed")
    if not shares_a_home:
        (tmp_path / "cache").write_text("not a directory")
    rank = 'n=$((PMI_RANK / 2)); HEADPOND_RUNTIME_DIR=$HEADPOND_RUNTIME_DIR/$n HEADPOND_NODE=n$n exec "$@"'
    launch = ["mpiexec.mpich", "-launcher", "fork", "-localhost", "127.0.0.1", "-n", 3]
    launch += [
        "-hosts",
        "127.0.0.1:2,127.0.0.2:1",
        "sh",
        "-c",
        f'{rank} --mount "$PWD/m$n" -- {sys.executable} see "$1"',
    ]
    (tmp_path / "see").write_text(SEES_ITS_GROUP)
    job = support.execute(*launch, "-", headpond.path, "run", "--size", "64M", "--no-fuse", cwd=tmp_path)
    assert job.stderr == ""
    assert sorted(job.stdout.split()) == (["n0/2", "n0/2", "n1/2"] if shares_a_home else ["None/None"] * 3)
    assert not list(tmp_path.glob("cache/headpond/*"))


def test_run_under_srun_forms_a_group(cluster, transport):
    if transport == "margo:na+sm":
        pytest.skip("the nodes share no memory")
    script = """
        until headpond status | grep '3 nodes'; do sleep 0.05; done
        touch seen-$SLURMD_NODENAME; until [ $(ls seen-* | wc -l) = 3 ]; do sleep 0.05; done
    """
    run = [
        "headpond",
        "run",
        "--size",
        "64M",
        "--no-fuse",
        "--transport",
        transport,
        "--",
        "sh",
        "-c",
        script,
    ]
    job = cluster.run("env", f"HOME={cluster.work}", "srun", "--nodes=3", *run, user="alice", timeout=60)
    assert job.stdout.count("3 nodes") == 3
    assert not list(cluster.work.glob(".cache/headpond/*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--group missing", "Give --group a host file, or a directory"),
        ("--group .", "Say how many nodes"),
        ("--nodes 2", "--nodes needs --group"),
        ("--group . --nodes 0", "needs a number of nodes"),
        ("--group . --nodes 2 --node ../x", "is not a node's name"),
        ("--group . --nodes 2 --listen :9-8", "is no place to listen at"),
        ("--group . --nodes 2 --listen 0.0.0.0", "peers could not use it"),
        ("--group . --nodes 2 --transport pigeon", "needs grpc, margo"),
        ("--group hosts", "does not list this node"),
        ("--group hosts --node listed", "needs --secret-file"),
        ("--group hosts --node listed --secret-file hosts", "other users have access"),
        ("--group hosts --node listed --secret-file short", "fewer than 16 bytes"),
    ],
)
def test_group_that_cannot_work_is_refused(headpond, tmp_path, options, message):
    (tmp_path / "hosts").write_text("listed\n")
    (tmp_path / "hosts").chmod(0o644)
    write_secret(tmp_path / "short").write_text("short")
    start = headpond(
        "start", "pond", "--size", "64M", "--no-fuse", *options.split(), cwd=tmp_path, status=None
    )
    assert start.returncode != 0
    assert message in start.stderr
    assert not list(tmp_path.glob("headpond-group-*"))


@pytest.mark.soak
def test_sixty_four_daemons_form_one_group(group):
    nodes = group(64, "--no-fuse", size="16M")
    assert copies(nodes[63], nodes[0], "across")
    group.stop()
    assert not list(group.directory.iterdir())
