"""Fixtures of the end-to-end tests, which use the build tree in $HEADPOND_BUILD (default: build/).

The fixtures that run commands take the keywords of support.execute: status, env, cwd, stdin, timeout.
"""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

import support
from cluster import Cluster, why_no_cluster
from groups import TRANSPORTS, Groups, need_transport
from images import image  # noqa: F401 (a fixture)
from sharing import SharedGroups
from stores import Store

# Under nohup or `&` these are ignored, which every program of a test would inherit.
for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="also run the long tests")
    parser.addoption("--transport", default="grpc", choices=TRANSPORTS, help="what groups of buffers use")


def share_out(items):
    """For a parallel run: a file's tests stay together, as do the cluster's, and long ones go first."""
    for item in items:
        if "testbed" in item.fixturenames:
            item.add_marker("early")
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(
                pytest.mark.xdist_group("slurm" if "testbed" in item.fixturenames else item.path.stem)
            )
    items.sort(key=lambda item: not item.get_closest_marker("early"))


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--soak"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]
    if hasattr(config, "workerinput"):
        share_out(items)


@pytest.fixture(autouse=True)
def runtime_dir(monkeypatch, tmp_path, pytestconfig):
    """The test's own HEADPOND_RUNTIME_DIR. The test fails if it leaves a mount, a pool or a process."""
    for name in [name for name in os.environ if name.startswith("HEADPOND_")]:
        monkeypatch.delenv(name)
    path = Path(tempfile.mkdtemp(prefix="headpond-test-", dir="/dev/shm"))
    monkeypatch.setenv("HEADPOND_RUNTIME_DIR", str(path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(path / "no-settings"))
    # For the groups that form by themselves, too.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HEADPOND_LISTEN", "127.0.0.1")
    monkeypatch.setenv("HEADPOND_TRANSPORT", pytestconfig.getoption("--transport"))
    yield path
    support.wait_until(lambda: not support.leftovers(path, tmp_path), seconds=5)
    left = support.leftovers(path, tmp_path)
    support.remove_leftovers(path, tmp_path)
    shutil.rmtree(path, ignore_errors=True)
    assert not left, f"the test left behind: {left}"


@pytest.fixture
def tmpfs_dir():
    """An empty directory on tmpfs, whose behaviour is the reference for the buffer's."""
    with tempfile.TemporaryDirectory(prefix="headpond-reference-", dir="/dev/shm") as path:
        yield Path(path)


@pytest.fixture
def headpond():
    """Runs the command: headpond("list", "--json").stdout. Its path is headpond.path."""

    def run(*arguments, **keywords):
        return support.execute(run.path, *arguments, **keywords)

    run.path = support.built("bin/headpond")
    return run


@pytest.fixture
def transport(pytestconfig):
    """The transport that this run of the tests uses."""
    need_transport(pytestconfig.getoption("--transport"))
    return pytestconfig.getoption("--transport")


@pytest.fixture
def group(headpond, tmp_path, transport):
    """Starts the buffers of a group: nodes = group(3, "--no-fuse"). See groups.Groups."""
    groups = Groups(headpond, tmp_path / "rendezvous", transport)
    yield groups
    groups.stop()


@pytest.fixture
def shared(group):
    """Starts buffers that share a tree: a, b = shared(2, "--no-fuse"). See sharing.py."""
    groups = SharedGroups(group)
    yield groups
    groups.stop()


@pytest.fixture
def needs_fuse():
    """Skips the test where FUSE cannot be used."""
    if reason := support.why_no_fuse():
        pytest.skip(reason)


@pytest.fixture(params=["fuse", "no-fuse"])
def fuse_options(request):
    """Runs the test twice: this is [] with FUSE, then ["--no-fuse"]."""
    if request.param == "no-fuse":
        return ["--no-fuse"]
    request.getfixturevalue("needs_fuse")
    return []


@pytest.fixture
def in_buffer(headpond, fuse_options):
    """Runs a command in a new buffer, with and without FUSE: in_buffer("ls", options=["--prefault"])."""

    def run(*command, size="256M", options=(), **keywords):
        return headpond("run", "--size", size, *fuse_options, *options, "--", *command, **keywords)

    return run


@pytest.fixture(scope="session")
def compile_program(tmp_path_factory):
    """Compiles a program, once, and returns its path: compile_program(source, "-static").

    `source` is the Path of a .c or .cc file, or source text in `language` ("c" or "c++").
    """
    programs = {}

    def compile_once(source, *flags, language="c"):
        if (source, flags) not in programs:
            directory = tmp_path_factory.mktemp("program")
            file = source
            if isinstance(source, str):
                file = directory / ("program.c" if language == "c" else "program.cc")
                file.write_text(source)
            compiler = ["cc"] if file.suffix == ".c" else ["c++", "-std=c++20"]
            common = ["-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-pthread", f"-I{support.ROOT}"]
            support.execute(*compiler, *common, file, "-o", directory / file.stem, *flags)
            programs[source, flags] = directory / file.stem
        return programs[source, flags]

    return compile_once


@pytest.fixture
def unprivileged(runtime_dir):
    """Runs a built program as an ordinary user: unprivileged("bin/headpond", "list").

    Root becomes nobody, who may be unable to read the build tree: unprivileged.copy(relative) gives a
    readable copy of one of its files. unprivileged.own(path) hands a directory over to the user.
    """
    nobody = 65534
    is_root = os.geteuid() == 0
    become = ["setpriv", f"--reuid={nobody}", f"--regid={nobody}", "--clear-groups"] if is_root else []

    def copy(relative):
        target = home / relative
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            shutil.copy(support.built(relative), target)
            target.parent.chmod(0o755)
            target.chmod(0o755)
        return target

    def own(path):
        if is_root:
            os.chown(path, nobody, nobody)
        return path

    def run(program, *arguments, env=None, cwd=None, **keywords):
        env = {"HOME": home} | (env or {})
        return support.execute(*become, copy(program), *arguments, env=env, cwd=cwd or home, **keywords)

    with tempfile.TemporaryDirectory(prefix="headpond-user-", dir="/tmp") as directory:
        home = own(Path(directory))
        own(runtime_dir)
        copy("lib/libheadpond.so")
        run.copy, run.own = copy, own
        yield run


@pytest.fixture(scope="session")
def testbed():
    if reason := why_no_cluster():
        pytest.skip(reason)
    testbed = Cluster()
    yield testbed
    testbed.stop()


@pytest.fixture
def cluster(testbed, request):
    """A real Slurm cluster. The test must leave its nodes idle, with nothing on them."""
    testbed.new_directory(request.node.name)
    site = testbed.site.read_text()
    yield testbed
    testbed.site.write_text(site)
    if not support.wait_until(lambda: not testbed.leftovers()):
        left = testbed.leftovers()
        testbed.reset()
        pytest.fail(f"the test left behind:\n{left}", pytrace=False)


@pytest.fixture
def store(headpond, tmpfs_dir, monkeypatch):
    """A store with one empty buffer, `data`."""
    monkeypatch.setenv("HEADPOND_STORE", str(tmpfs_dir / "store"))
    store = Store(headpond, tmpfs_dir / "store")
    store("create", "data", "--size", "32M")
    return store
