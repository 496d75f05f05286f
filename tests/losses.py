"""Helpers for the tests of fail-over."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import support
from buffers import parent_of

JARS = [f"/usr/share/java/{name}.jar" for name in ("zookeeper", "slf4j-nop", "metrics-core", "snappy-java")]


def destroy(headpond, name):
    """Kills a buffer's keeper and daemon, and erases all that it had."""
    status = json.loads(headpond("status", name, "--json").stdout)
    os.kill(parent_of(status["pid"]), signal.SIGKILL)
    os.kill(status["pid"], signal.SIGKILL)
    if status["fuse"]:
        support.execute("fusermount3", "-uz", status["mount"])
        os.rmdir(status["mount"])
    else:
        os.unlink(status["mount"])
    shutil.rmtree(Path(os.environ["HEADPOND_RUNTIME_DIR"], name))


def failover(node):
    return node.status()["failover"]


def declare(node, *lost, **keywords):
    """Returns the stand-ins."""
    return json.loads(node.headpond("lost", "--buffer", node.name, "--json", *lost, **keywords).stdout)


@contextlib.contextmanager
def zookeeper_server(directory):
    """Yields the address of a server on loopback."""
    if not shutil.which("java") or not Path(JARS[0]).exists():
        pytest.skip("ZooKeeper's server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"dataDir": directory, "clientPortAddress": "127.0.0.1", "clientPort": port, "tickTime": 200}
    settings |= {"maxSessionTimeout": 60000, "admin.enableServer": "false", "forceSync": "no"}
    (directory / "zoo.cfg").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx128m", "-cp", ":".join(JARS)]
    command = [*java, "org.apache.zookeeper.server.ZooKeeperServerMain", directory / "zoo.cfg"]

    def serves():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1) as connection:
            connection.sendall(b"srvr")
            return b"Mode: standalone" in connection.makefile("rb").read()
        return False

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            assert support.wait_until(serves, 60)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()
