"""A writer that records every state of its directory, and the checks of a replica against that record.

history.py write NAME SEED LOG    changes $HEADPOND_DIR/NAME, one call at a time, until LOG.stop exists
history.py digest NAME...         prints the state of each directory
"""

import hashlib
import itertools
import json
import math
import os
import random
import sys
import time
from pathlib import Path

FILES = 6
LENGTHS = [1, 100, 3000, 20_000, 400_000]


def digest(files):
    whole = hashlib.sha1()
    for name, contents in sorted(files.items()):
        whole.update(name.encode() + hashlib.sha1(contents).digest())
    return whole.hexdigest()


def plan(files, draw):
    """Changes the model, and returns the one call that does the same to the directory."""
    name, other = (f"f{draw.randrange(FILES)}" for _ in range(2))
    if name not in files:
        files[name] = bytearray()
        return lambda: os.mknod(name)
    contents, choice = files[name], draw.random()
    if choice < 0.05:
        del files[name]
        return lambda: os.unlink(name)
    if choice < 0.15:
        files[other] = files.pop(name)
        return lambda: os.rename(name, other)
    offset = draw.randrange(min(len(contents), 500_000) + 5000)
    contents.extend(bytes(max(offset - len(contents), 0)))
    if choice < 0.25:
        del contents[offset:]
        return lambda: os.truncate(name, offset)
    data = draw.randbytes(draw.choice(LENGTHS))
    contents[offset : offset + len(data)] = data

    def overwrite():
        with open(name, "r+b", buffering=0) as file:
            assert os.pwrite(file.fileno(), data, offset) == len(data)

    return overwrite


def write(name, seed, log_path):
    os.chdir(Path(os.environ["HEADPOND_DIR"], name))
    directory, draw, files = os.open(".", os.O_RDONLY), random.Random(seed), {}
    with open(log_path, "w", buffering=1) as log:

        def record(*fields):
            log.write(json.dumps([*fields, time.monotonic()]) + "\n")

        record("begins", 0, digest(files))
        for step in itertools.count(1):
            call = plan(files, draw)
            record("begins", step, digest(files))
            call()
            record("ended", step)
            if draw.random() < 0.1:
                began = time.monotonic()
                try:
                    os.fsync(directory)
                    record("synced", step, began)
                except OSError:
                    record("refused", step, began)
            if os.path.exists(f"{log_path}.stop"):
                return
            time.sleep(0.005)


class History:
    """What a writer has recorded so far."""

    def __init__(self, path):
        self.states, self.ended, self.syncs, self.refusals = [], {}, [], []
        for line in path.read_text().split("\n")[:-1] if path.exists() else []:
            kind, step, *rest = json.loads(line)
            if kind == "begins":
                self.states.append(rest)
            elif kind == "ended":
                self.ended[step] = rest[0]
            else:
                (self.syncs if kind == "synced" else self.refusals).append((step, *rest))

    def synced_by(self, moment):
        """The last step whose sync had returned."""
        return max((step for step, _, end in self.syncs if end <= moment), default=0)

    def lifetimes(self, state):
        """(step, from, until) for each time that the directory may have been in that state."""
        return [
            (step, began, self.ended.get(step + 1, math.inf))
            for step, (recorded, began) in enumerate(self.states)
            if recorded == state
        ]


def fault_in(states, histories, moment):
    """What is wrong with a replica, seen after `moment`, whose directories are in these states; or None."""
    choices = []
    for state, history in zip(states, histories, strict=True):
        lives = history.lifetimes(state)
        if not lives:
            return "it has a state that never existed"
        synced = history.synced_by(moment)
        if lives[-1][0] < synced:
            return f"it is at step {lives[-1][0]}, and has lost the sync of step {synced}"
        choices.append([life for life in lives if life[0] >= synced])
    for lives in itertools.product(*choices):
        if max(began for _, began, _ in lives) <= min(until for _, _, until in lives):
            return None
    return "its directories are from different moments"


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(*sys.argv[2:])
    else:
        for directory in (Path(os.environ["HEADPOND_DIR"], name) for name in sys.argv[2:]):
            print(digest({path.name: path.read_bytes() for path in directory.iterdir()}))
