"""How the preload behaves as a guest, and where it needs the kernel's help."""

import sys
import textwrap

import pytest

import support

COPY_ONE_BYTE = """
#include <stdio.h>
#include <unistd.h>
int main(void) {
  char byte = '?';
  if (read(0, &byte, 1) == 1 && write(1, &byte, 1) == 1) return 0;
  perror("copy");
  return 1;
}
"""

DIARY = """
#include <stdio.h>
#include <stdlib.h>
static FILE* diary;
__attribute__((constructor)) static void first(void) {
  char path[4096];
  snprintf(path, sizeof path, "%s/diary", getenv("HEADPOND_DIR"));
  if (!(diary = fopen(path, "a"))) abort();
  fputs("first,", diary);
}
__attribute__((destructor)) static void last(void) {
  if (fputs("last,", diary) < 0 || fclose(diary) != 0) abort();
}
"""

SEND_DESCRIPTOR = """
import fcntl, mmap, os, socket
file = os.open("file", os.O_RDWR | os.O_CREAT)
os.write(file, b"sender,")
here, there = socket.socketpair()
socket.send_fds(here, [b"."], [file])
(received,) = socket.recv_fds(there, 1, 1)[1]
os.write(received, b"receiver,")
os.write(file, b"sender")
# FUSE could not tell the offset, nor know that both locks are this process's.
assert os.lseek(received, 0, os.SEEK_CUR) == 22
fcntl.lockf(file, fcntl.LOCK_EX)
fcntl.lockf(received, fcntl.LOCK_EX | fcntl.LOCK_NB)
print(mmap.mmap(received, 0)[:].decode(), end="")
"""


@pytest.fixture
def shell(headpond):
    """Runs a script in the root of a new buffer. Its arguments are $1 and so on."""

    def run(script, *arguments, fuse, **keywords):
        options = ["--size", "64M"] + ([] if fuse else ["--no-fuse"])
        script = 'cd "$HEADPOND_DIR" || exit\n' + textwrap.dedent(script)
        return headpond("run", *options, "--", "sh", "-c", script, "sh", *arguments, **keywords)

    return run


def test_library_exports_only_its_calls_and_needs_only_libc():
    library = support.built("lib/libheadpond.so")
    exported = support.execute("nm", "--dynamic", "--defined-only", library).stdout.split()[2::3]
    header = (support.ROOT / "client/headpond.h").read_text()
    assert [name for name in exported if f" {name}(" not in header] == []
    imported = support.execute("nm", "--dynamic", "--undefined-only", library).stdout
    assert not [
        name for name in ("malloc", "calloc", "pthread_create", "GLIBCXX", "GCC_") if name in imported
    ]


def test_program_outside_any_buffer_runs_as_usual(tmp_path):
    gone = {"HEADPOND_DIR": tmp_path / "gone", "HEADPOND_STATE": tmp_path / "state"}
    for names in ({}, gone):
        result = support.execute(
            "cat", stdin="text", env={"LD_PRELOAD": support.built("lib/libheadpond.so")} | names
        )
        assert (result.stdout, result.stderr) == ("text", "")


def test_other_preloads_use_the_buffer_before_and_after_main(shell, fuse_options, compile_program):
    script = """
        LD_PRELOAD="$1 $LD_PRELOAD" /bin/true && LD_PRELOAD="$LD_PRELOAD $1" /bin/true && cat diary
    """
    result = shell(script, compile_program(DIARY, "-shared", "-fPIC"), fuse=not fuse_options)
    assert result.stdout == "first,last,first,last,"


def test_static_program_shares_offsets_through_fuse(shell, needs_fuse, compile_program):
    script = """
        printf abcd >in
        { dd bs=1 count=1 status=none; "$1"; printf -- -; "$1"; cat; } <in >out
        cat out
    """
    assert shell(script, compile_program(COPY_ONE_BYTE, "-static"), fuse=True).stdout == "ab-cd"


def test_without_fuse_a_program_with_no_preload_fails_and_leaves_nothing(shell, compile_program):
    script = """
        printf a >in
        "$1" <in || echo read
        echo b | "$1" >out || echo write
        env -i touch relative || echo relative
        env -i touch "$PWD/absolute" || echo absolute
        ls; cat out
    """
    result = shell(script, compile_program(COPY_ONE_BYTE, "-static"), fuse=False)
    assert result.stdout.split() == ["read", "write", "relative", "absolute", "in", "out"]


NEEDS_KERNEL = {
    "program": ("cp /bin/echo . && ./echo -n ran", "ran"),
    "program-with-errors-in-the-buffer": ("cp /bin/echo . && ./echo -n ran 2>log || ! cat log >&2", "ran"),
    "static-program": ('printf s >in && cd / && "$3" <"$HEADPOND_DIR/in"', "s"),
    "empty-environment": ("printf e >in && env -i cat in", "e"),
    "fifo": ("mkfifo pipe && exec 3<>pipe && echo line >&3 && head -c 4 <&3", "line"),
    "socket": ('"$1" -c \'import socket; socket.socket(socket.AF_UNIX).bind("s")\' && ls', "s\n"),
    "sent-descriptor": ('"$1" -c "$2"', "sender,receiver,sender"),
}


@pytest.mark.parametrize("what", NEEDS_KERNEL)
def test_what_needs_the_kernel_works_with_fuse_or_says_why_not(what, shell, fuse_options, compile_program):
    script, expected = NEEDS_KERNEL[what]
    arguments = sys.executable, SEND_DESCRIPTOR, compile_program(COPY_ONE_BYTE, "-static")
    result = shell(script, *arguments, fuse=not fuse_options, status=None)
    if fuse_options:
        assert result.returncode != 0
        assert "needs FUSE" in result.stderr
    else:
        assert (result.returncode, result.stdout, result.stderr) == (0, expected, "")


def test_calls_fail_once_the_buffer_has_stopped_but_close_works(headpond, fuse_options):
    program = """
        import errno, os, subprocess, sys
        file = os.open(os.environ["HEADPOND_DIR"] + "/file", os.O_WRONLY | os.O_CREAT)
        subprocess.run([sys.argv[1], "stop", "brief"], check=True)
        try:
            os.write(file, b"late")
        except OSError as error:
            print(errno.errorcode[error.errno])
        os.close(file)
    """
    headpond("start", "brief", "--size", "64M", *fuse_options)
    result = headpond("exec", "brief", "--", sys.executable, "-c", textwrap.dedent(program), headpond.path)
    assert result.stdout == "EIO\n"


def test_linking_a_nameless_outside_file_into_the_buffer_crosses_devices(in_buffer, tmpfs_dir):
    script = """
import os, sys
outside = os.open(sys.argv[1], os.O_TMPFILE | os.O_WRONLY)
os.link(f"/proc/self/fd/{outside}", "f", dst_dir_fd=os.open(os.environ["HEADPOND_DIR"], os.O_RDONLY))
"""
    assert "cross-device" in in_buffer(sys.executable, "-c", script, tmpfs_dir, status=1).stderr
