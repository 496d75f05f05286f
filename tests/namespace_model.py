"""What Linux's calls on names may answer, for linearizability.py.

A call names a directory by the st_ino of a descriptor that its process holds, and one component in it.
Whatever changes a name is one atomic step. Three things are not, as on Linux:
- A call that follows a name to an inode acts on one that the name has had at some moment of the call.
- A listing is right about each name at some moment, and may miss one that changes.
- Through FUSE the kernel looks rename's two names up in turn, and answers by itself if they forbid it.
"""

from typing import NamedTuple

GONE = "gone"  # What any name leads to in a directory that has been removed.
QUESTIONS = {"links", "mode", "readlink", "list"}


class Id(NamedTuple):
    kind: str  # "d", "f" or "l".
    serial: str  # Of the call that made it, which is also where a symbolic link points.


class Tree:
    """Never changes. An inode's number is None until a call has seen it."""

    def __init__(self, entries, modes, numbers, counters):
        self.entries, self.modes, self.numbers, self.counters = entries, modes, numbers, counters
        self.parts = (entries, modes, numbers, counters)
        self.key = tuple(frozenset(part.items()) for part in self.parts)
        self.by_number = {number: inode for inode, number in numbers.items()}

    @classmethod
    def empty(cls, number):
        root = Id("d", "root")
        return cls({(None, "root"): root}, {root: 0o755}, {root: number}, {})

    def __hash__(self):
        return hash(self.key)

    def __eq__(self, other):
        return self.key == other.key

    def __str__(self):
        def show(inode):
            return f"{inode.kind} {self.numbers.get(inode, '?')} {self.modes[inode]:o} made by {inode.serial}"

        lines = [
            f"{self.numbers.get(top, '')}/{name}: {show(to)}" for (top, name), to in self.entries.items()
        ]
        return "\n".join([*sorted(lines), str(self.counters)])

    def but(self, entries=(), modes=(), numbers=(), counters=()):
        """An entry that is set to None goes, and so does an inode that has no name left."""
        entries = {place: to for place, to in (self.entries | dict(entries)).items() if to}
        named = set(entries.values())
        modes = {inode: mode for inode, mode in (self.modes | dict(modes)).items() if inode in named}
        numbers = {inode: one for inode, one in (self.numbers | dict(numbers)).items() if inode in named}
        return Tree(entries, modes, numbers, self.counters | dict(counters))

    def place(self, number, name):
        return self.by_number.get(number), name

    def find(self, number, name):
        directory = self.by_number.get(number)
        if not directory:
            return GONE
        if name in (".", ".."):
            return directory if name == "." else self.parent(directory)
        return self.entries.get((directory, name))

    def parent(self, directory):
        return next(top for (top, _), inode in self.entries.items() if inode == directory)

    def children(self, directory):
        return {name: inode for (top, name), inode in self.entries.items() if directory and top == directory}

    def links(self, inode):
        if inode.kind == "d" and inode in self.modes:
            return 2 + sum(child.kind == "d" for child in self.children(inode).values())
        return list(self.entries.values()).count(inode)

    def lies_within(self, directory, ancestor):
        while directory and directory != ancestor:
            directory = self.parent(directory)
        return bool(directory)

    def numbered(self, inode, number):
        """The tree in which the inode has that number, or None if it cannot."""
        if inode not in self.modes or self.numbers.get(inode) == number:
            return self
        if inode in self.numbers or number in self.by_number:
            return None
        return self.but(numbers={inode: number})


def exists(found):
    return found not in (None, GONE)


def look(tree, call):
    """What the call may notice now, and act on later."""
    if call.verb == "list":
        return frozenset(tree.children(tree.by_number.get(call.arguments[0])).items())
    if call.verb == "rename" and call.fuse:
        return tree.find(*call.arguments[:2]), tree.find(*call.arguments[2:4])
    if call.verb in ("links", "mode", "readlink", "enter", "open", "chmod", "link"):
        return tree.find(*call.arguments[:2])
    return None


def changes_nothing(call):
    return call.verb in QUESTIONS or call.error is not None


def outcomes(tree, call, seen):
    """The trees that the call may leave if it ends now with its answer, having noticed `seen`."""
    for error, after in VERBS[call.verb](tree, call, seen, *call.arguments):
        if after and (call.unknown or error == call.error):
            yield after


# Each of these yields (error, tree). One that compares the call's value leaves out what does not fit.


def make(tree, call, _, directory, name, mode):
    if found := tree.find(directory, name):
        yield "ENOENT" if found == GONE else "EEXIST", tree
        return
    inode = Id({"mkdir": "d", "symlink": "l"}.get(call.verb, "f"), call.serial)
    after = tree.but({tree.place(directory, name): inode}, {inode: mode})
    yield None, after if call.value is None else after.numbered(inode, call.value)


