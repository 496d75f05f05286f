"""What the preload and FUSE add to the shared tree: publishing, long waits, and the kernel's paths."""

import contextlib
import os
import platform
import signal
import subprocess
import time

import pytest

import support
from chains import silenced
from test_library import WHOLE_FILES, link  # noqa: F401

DISTURBER = "while :; do find . -printf '%s %T@' -type f -links +0; ls -lRa .; sleep 0.01; done &> /dev/null"


@pytest.fixture
def nodes(shared, needs_fuse):
    return shared(2)


@contextlib.contextmanager
def disturbed_by(node):
    """The node keeps listing the tree meanwhile, so that all in it is known and its leases keep moving."""
    script = f'cd "$HEADPOND_SHARED" && {DISTURBER}'
    command = [node.headpond.path, "exec", node.name, "--", "bash", "-c", script]
    with subprocess.Popen(command, start_new_session=True) as disturber:
        try:
            yield
            assert disturber.poll() is None
        finally:
            os.killpg(disturber.pid, signal.SIGKILL)


# Each gives up one descriptor of the description while this or another process keeps it open, so that the
# daemon's own publishing after the last close cannot stand in for the call's.
CLOSES = {
    "close": "os.close(os.dup(fd))",
    "dup2": "os.dup2(0, os.dup(fd))",
    "close_range": "os.closerange(os.dup2(fd, 90), 100)",
    "exit": "os.waitpid(os.fork() or os._exit(0), 0)",
    "exit with threads": """
        if (child := os.fork()) == 0:
            __import__("_thread").start_new_thread(time.sleep, (60,))
            os._exit(0)
        os.waitpid(child, 0)
    """,
    "exec": """
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.dup2(writing, 1)
            os.execlp("sh", "sh", "-c", "echo; exec sleep 5 <&- 2>&-")
        os.read(reading, 1)
    """,
}


@pytest.mark.parametrize("fuse", [False, True], ids=["preload", "mount"])
def test_every_way_of_closing_a_descriptor_publishes(nodes, fuse):
    reader, writer = nodes[0].worker(), nodes[1].worker(fuse)
    reader("write('f', b'')")
    writer("fd = os.open('f', os.O_RDWR)")
    for way, code in CLOSES.items():
        before = reader("read('f')")
        writer("os.write(fd, data)", data=way.encode())
        writer(code)
        assert reader("read('f')") == before + way.encode()
    writer("os.kill(child, 9)")


def test_stores_to_a_mapping_are_published_by_msync_munmap_and_exit(shared):
    a, b = shared(2, "--no-fuse")
    reader, writer = a.worker(), b.worker()
    reader("write('f', b'.' * 8192)")
    writer("fd = os.open('f', os.O_RDWR); memory = mmap.mmap(fd, 8192)")
    ways = ["memory.flush()", "os.waitpid(os.fork() or os._exit(0), 0)", "memory.close()"]
    for place, way in enumerate(ways, 5000):
        writer(f"memory[place] = ord('x'); {way}", place=place)
        assert reader("read('f')").count(b"x") == place - 4999


def test_close_says_that_it_could_not_publish_and_still_closes(shared, needs_fuse):
    a, b = shared(2, "--sync-timeout", "2")
    a.run("touch f")
    writers = [b.worker(), b.worker(fuse=True)]
    for writer in writers:
        writer("fd = os.open('f', os.O_WRONLY)")
    for place, writer in enumerate(writers):
        writer("os.pwrite(fd, b'x', place)", place=place)
    with silenced(a):
        assert [writer.error("os.close(fd)") for writer in writers] == ["EIO", "EIO"]
        assert [writer.error("os.close(fd)") for writer in writers] == ["EBADF", "EBADF"]
    assert support.wait_until(lambda: a.run("cat f").stdout == "xx", 30)


def is_waiting(pid):
    """In a futex, or for FUSE."""
    with open(f"/proc/{pid}/syscall") as call:
        return call.read().split()[0] not in ("running", "0")


def test_signals_end_a_program_that_waits_for_a_silent_node(shared, needs_fuse):
    a, b = shared(2, "--sync-timeout", "600")
    a.run("echo text > f")
    cases = [(fuse, number) for fuse in (False, True) for number in ("SIGINT", "SIGTERM", "SIGKILL")]
    workers = [b.worker(fuse) for fuse, _ in cases]
    for worker in workers:
        # A handled signal comes first, after which the preload holds all others back.
        worker("""
            import signal
            signal.signal(signal.SIGUSR1, lambda *_: None)
            signal.signal(signal.SIGINT, lambda *_: os._exit(42)) and None
            os.stat(".")
        """)
    with silenced(a):
        for worker in workers:
            worker.send("read('f')")
        for worker, (_, name) in zip(workers, cases, strict=True):
            assert support.wait_until(lambda worker=worker: is_waiting(worker.pid))
            os.kill(worker.pid, signal.SIGUSR1)
            time.sleep(0.05)
            os.kill(worker.pid, signal.Signals[name])
        assert [worker.process.wait(60 * support.SLACK) for worker in workers] == [42, -15, -9] * 2


