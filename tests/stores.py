"""A store of persistent buffers, as tests drive it."""

import contextlib
import json
import sys

import support
from buffers import Buffer, running

FAILED, USAGE, NOT_SAVED = 1, 2, 74
PRECIOUS = "precious-results"
# As a stray store might: gives a file a name with a slash in it. It must be the only such name.
DAMAGE = """
import mmap, sys
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as pool:
    at = pool.find(b"new-" + b"victim")
    pool[at + 3] = ord("/") if at > 0 else None
"""


class Store:
    def __init__(self, headpond, path):
        self.headpond, self.path = headpond, path
        self.pool, self.record = path / "data/pool", path / "data/record"

    def __call__(self, *arguments, **keywords):
        return self.headpond("buffer", *arguments, **keywords)

    def show(self, name="data"):
        return json.loads(self("show", name, "--json").stdout)

    def names(self):
        return [entry["name"] for entry in json.loads(self("list", "--json").stdout)]

    def command(self, use, script, *options):
        script = f'set -e; cd "$HEADPOND_DIR"; {script}'
        return ["run", "--persistent", use, *options, "--", "bash", "-c", script, self.headpond.path]

    def job(self, use, script, *options, **keywords):
        """Runs a script in $HEADPOND_DIR. Its $0 is headpond."""
        return self.headpond(*self.command(use, script, *options), **keywords)

    def holding(self, use, script="true", *options):
        """A job that runs the script, and then waits for a line."""
        return running(self.headpond.path, *self.command(use, f"{script}; echo ready; read", *options))

    @contextlib.contextmanager
    def writer(self, *options):
        self.headpond("start", "pond", "--persistent", "data", *options)
        try:
            yield Buffer(self.headpond, "pond")
        finally:
            self.headpond("stop", "pond", "--discard", status=None)

    def damage(self):
        support.execute(sys.executable, "-c", DAMAGE, self.pool)

    def change(self, **fields):
        self.record.write_text(json.dumps(json.loads(self.record.read_text()) | fields))

    def fill(self):
        self.job("data", f"mkdir set; seq 200000 > set/{PRECIOUS}; echo small > note")

    def assert_filled(self, **keywords):
        script = f"seq 200000 | cmp - set/{PRECIOUS}; cat note; ls"
        result = self.job("data:ro", script, **keywords)
        assert result.stdout == "small\nnote\nset\n"
        return result


def finish(job):
    _, errors = job.communicate("\n", timeout=60)
    return job.returncode, errors
