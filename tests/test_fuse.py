"""The mount. This process has no preload, so all that it does to a buffer goes through FUSE."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import shutil
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import support
from buffers import AS_NOBODY, run_as_nobody_with_fuse, running, started

pytestmark = pytest.mark.usefixtures("needs_fuse")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

LIBC = ctypes.CDLL(None, use_errno=True)
GET_DESCRIPTION, SET_DESCRIPTION = 0x800848E0, 0x400848E1

# Takes a lock and says so, then holds it until its input ends.
LOCKER = """
import fcntl, sys
file = open(sys.argv[1], "r+")
getattr(fcntl, sys.argv[2])(file, fcntl.LOCK_EX)
print("locked", flush=True)
sys.stdin.read()
"""

# For each word: "w" writes to standard output, "p" does a pwrite at its start, and "-" waits for a line.
WRITER = r"""
#include <unistd.h>
int main(int argc, char** argv) {
  char c;
  for (int i = 1; i < argc; ++i) {
    if (argv[i][0] == 'w' && write(1, "static\n", 7) != 7) return 1;
    if (argv[i][0] == 'p' && pwrite(1, "A", 1, 0) != 1) return 1;
    if (argv[i][0] == '-' && (write(2, "\n", 1) != 1 || read(0, &c, 1) != 1)) return 1;
  }
}
"""


@pytest.fixture
def buffer(headpond):
    with started(headpond) as one:
        yield one


def checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), "")


def exercise(root):
    """Makes every kind of call under `root`, and returns the results."""
    results = []

    def note(call, *arguments):
        try:
            results.append(call(*arguments))
        except OSError as error:
            results.append(errno.errorcode[error.errno])

    def rename(source, target, flags):
        checked(LIBC.renameat2(-100, bytes(root / source), -100, bytes(root / target), flags))

    def facts(name):
        info = os.lstat(root / name)
        return info.st_mode, info.st_nlink, info.st_size

    a, b, d = root / "a", root / "b", root / "d"
    a.write_text("first")
    b.write_text("second")
    for call, *arguments in [
        (os.mkdir, d),
        (os.mkdir, d),
        (os.link, a, d / "hard"),
        (os.symlink, "../b", d / "soft"),
        (os.readlink, d / "soft"),
        (os.mkfifo, d / "fifo"),
        (facts, "d/fifo"),
        (os.rmdir, d),
        (os.unlink, d),
        (rename, "a", "b", 1),
        (rename, "a", "b", 2),
        (a.read_text,),
        (rename, "a", "c", 1),
        (a.read_text,),
        (os.chmod, b, 0o604),
        (os.truncate, b, 3),
        (facts, "d/hard"),
        (os.access, b, os.X_OK),
        (os.utime, b, (5, 6)),
        (os.path.getmtime, b),
        (os.stat, root / ("n" * 256)),
        (os.setxattr, b, "user.k", b"v"),
        (os.setxattr, b, "user.k", b"w", os.XATTR_CREATE),
        (os.getxattr, b, "user.k"),
        (os.listxattr, b),
        (os.removexattr, b, "user.k"),
        (os.getxattr, b, "user.k"),
    ]:
        note(call, *arguments)

    with open(root / "open", "wb+", buffering=0) as file:
        number, far = file.fileno(), ctypes.c_long(4 << 20)
        for call, *arguments in [
            (os.unlink, root / "open"),
            (os.pwrite, number, b"x" * 8192, 4 << 20),
            (os.write, number, b"start"),
            (os.lseek, number, 1 << 20, os.SEEK_DATA),
            (os.lseek, number, 9 << 20, os.SEEK_HOLE),
            (lambda: checked(LIBC.fallocate(number, 3, far, ctypes.c_long(2))),),
            (os.pread, number, 4, far.value),
            (os.posix_fallocate, number, 0, 5 << 20),
            (os.lseek, number, 0, os.SEEK_END),
            (os.fsync, number),
            (os.ftruncate, number, 2),
            (fcntl.fcntl, number, fcntl.F_SETFL, os.O_APPEND),
            (os.write, number, b"!"),
            (os.pread, number, 9, 0),
            (lambda: mmap.mmap(number, 3, mmap.MAP_PRIVATE)[:],),
        ]:
            note(call, *arguments)

    for number in range(1000):
        (d / f"many-{number}").touch()
    return [*results, sorted((entry.name, entry.is_file()) for entry in os.scandir(d))]


def test_calls_give_the_results_that_they_give_on_tmpfs(buffer, tmpfs_dir):
    assert exercise(buffer.path) == exercise(tmpfs_dir)


def test_both_routes_see_the_same_inodes_and_nothing_stale(buffer):
    file = buffer.path / "f"
    assert not file.exists()
    buffer.shell("echo one > f")
    with open(file, "rb", buffering=0) as opened:
        assert opened.read() == b"one\n"
        buffer.shell("echo two >> f")
        assert opened.read() == b"two\n"
        seen = "".join(f"{info.st_dev} {info.st_ino}\n" for info in (buffer.path.stat(), file.stat()))
        assert buffer.shell("stat -c '%d %i' . f").stdout == seen
        buffer.shell("rm f; mkdir f")
        assert (file.is_dir(), os.pread(opened.fileno(), 3, 0)) == (True, b"one")
    space = os.statvfs(buffer.path)
    assert space.f_blocks * space.f_frsize == int(buffer.shell("echo $(($(stat -f -c '%b * %S' .)))").stdout)


def test_nameless_file_can_be_made_and_then_given_a_name(buffer):
    directory = os.open(buffer.path, os.O_RDONLY)
    with open(os.open(buffer.path, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb", buffering=0) as file:
        file.write(b"text")
        assert (os.fstat(file.fileno()).st_nlink, os.listdir(buffer.path)) == (0, [])
        os.link(f"/proc/self/fd/{file.fileno()}", "named", dst_dir_fd=directory)
    os.close(directory)
    assert buffer.shell("cat named").stdout == "text"


def test_full_pool_gives_enospc_and_works_again_after_a_delete(buffer):
    with pytest.raises(OSError, match="No space left"):
        (buffer.path / "big").write_bytes(bytes(65 << 20))
    (buffer.path / "big").unlink()
    assert (buffer.path / "next").write_bytes(bytes(32 << 20)) == 32 << 20


def test_programs_and_libraries_run_from_the_buffer(buffer, compile_program):
    shutil.copy("/bin/echo", buffer.path)
    shutil.copy(
        compile_program("int answer(void) { return 42; }", "-shared", "-fPIC"), buffer.path / "lib.so"
    )
    assert support.execute(buffer.path / "echo", "hello").stdout == "hello\n"
    script = "import ctypes; print(ctypes.CDLL('./lib.so').answer())"
    assert buffer.shell('"$@"', sys.executable, "-c", script).stdout == "42\n"
    (buffer.path / "echo").chmod(0o644)
    with pytest.raises(PermissionError):
        support.execute(buffer.path / "echo")


def test_static_program_writes_in_turn_with_the_shell(buffer, compile_program):
    buffer.shell('(echo a; "$1" w p; echo b; "$1" w; echo c) > f', compile_program(WRITER, "-static"))
    assert (buffer.path / "f").read_text() == "A\nstatic\nb\nstatic\nc\n"


def test_static_program_follows_an_offset_that_moved_while_it_ran(buffer, compile_program, tmp_path):
    script = """
        mkfifo "$2/go" "$2/paused"; exec 3<> "$2/go" 4<> "$2/paused"
        { "$1" w - w <&3 2>&4 & read <&4; echo shell; echo >&3; wait; echo end; } > f
    """
    buffer.shell(script, compile_program(WRITER, "-static"), tmp_path)
    assert (buffer.path / "f").read_text() == "static\nshell\nstatic\nend\n"


def test_calls_at_an_offset_of_their_own_leave_a_shared_offset_alone(buffer):
    script = """