def open_or_create(tree, call, seen, directory, name, mode):
    for inode in filter(exists, seen):
        error = {"d": "EISDIR", "l": "ELOOP"}.get(inode.kind)
        yield error, tree if call.value is None else tree.numbered(inode, call.value)
    yield from (
        outcome for outcome in make(tree, call, seen, directory, name, mode) if outcome[0] != "EEXIST"
    )


def remove(tree, call, _, directory, name):
    inode = tree.find(directory, name)
    if not exists(inode):
        yield "ENOENT", tree
    elif (inode.kind == "d") != (call.verb == "rmdir"):
        yield "EISDIR" if inode.kind == "d" else "ENOTDIR", tree
    elif tree.children(inode):
        yield "ENOTEMPTY", tree
    else:
        yield None, tree.but({tree.place(directory, name): None})


def link(tree, _, seen, _directory, _name, directory, name):
    target = tree.find(directory, name)
    for source in seen:
        if not exists(source) or target == GONE:
            yield "ENOENT", tree
        elif target:
            yield "EEXIST", tree
        elif source.kind == "d":
            yield "EPERM", tree
        elif source not in tree.modes:
            yield "ENOENT", tree
        else:
            yield None, tree.but({tree.place(directory, name): source})


def refusal_by_presence(source, target, how):
    if not exists(source) or target == GONE or (how == "exchange" and not target):
        return "ENOENT"
    return "EEXIST" if how == "noreplace" and target else None


def refusal_by_kind(source, target, how):
    if how == "exchange" or not target or (source.kind == "d") == (target.kind == "d"):
        return None
    return "ENOTDIR" if source.kind == "d" else "EISDIR"


def rename(tree, call, seen, old_directory, old_name, new_directory, new_name, how):
    for source in {pair[0] for pair in seen if call.fuse}:
        for target in {pair[1] for pair in seen}:
            error = refusal_by_presence(source, target, how) or refusal_by_kind(source, target, how)
            if error or source == target:
                yield error, tree

    old, new = tree.place(old_directory, old_name), tree.place(new_directory, new_name)
    source, target = tree.find(old_directory, old_name), tree.find(new_directory, new_name)
    if error := refusal_by_presence(source, target, how):
        yield error, tree
    elif tree.lies_within(new[0], source):
        yield "EINVAL", tree
    elif target and tree.lies_within(old[0], target):
        yield "EINVAL" if how == "exchange" else "ENOTEMPTY", tree
    elif source == target:
        yield None, tree
    elif error := refusal_by_kind(source, target, how):
        yield error, tree
    elif how != "exchange" and tree.children(target):
        yield "ENOTEMPTY", tree
    else:
        yield None, tree.but({old: target if how == "exchange" else None, new: source})


def chmod(tree, _, seen, _directory, name, mode):
    for inode in seen:
        if inode == GONE and name == ".":
            yield None, tree
        elif not exists(inode) or inode.kind == "l":  # Every symbolic link dangles.
            yield "ENOENT", tree
        else:
            yield None, tree.but(modes={inode: mode})


def stat(tree, call, seen, _directory, name):
    """The value is the kind, the number, and the link count or the mode."""
    for inode in seen:
        if inode == GONE and name in (".", ".."):
            yield call.error, tree
        elif not exists(inode):
            yield "ENOENT", tree
        elif call.value:
            kind, number, fact = call.value
            expected = tree.links(inode) if call.verb == "links" else tree.modes.get(inode, fact)
            if (kind, fact) == (inode.kind, expected):
                yield None, tree.numbered(inode, number)


def enter(tree, call, seen, _directory, _name):
    for inode in seen:
        if not exists(inode):
            yield "ENOENT", tree
        elif inode.kind != "d":
            yield "ENOTDIR", tree
        elif call.value and (inode in tree.modes or call.value not in tree.by_number):
            yield None, tree.numbered(inode, call.value)


def readlink(tree, call, seen, _directory, _name):
    for inode in seen:
        if not exists(inode):
            yield "ENOENT", tree
        elif inode.kind != "l":
            yield "EINVAL", tree
        elif call.value == inode.serial:
            yield None, tree


def listing(tree, call, seen, _directory):
    ever = {name for entries in seen for name, _ in entries}
    always = {name for name, _ in frozenset.intersection(*seen)}
    if call.value is not None and always <= set(call.value) <= ever:
        yield None, tree


def count(tree, call, _, name):
    """Adds one to a file's number under a lock. The value is what it read."""
    before = tree.counters.get(name, 0)
    if call.value in (before, None):
        yield None, tree.but(counters={name: before + 1})


VERBS = {"create": make, "mkdir": make, "symlink": make, "open": open_or_create, "link": link}
VERBS |= {"unlink": remove, "rmdir": remove, "rename": rename, "chmod": chmod, "count": count}
VERBS |= {"links": stat, "mode": stat, "enter": enter, "readlink": readlink, "list": listing}
