"""In the shared tree, the messages of an operation and the memory of a daemon do not grow with the job."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import support

FILES = 40
PIECE = 100_001
OWN_WORK = """
    for index in range(files):
        os.mkdir(f"{me}/d{index}")
        write(f"{me}/d{index}/new", bytes(5000))
        os.rename(f"{me}/d{index}/new", f"{me}/f{index}")
        os.link(f"{me}/f{index}", f"{me}/d{index}/link")
        assert len(read(f"{me}/f{index}")) == os.stat(f"{me}/d{index}/link").st_size
        os.unlink(f"{me}/f{index}")
    assert len(os.listdir(me)) == files
"""
CREATE = "for index in range(files): write(f'common/{me}.{index}', b'x')"
WRITE = "write('file', bytes([rank + 1]) * piece, rank * piece)"
READ = """
    with open("file", "rb", buffering=0) as file:
        other = (rank + 1) % count
        assert os.pread(file.fileno(), piece, other * piece) == bytes([other + 1]) * piece
"""


def on_each(visit, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(visit, items))


def anonymous_bytes(status):
    """The pool is not in this."""
    fields = dict(line.split(":") for line in Path(f"/proc/{status['pid']}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) << 10


class Job:
    def __init__(self, shared, count):
        # Nothing may be tried twice just because the machine is busy, or it would count twice.
        self.nodes = shared(count, "--no-fuse", "--sync-timeout", "600", size="32M")
        self.workers = on_each(lambda node: node.worker(), self.nodes)
        for rank, worker in enumerate(self.workers):
            worker("pass", me=f"n{rank}", rank=rank, count=count, files=FILES, piece=PIECE)

    def sent(self):
        return sum(on_each(lambda node: node.messages()[0], self.nodes))

    def sent_when_quiet(self):
        counts = [self.sent()]
        assert support.wait_until(lambda: counts.append(self.sent()) or counts[-1] == counts[-2], 60)
        return counts[-1]

    def cost(self, code):
        """All nodes run it at once. Returns how many messages that took for each."""
        before = self.sent_when_quiet()
        for worker in self.workers:
            worker.send(code)
        for worker in self.workers:
            worker.receive()
        return (self.sent_when_quiet() - before) / len(self.nodes)

    def measure(self):
        self.workers[1]("os.mkdir('common')")
        self.cost("os.mkdir(me)")
        self.cost("os.stat(me), os.stat('common')")
        figures = {"own": self.cost(OWN_WORK), "create": self.cost(CREATE) / FILES}
        figures |= {"write": self.cost(WRITE), "read": self.cost(READ)}
        sizes = sorted(on_each(lambda node: anonymous_bytes(node.status()), self.nodes))
        assert self.workers[0]("len(os.listdir('common'))") == FILES * len(self.nodes)
        return figures | {"usual memory": sizes[len(sizes) // 2], "most memory": sizes[-1]}


@pytest.mark.parametrize(("few", "many"), [(4, 16), pytest.param(8, 64, marks=pytest.mark.soak)])
def test_messages_for_an_operation_and_memory_for_a_daemon_stay_level(shared, few, many):
    small = Job(shared, few).measure()
    shared.stop()
    for path in shared.group.directory.iterdir():
        path.unlink()
    large = Job(shared, many).measure()
    print(f"{few} nodes: {small}\n{many} nodes: {large}")

    assert small["own"] == large["own"] == 0
    assert 0 < large["create"] < 1.5
    for work in "write", "read":
        assert 0 < large[work] < 2 * small[work] + 2, work
    assert large["usual memory"] < 1.5 * small["usual memory"]
    # A home has a connection to each node that calls it.
    assert large["most memory"] < 1.5 * small["most memory"] + many * (256 << 10)