import os
assert os.preadv(0, [bytearray(2)], 5, os.RWF_HIPRI) == 2
assert os.sendfile(1, 0, 7, 1) == 1
assert os.pwrite(3, b"!", 0) == 1
"""
    steps = 'printf 0123456789 > f; exec < f 3>> f; env -u LD_PRELOAD "$1" -c "$2"; cat; "$1" -c "$3"'
    offset = "import os; print(os.lseek(3, 0, os.SEEK_CUR))"
    assert buffer.shell(steps, sys.executable, script, offset).stdout == "70123456789!0\n"


def test_description_can_be_put_only_behind_its_own_inode(buffer):
    with (
        open(buffer.path / "f", "wb", buffering=0) as first,
        open(buffer.path / "f", "wb", buffering=0) as second,
        open(buffer.path / "g", "wb") as other,
    ):
        description = fcntl.ioctl(first, GET_DESCRIPTION, bytes(8))
        fcntl.ioctl(second, SET_DESCRIPTION, description)
        for file, text in ((first, b"1"), (second, b"2"), (first, b"3")):
            file.write(text)
        with pytest.raises(OSError, match="Invalid argument"):
            fcntl.ioctl(other, SET_DESCRIPTION, description)
        with pytest.raises(OSError, match="Bad file descriptor"):
            fcntl.ioctl(other, SET_DESCRIPTION, struct.pack("Q", 12345))
    assert (buffer.path / "f").read_text() == "123"
    assert not (buffer.path / ".headpond-node-123456").exists()


@pytest.mark.parametrize("kind", ["flock", "lockf"])
def test_lock_excludes_the_other_route_until_its_holder_is_killed(buffer, headpond, kind):
    (buffer.path / "f").touch()
    lock = getattr(fcntl, kind)
    locker = [headpond.path, "exec", "pond", "--", sys.executable, "-c", LOCKER, buffer.path / "f", kind]
    with open(buffer.path / "f", "r+") as file, running(*locker) as holder:
        with pytest.raises(BlockingIOError):
            lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        threading.Timer(0.2, holder.kill).start()
        lock(file, fcntl.LOCK_EX)
        assert holder.wait(60) == -signal.SIGKILL
        attempt = f"import fcntl; fcntl.{kind}(open('f', 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        assert "BlockingIOError" in buffer.shell('"$@"', sys.executable, "-c", attempt, status=1).stderr
    buffer.shell('"$@"', sys.executable, "-c", attempt)


def test_record_locks_report_their_range_and_open_file_locks_go_with_the_file(buffer):
    def request(file, command, start, length):
        reply = fcntl.fcntl(file, command, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, start, length, 0))
        kind, _, *extent, _ = struct.unpack("hhqqi4x", reply)
        return None if kind == fcntl.F_UNLCK else extent

    with open(buffer.path / "f", "w") as watcher:
        with open(buffer.path / "f", "w") as holder:
            request(holder, fcntl.F_OFD_SETLK, 10, 5)
            os.close(os.dup(holder.fileno()))
            assert request(watcher, fcntl.F_GETLK, 0, 0) == [10, 5]
            assert request(watcher, fcntl.F_GETLK, 15, 0) is None
        assert support.wait_until(lambda: request(watcher, fcntl.F_GETLK, 0, 0) is None)


# Closes a locked file through the mount, and at once asks for the lock by either route.
RELOCKER = r"""
#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "client/hook/raw_syscall.h"
using headpond::hook::raw_syscall;
int open_in_kernel() { return raw_syscall(SYS_openat, AT_FDCWD, "f", O_RDWR | O_CREAT, 0600); }
int main() {
  const int asking[] = {open_in_kernel(), open("f", O_RDWR)};
  for (int round = 0; round < 300; ++round) {
    const int locked = open_in_kernel();
    if (flock(locked, LOCK_EX | LOCK_NB) != 0) return 1;
    close(locked);
    if (flock(asking[round % 2], LOCK_EX | LOCK_NB) != 0 || flock(asking[round % 2], LOCK_UN) != 0) return 2;
  }
}
"""


def test_lock_is_free_on_both_routes_as_soon_as_its_file_is_closed(buffer, compile_program):
    buffer.shell('"$1"', compile_program(RELOCKER, language="c++"))


def test_lock_is_refused_between_preloaded_programs_while_the_daemon_is_stopped(buffer):
    script = """import fcntl, os, signal, sys