@pytest.mark.parametrize("fuse", [False, True], ids=["preload", "mount"])
def test_calls_that_wait_for_a_silent_node_hold_up_no_others(shared, needs_fuse, fuse):
    a, b = shared(2, "--sync-timeout", "600")
    a.run("for i in {0..19}; do echo $i > f$i; done")
    worker = b.worker(fuse)
    worker("""
        from concurrent.futures import ThreadPoolExecutor
        files = [os.open(f"f{i}", os.O_RDWR) for i in range(20)]
        pool = ThreadPoolExecutor(21)
        os.chdir("..")
    """)
    a.run("for i in {0..19}; do echo more >> f$i; done")
    with silenced(a):
        worker("""
            reads = [pool.submit(os.pread, file, 99, 0) for file in files[1:]]
            reads.insert(0, pool.submit(os.pread, copy := os.dup(files[0]), 99, 0))
            time.sleep(0.3)
            closing = pool.submit(os.close, copy)
            time.sleep(0.1)
        """)
        worker("write('local', b'x')")
        assert worker("read('local'), any(one.done() for one in reads[1:])") == (b"x", False)
    assert worker("[one.result() for one in reads[1:]]") == [b"%d\nmore\n" % i for i in range(1, 20)]


def test_walking_through_a_directory_recalls_nothing_from_those_who_work_in_it(nodes):
    maker, walker = nodes[0].worker(), nodes[1].worker(fuse=True)
    maker("os.mkdir('d'); write('d/f', b'x')")
    rounds = iter(range(1000))

    def messages_of_a_round():
        maker("write(f'd/{number}', b'')", number=next(rounds))
        before = nodes[1].messages()
        walker("os.close(os.open('d/f', os.O_RDONLY))")
        return nodes[1].messages() != before

    assert messages_of_a_round()
    assert support.wait_until(lambda: not messages_of_a_round() and not messages_of_a_round())


PROGRAM = '#include <stdio.h>\nint answer(void) { return 42; }\nint main(void) { puts("ran"); }\n'


def test_what_another_node_wrote_can_be_run_and_loaded(nodes, compile_program):
    a, b = nodes
    built = [compile_program(PROGRAM), compile_program(PROGRAM, "-shared", "-fPIC")]
    a.run('cp "$1" program; cp "$2" library.so; printf "#!/bin/sh\necho script" > s; chmod +x s', *built)
    assert b.run("./program; ./s; env -u LD_PRELOAD ./program").stdout.split() == ["ran", "script", "ran"]
    for fuse in (False, True):
        assert b.worker(fuse)("ctypes.CDLL('./library.so').answer()") == 42
    a.run("cp /bin/echo program")
    assert b.run("./program anew").stdout == "anew\n"


def test_another_nodes_script_runs_without_fuse(shared):
    a, b = shared(2, "--no-fuse")
    a.run('printf "#!/bin/sh\necho script" > s; chmod +x s')
    assert b.run("./s").stdout == "script\n"


def test_paths_follow_another_nodes_rename(nodes):
    a, b = nodes
    a.run("mkdir -p d/e other; echo text > d/e/f")
    worker = b.worker()
    worker("os.chdir('d/e'); fd = os.open('f', os.O_RDONLY)")
    a.run("mv d/e other/moved; mv other/moved/{f,g}")
    assert worker("os.getcwd()") == f"{b.shared}/other/moved"
    assert worker("os.listdir('..'), os.listdir('../../d')") == (["moved"], [])
    assert worker("os.readlink(f'/proc/self/fd/{fd}')") == f"{b.shared}/other/moved/g"
    assert worker("read(f'/proc/self/fd/{fd}'), os.popen('cat g').read()") == (b"text\n", "text\n")
    assert worker("os.path.samefile('../../..', os.environ['HEADPOND_DIR'])")
    numbers = {worker("os.fstat(fd).st_ino"), worker("next(os.scandir()).inode()")}
    assert numbers == {(node.shared / "other/moved/g").stat().st_ino for node in nodes}


def test_fifos_and_descriptors_pass_between_the_routes(nodes):
    a, b = nodes
    a.run("mkfifo pipe; printf 'one\ntwo\n' > in; touch out")
    b.run("""
        echo piped > pipe & { cat pipe; read -r line; env -u LD_PRELOAD cat; echo $line; } < in > out; wait
    """)
    assert a.run("cat out").stdout.split() == ["piped", "two", "one"]


def test_whole_files_can_be_put_and_got(shared, link):  # noqa: F811
    a, b = shared(2, "--no-fuse")
    a.run("mkdir d")
    with disturbed_by(a):
        result = b.run('exec "$1" "$HEADPOND_SHARED/d"', link(WHOLE_FILES))
    assert result.stdout.split() == ["directory", "file", "link", "out"]


def compare(shared, tmpfs_dir, routes, seed, seeds):
    if platform.machine() != "x86_64":
        pytest.skip("uses the system calls of x86-64")
    tmpfs_dir.chmod(0o755)
    a, b = shared(2, size="512M", each=lambda i: ["--mount", tmpfs_dir / f"buffer{i}"])
    options = ["--routes", routes, "--processes", 3, "--seed", seed, "--seeds", seeds]
    program = support.built("test-bin/differential")
    limit = 120 + 30 * seeds
    with disturbed_by(a):
        output = b.run('cd /; "$@" "$HEADPOND_SHARED"', program, *options, tmpfs_dir, timeout=limit)
    assert b.status()["shared"]["leases_recalled"] > 0
    assert output.stdout == f"{seeds} of {seeds} seeds agree\n"


@pytest.mark.parametrize(("routes", "seeds"), [("preload", 4), ("mixed", 2)])
def test_the_tree_behaves_as_tmpfs_while_another_node_lists_it(tmpfs_dir, shared, needs_fuse, routes, seeds):
    compare(shared, tmpfs_dir, routes, 1, seeds)


@pytest.mark.soak
@pytest.mark.parametrize("routes", ["preload", "mount", "mixed"])
def test_the_tree_behaves_as_tmpfs_on_fresh_seeds(tmpfs_dir, shared, needs_fuse, routes):
    compare(shared, tmpfs_dir, routes, time.time_ns() // 1000, 60)
