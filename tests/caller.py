"""Makes seeded random calls on a few names, inside a worker, and logs each as it begins and as it ends."""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import random
import stat
import time

LIBC = ctypes.CDLL(None, use_errno=True)
RENAME_FLAGS = {"replace": 0, "noreplace": 1, "exchange": 2}
DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
UNMOUNTED = {"ENOTCONN", "ECONNABORTED"}  # The daemon has died under a descriptor that went through FUSE.
RECORD_BYTES = 24
HELD = 3  # Descriptors of directories that may move or go.

LOOKS = {"links": 3, "mode": 2, "list": 2}
FILES = {"create": 3, "open": 2, "unlink": 4, "link": 3, "symlink": 1, "readlink": 1, "rename": 5, "chmod": 2}
MIXES = {
    "files": LOOKS | FILES,
    "directories": LOOKS | {"mkdir": 4, "rmdir": 3, "enter": 5, "rename": 10, "chmod": 1},
    "names": LOOKS | FILES | {"mkdir": 3, "rmdir": 4, "enter": 4, "rename": 8},
    "contents": {"count": 2, "append": 1},
}


class Caller:
    """It works in the subdirectories of `arena`, which stay where they are, and in what it finds there.

    Through FUSE it enters nothing deeper: the kernel goes by where it last saw a directory that it holds.
    With `turns`, a file, the callers make one call at a time.
    """

    def __init__(self, name, arena, log, seed, fuse=False, turns=None):
        os.umask(0)
        self.name, self.arena, self.fuse, self.random, self.calls = name, arena, fuse, random.Random(seed), 0
        self.log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self.turns = turns and os.open(turns, os.O_RDWR | os.O_CREAT, 0o644)
        self.descriptors, self.anchors, self.held, self.counters = {}, {}, [], {}
        self.root = self.keep(os.open(arena, DIRECTORY))

    def close(self):
        for descriptor in filter(
            None, [self.log, self.turns, *self.descriptors.values(), *self.counters.values()]
        ):
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def keep(self, descriptor):
        try:
            number = os.fstat(descriptor).st_ino
        except OSError:
            os.close(descriptor)
            raise
        if self.descriptors.setdefault(number, descriptor) != descriptor:
            os.close(descriptor)
        return number

    def call(self, verb, *arguments):
        """Returns the value, and the name of the error."""
        self.calls += 1
        self.serial = f"{self.name}.{self.calls}"
        self.note(self.serial, verb, arguments, time.monotonic())
        if self.turns:
            fcntl.flock(self.turns, fcntl.LOCK_EX)
            os.sched_yield()
        try:
            answer = getattr(self, f"do_{verb}")(*arguments), None
        except OSError as error:
            answer = None, errno.errorcode[error.errno]
        if self.turns:
            fcntl.flock(self.turns, fcntl.LOCK_UN)
        self.note(time.monotonic(), *answer)
        if answer[1] in UNMOUNTED:
            raise ConnectionAbortedError
        return answer

    def note(self, *facts):
        os.write(self.log, json.dumps(facts).encode() + b"\n")

    def insist(self, verb, *arguments):
        """Calls until the nodes can be reached. The test's time limit ends it."""
        while (answer := self.call(verb, *arguments))[1] == "EIO":
            time.sleep(0.05)
        return answer[0]

    def run(self, mix, count, anchors, names):
        for anchor in anchors:
            if anchor not in self.anchors:
                self.anchors[anchor] = self.insist("enter", self.root, anchor)
        tops = [self.anchors[anchor] for anchor in anchors]
        if not all(tops):  # The log shows why.
            return
        for verb in self.random.choices(list(MIXES[mix]), list(MIXES[mix].values()), k=count):
            if verb == "enter" and self.fuse:
                continue
            value, _ = self.call(verb, *self.draw(verb, tops + self.held, names))
            if verb == "enter" and value and value not in self.held:
                self.held.append(value)
                if len(self.held) > HELD:
                    os.close(self.descriptors.pop(self.held.pop(self.random.randrange(HELD))))
            if self.random.random() < 0.2:
                time.sleep(self.random.random() / 1000)

    def draw(self, verb, directories, names):
        choose = self.random.choice
        dots = {"links": [".", ".."], "mode": ["."], "chmod": ["."]}.get(verb, [])
        place, other = (choose(directories), choose([*names, *dots])), (choose(directories), choose(names))
        mode = 0o777 if verb == "symlink" else 0o700 | self.random.randrange(0o100)
        if verb in ("create", "open", "mkdir", "symlink", "chmod"):
            return *place, mode
        how = choose(["replace", *RENAME_FLAGS])
        special = {"link": (*place, *other), "rename": (*place, *other, how), "list": place[:1], "append": ()}
        return (special | {"count": (choose(["flock", "lockf"]),)}).get(verb, place)

    def survey(self, directory=None):
        """Asks about all that there is."""
        directory = directory or self.root
        for name in self.insist("list", directory) or []:
            self.insist("mode", directory, name)
            facts = self.insist("links", directory, name)
            if facts and facts[0] == "d" and (below := self.insist("enter", directory, name)):
                self.survey(below)

    def open_file(self, directory, name, flags, mode):
        descriptor = os.open(name, flags | os.O_WRONLY | os.O_CREAT, mode, dir_fd=self.descriptors[directory])
        try:
            return os.fstat(descriptor).st_ino
        finally:
            os.close(descriptor)

    def do_create(self, directory, name, mode):
        return self.open_file(directory, name, os.O_EXCL, mode)

    def do_open(self, directory, name, mode):
        return self.open_file(directory, name, os.O_NOFOLLOW, mode)

    def do_mkdir(self, directory, name, mode):
        os.mkdir(name, mode, dir_fd=self.descriptors[directory])

    def do_symlink(self, directory, name, _):
        os.symlink(self.serial, name, dir_fd=self.descriptors[directory])

    def do_readlink(self, directory, name):
        return os.readlink(name, dir_fd=self.descriptors[directory])

    def do_unlink(self, directory, name):
        os.unlink(name, dir_fd=self.descriptors[directory])

    def do_rmdir(self, directory, name):
        os.rmdir(name, dir_fd=self.descriptors[directory])

    def do_chmod(self, directory, name, mode):
        os.chmod(name, mode, dir_fd=self.descriptors[directory])

    def on_two_names(self, function, old_directory, old_name, new_directory, new_name, flags):
        old, new = self.descriptors[old_directory], self.descriptors[new_directory]
        if function(old, old_name.encode(), new, new_name.encode(), flags) != 0:
            raise OSError(ctypes.get_errno(), "")

    def do_link(self, *names):
        self.on_two_names(LIBC.linkat, *names, 0)

    def do_rename(self, *arguments):
        self.on_two_names(LIBC.renameat2, *arguments[:4], RENAME_FLAGS[arguments[4]])

    def describe(self, directory, name, fact):
        info = os.stat(name, dir_fd=self.descriptors[directory], follow_symlinks=False)
        return stat.filemode(info.st_mode)[0].replace("-", "f"), info.st_ino, fact(info)

    def do_links(self, directory, name):
        return self.describe(directory, name, lambda info: info.st_nlink)

    def do_mode(self, directory, name):
        return self.describe(directory, name, lambda info: stat.S_IMODE(info.st_mode))

    def do_enter(self, directory, name):
        return self.keep(os.open(name, DIRECTORY, dir_fd=self.descriptors[directory]))

    def do_list(self, directory):
        return os.listdir(self.descriptors[directory])

    def do_count(self, how):
        """The file stays open and is never synced, so only the lock can carry the number to other nodes."""
        if how not in self.counters:
            self.counters[how] = os.open(f"{self.arena}.{how}", os.O_RDWR | os.O_CREAT, 0o644)
        descriptor, lock = self.counters[how], getattr(fcntl, how)
        lock(descriptor, fcntl.LOCK_EX)
        try:
            before = int.from_bytes(os.pread(descriptor, 8, 0), "little")
            os.pwrite(descriptor, (before + 1).to_bytes(8, "little"), 0)
            return before
        finally:
            lock(descriptor, fcntl.LOCK_UN)

    def do_append(self):
        with open(f"{self.arena}.appended", "ab", buffering=0) as file:
            file.write(self.serial.ljust(RECORD_BYTES).encode())