first, second = (open(os.environ["HEADPOND_DIR"] + "/file", "w") for _ in range(2))
fcntl.flock(first, fcntl.LOCK_EX)
os.kill(int(sys.argv[1]), signal.SIGSTOP)
try:
    fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    print("refused")
"""
    daemon = buffer.status()["pid"]
    try:
        answer = buffer.shell('exec "$1" -c "$2" "$3"', sys.executable, script, daemon, timeout=20)
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert "refused" in str(answer)


def test_waits_for_locks_hold_up_nothing_and_can_be_interrupted(buffer):
    path = buffer.path / "f"
    with open(path, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        waiters = [subprocess.Popen(["flock", path, "true"]) for _ in range(20)]
        assert support.execute("flock", "--timeout", "0.3", path, "true", status=1, timeout=10)
        assert [waiter.poll() for waiter in waiters] == [None] * 20
    assert [waiter.wait(60) for waiter in waiters] == [0] * 20


def test_killed_daemon_is_restarted_and_its_mount_comes_back(buffer, headpond):
    script = 'cd "$HEADPOND_DIR"; exec 3> direct; echo before >&3; echo ready; read line; echo after >&3'
    with running(headpond.path, "exec", "pond", "--", "bash", "-c", script) as writer:
        for _ in range(7):
            old = os.open(buffer.path / "direct", os.O_RDONLY)
            buffer.kill_daemon()
            with pytest.raises(OSError, match="not connected"):
                os.read(old, 1)
            LIBC.close(old)
        writer.communicate("go\n", 60)
    assert (buffer.path / "direct").read_text() == "before\nafter\n"
    assert int(buffer.shell("stat -c %d .").stdout) == buffer.path.stat().st_dev
    assert Path("/proc/self/mountinfo").read_text().count(f" {buffer.path} ") == 1


# Replaces files and holds locks until its input ends, then prints how many files it has finished.
# With a second argument it goes on after errors, as a program must whose mount may be lost.
CHURNER = """
import fcntl, os, select, sys
home, patient = os.path.join(os.environ["HEADPOND_DIR"], sys.argv[1]), len(sys.argv) > 2
os.mkdir(home)
print("ready", flush=True)
count = 0
while not select.select([0], [], [], 0)[0]:
    try:
        with open(f"{home}/draft", "wb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(b"%10d" % count * 2000)
        os.rename(f"{home}/draft", f"{home}/{count % 20}")
        count += 1
    except OSError:
        if not patient:
            raise
print(count)
"""


def test_daemon_that_is_killed_under_load_loses_no_file_lock_or_space(buffer, headpond):
    def newest(name):
        finished = (buffer.path / name).glob("[0-9]*")
        return max((int(path.read_bytes()[:10]) for path in finished), default=-1)

    def churner(name):
        route = [] if name.startswith("direct") else ["env", "-u", "LD_PRELOAD"]
        script = [sys.executable, "-c", CHURNER, name, *route[:1]]
        return stack.enter_context(running(headpond.path, "exec", "pond", "--", *route, *script))

    empty = buffer.status()["used_bytes"]
    with contextlib.ExitStack() as stack:
        churners = {name: churner(name) for name in ("direct-1", "direct-2", "mount-1", "mount-2")}
        for _ in range(6):
            buffer.kill_daemon()
            for name in churners:
                before = newest(name)
                assert support.wait_until(lambda name=name, before=before: newest(name) > before), name
        counts = {name: int(process.communicate("", 60)[0]) for name, process in churners.items()}
    for name, count in counts.items():
        for number in range(max(count - 19, 0), count):
            assert (buffer.path / name / str(number % 20)).read_bytes() == b"%10d" % number * 2000
    buffer.shell("for file in */*; do flock --nonblock $file true || exit; done; rm -r *")
    assert support.wait_until(lambda: buffer.status()["used_bytes"] <= empty)


def test_stop_is_not_held_up_by_open_files(buffer, headpond):
    number = os.open(buffer.path / "f", os.O_CREAT | os.O_WRONLY)
    headpond("stop", "pond", timeout=10)
    with pytest.raises(OSError, match="not connected"):
        os.write(number, b"lost")
    LIBC.close(number)


@needs_root
def test_roots_buffer_is_open_to_others_as_far_as_modes_allow(buffer):
    buffer.shell(
        "umask 022; echo text | tee public private; chmod 600 private; mkdir -m 1777 drop; touch drop/r"
    )

    def as_nobody(script, status=0):
        return support.execute(*AS_NOBODY, "sh", "-c", f'cd "$0" && {script}', buffer.path, status=status)

    assert as_nobody("cat public && touch drop/mine").stdout == "text\n"
    assert (buffer.path / "drop/mine").stat().st_uid == 65534
    buffer.shell("touch set-id; chmod 4777 set-id")
    as_nobody("echo text >> set-id")
    assert (buffer.path / "set-id").stat().st_mode & 0o7777 == 0o777
    for script in ("cat private", "touch new", "rm -f drop/r", "chmod 666 public", "truncate -s 0 public"):
        as_nobody(script, status=1)


def test_ordinary_user_mounts_through_fusermount(unprivileged, compile_program):
    command = unprivileged.copy("bin/headpond")
    home = command.parents[1]
    shutil.copy(compile_program(WRITER, "-static"), home / "static")
    job = """
        set -e; cp static "$HEADPOND_DIR"; cd "$HEADPOND_DIR"; mkdir out
        grep " $PWD " /proc/self/mountinfo
        (umask 277; { echo a; ./static w; echo b; } > out/f)
        ! env -i sh -c 'echo x > out/f' 2> /dev/null
        pid=$("$0" status | sed -n 's/^pid *//p'); cd /; kill -9 "$pid"; "$0" status > /dev/null
        env -i cat "$HEADPOND_DIR/out/f"
    """
    options = ["--size", "64M", "--stage-out", "out:results"]
    done = run_as_nobody_with_fuse(unprivileged, *options, "--", "bash", "-c", job, command)
    mount, text = done.stdout.split("\n", 1)
    assert ("user_id=65534" in mount, "allow_other" in mount, done.stderr) == (True, False, "")
    assert text == (home / "results/f").read_text() == "a\nstatic\nb\n"


def test_file_that_is_replaced_without_pause_can_always_be_opened(buffer, headpond):
    script = """
import os, sys
os.chdir(os.environ["HEADPOND_DIR"])
for turn in range(sys.maxsize):
    os.close(os.open("new", os.O_CREAT | os.O_WRONLY))
    os.rename("new", "current")
    if turn == 0:
        print("ready", flush=True)
"""
    with running(headpond.path, "exec", "pond", "--", sys.executable, "-c", script):
        for _ in range(300):
            os.close(os.open(buffer.path / "current", os.O_RDONLY))
            os.close(os.open(buffer.path / "new", os.O_CREAT | os.O_WRONLY))


def test_looking_at_a_file_does_not_keep_its_space(buffer):
    buffer.shell("head -c 20M /dev/zero > f")
    (buffer.path / "f").stat()
    buffer.shell("rm f")
    assert support.wait_until(lambda: buffer.status()["used_bytes"] < 10 << 20)
