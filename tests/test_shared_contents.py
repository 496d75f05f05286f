"""The bytes of a file that several nodes write and read."""

import hashlib
import os
import random

import pytest

import support
from chains import silenced
from losses import declare, destroy

KIB, MIB = 1 << 10, 1 << 20
PUNCH = "assert ctypes.CDLL(None).fallocate(fd, 3, ctypes.c_long(at), ctypes.c_long(length)) == 0"
# Each mebibyte is its own number, over and over.
FILL = "for n in numbers: assert os.pwrite(fd, struct.pack('Q', n + salt) * (1 << 17), n << 20) == 1 << 20"
WRONG = "[n for n in numbers if os.pread(fd, 1 << 20, n << 20) != struct.pack('Q', n + salt) * (1 << 17)]"
WEIGHTS = {"write": 24, "stride": 5, "append": 6, "sync": 12, "reopen": 4, "read": 30, "size": 5}
WEIGHTS |= {"truncate": 2, "extend": 1, "punch": 3, "seek": 4, "squeeze": 1}


def opened(*nodes, name="f", flags=os.O_RDWR | os.O_CREAT, fuse=False):
    """A worker on each, with the file open as `fd`. The first is its home."""
    workers = [node.worker(fuse=fuse) for node in nodes]
    for worker in workers:
        worker("fd = os.open(name, flags, 0o644)", name=name, flags=flags)
    return workers


def fill(worker, numbers, salt=1):
    worker(f"{FILL}\nos.fsync(fd)", numbers=numbers, salt=salt)


def wrong(worker, numbers, salt=1):
    return worker(WRONG, numbers=numbers, salt=salt)


def counted(node, what):
    return node.status()["shared"][what]


def needs_fuse(node):
    if not node.status()["fuse"]:
        pytest.skip("FUSE is not available")


class Model:
    """One file as it is published, and each node's writes that are not."""

    def __init__(self, nodes):
        self.published, self.pending, self.appender = bytearray(), [[] for _ in range(nodes)], None

    def view(self, node):
        data = self.published.copy()
        for at, piece in self.pending[node]:
            data.extend(bytes(max(0, at - len(data))))
            data[at : at + len(piece)] = piece
        return data

    def publish(self, node):
        self.published, self.pending[node] = self.view(node), []

    def pass_token(self, to):
        if self.appender not in (None, to):
            self.publish(self.appender)
        self.appender = to

    def resize(self, size):
        self.published = self.published[:size].ljust(size, b"\0")

    def check(self, node, at, length, got):
        """What another node has not published yet may show or not."""
        expected, got = self.view(node)[at : at + length], bytearray(got)
        assert len(got) == len(expected)
        for other in set(range(len(self.pending))) - {node}:
            for first, piece in self.pending[other]:
                unsure = slice(max(0, first - at), max(0, first + len(piece) - at))
                got[unsure] = expected[unsure]
        if got != expected:
            pytest.fail(f"byte {at + next(i for i, byte in enumerate(got) if byte != expected[i])} is wrong")


class Walk:
    """Takes random steps on the nodes and on the model."""

    def __init__(self, nodes, seed, span):
        self.nodes, self.random, self.span = nodes, random.Random(seed), span
        self.workers, self.model = opened(*nodes), Model(len(nodes))

    def turn_to(self, node):
        self.node, self.call = node, self.workers[node]
        return self

    def step(self):
        self.turn_to(self.random.randrange(len(self.nodes)))
        unit = self.random.choice([1, 1, 4 * KIB, self.span // 4])
        at = self.random.randrange(self.span) // unit * unit
        length = self.random.randint(1, self.random.choice([3, 5000, self.span // 2]))
        action = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        length = -(-length // unit) * unit
        print(self.node, action, at, length)
        getattr(self, action)(at, length)

    def write(self, at, length):
        data = self.random.randbytes(length)
        assert self.call("os.pwrite(fd, data, at)", data=data, at=at) == length
        self.model.pending[self.node].append((at, data))

    def stride(self, at, length):
        width = 1 + length % 7
        pieces = [(at + 3 * width * n, self.random.randbytes(width)) for n in range(100)]
        self.call("for at, data in pieces: os.pwrite(fd, data, at)", pieces=pieces)
        self.model.pending[self.node] += pieces

    def append(self, _at, length):
        data = self.random.randbytes(1 + length % 20000)
        self.call("os.pwritev(fd, [data], 0, os.RWF_APPEND)", data=data)
        self.model.pass_token(self.node)
        self.model.pending[self.node].append((len(self.model.view(self.node)), data))

    def sync(self, _at, _length):
        self.call("os.fsync(fd)")
        self.model.publish(self.node)

    def reopen(self, _at, _length):
        self.call("os.close(fd); fd = os.open('f', os.O_RDWR)")
        self.model.publish(self.node)

    def read(self, at, length):
        self.model.check(self.node, at, length, self.call("os.pread(fd, n, at)", n=length, at=at))

    def size(self, _at, _length):
        sizes = self.call("os.lseek(fd, 0, os.SEEK_END), os.fstat(fd).st_size")
        assert sizes == (len(self.model.view(self.node)),) * 2

    def truncate(self, at, _length):
        self.call("os.ftruncate(fd, at)", at=at)
        self.model.publish(self.node)
        self.model.pass_token(None)
        self.model.resize(at)

    def extend(self, at, length):
        self.call("os.posix_fallocate(fd, at, length)", at=at, length=length)
        self.model.publish(self.node)
        self.model.resize(max(at + length, len(self.model.published)))

    def punch(self, at, length):
        self.call(PUNCH, at=at, length=length)
        self.model.publish(self.node)
        self.model.published[at : at + length] = bytes(len(self.model.published[at : at + length]))

    def seek(self, at, _length):
        view = self.model.view(self.node)
        if at >= len(view):
            assert self.call.error("os.lseek(fd, at, os.SEEK_HOLE)", at=at) == "ENXIO"
            return
        hole = self.call("hole = os.lseek(fd, at, os.SEEK_HOLE); hole", at=at)
        is_last = self.call.error("data = os.lseek(fd, hole, os.SEEK_DATA)") == "ENXIO"
        data = len(view) if is_last else self.call("data")
        assert at <= hole <= data <= len(view)
        assert (hole < data or hole == len(view)) and not any(view[hole:data])

    def squeeze(self, _at, _length):
        """Fills the pool, which makes the node drop all that it need not keep."""
        self.call("ballast = os.open(os.environ['HEADPOND_DIR'], os.O_TMPFILE | os.O_WRONLY)")
        assert self.call.error("while True: os.write(ballast, bytes(4 << 20))") == "ENOSPC"
        self.call("os.close(ballast)")

    def finish(self):
        for node, worker in enumerate(self.workers):
            worker("os.close(fd)")
            self.model.publish(node)
        for worker in self.workers:
            digest = worker("hashlib.sha1(read('f')).digest()")
            assert digest == hashlib.sha1(self.model.published).digest()


@pytest.mark.parametrize(
    ("seed", "span", "steps"),
    [(1, 40 * KIB, 1200), (2, 8 * MIB, 300)]
    + [pytest.param(n, 8 * KIB << n % 6 * 2, 1500, marks=pytest.mark.soak) for n in range(3, 15)],
)
def test_nodes_agree_with_a_model_of_one_file_through_deaths_of_daemons(shared, seed, span, steps):
    nodes = shared(3, "--no-fuse", size="64M")
    walk = Walk(nodes, seed, span)
    for node in nodes:
        for _ in range(steps // len(nodes)):
            walk.step()
        node.kill_daemon()
        walk.turn_to(nodes.index(node)).sync(0, 0)  # A daemon that starts may do so by itself.
    walk.finish()


@pytest.mark.parametrize(("width", "count", "fuse"), [(1, 20000, False), (47008, 60, False), (999, 99, True)])
def test_pieces_that_all_nodes_write_at_once_make_one_file(shared, width, count, fuse):
    nodes = shared(3, *([] if fuse else ["--no-fuse"]))
    if fuse:
        needs_fuse(nodes[0])
    data = random.Random(width).randbytes(3 * count * width)
    workers = opened(*nodes, fuse=fuse)
    code = "for at in places: os.pwrite(fd, data[at : at + width], at)\nos.close(fd)"
    for rank, worker in enumerate(workers):
        worker.send(code, places=range(rank * width, len(data), 3 * width), data=data, width=width)
    for worker in workers:
        worker.receive()
    assert [counted(node, "bytes_served") for node in nodes] == [0, 0, 0]
    for worker in workers:
        assert worker("read('f') == data")


def test_writes_send_nothing_until_a_sync_and_cached_reads_send_nothing(shared):
    a, b = shared(2, "--no-fuse")
    writer, reader = opened(a, b)
    before = a.messages(), b.messages()
    writer(FILL, numbers=range(8), salt=1)
    assert (a.messages(), b.messages()) == before
    writer("os.fsync(fd)")
    assert wrong(reader, range(8)) == []
    assert counted(b, "remote_bytes_read") == 8 * MIB

    before = a.messages(), b.messages()
    assert wrong(reader, range(8)) == []
    writer("os.fsync(fd)")
    assert (a.messages(), b.messages()) == before

    fill(writer, [3], salt=50)
    assert wrong(reader, range(8)) == [3]
    assert wrong(reader, [3], salt=50) == []
    assert counted(b, "remote_bytes_read") == 9 * MIB


def test_a_map_that_is_often_rewritten_outlasts_its_homes_daemon(shared):
    a, b = shared(2, "--no-fuse")
    home, writer = opened(a, b)
    home("os.write(fd, b'.' * 6000); os.fsync(fd)")
    for turn in range(12):
        writer("for at in range(0, 6000, 2): os.pwrite(fd, mark, at)\nos.fsync(fd)", mark=b"%x" % turn)
    writer(PUNCH, at=2000, length=2000)
    a.kill_daemon()
    for worker in (home, writer):
        assert worker("read('f')") == b"b." * 1000 + bytes(2000) + b"b." * 1000


def test_a_small_file_takes_one_message_to_read_once_it_is_open(shared):
    a, b = shared(2, "--no-fuse")
    a.run("echo hello > f")
    (reader,) = opened(b, flags=os.O_RDONLY)
    sent, _ = b.messages()
    assert reader("os.read(fd, 100), os.read(fd, 100)") == (b"hello\n", b"")
    assert b.messages()[0] == sent + 1


@pytest.mark.parametrize("fuse", [False, True])
def test_appended_records_are_all_there_in_each_writers_order(shared, fuse):
    nodes = shared(3, *([] if fuse else ["--no-fuse"]))
    if fuse:
        needs_fuse(nodes[0])
    workers = opened(*nodes, nodes[1], flags=os.O_WRONLY | os.O_CREAT | os.O_APPEND, fuse=fuse)
    code = "for n in range(150): os.write(fd, b'%d %d %s\\n' % (rank, n, b'x' * n)); time.sleep(0.001)"
    for rank, worker in enumerate(workers):
        worker.send(f"{code}\nos.close(fd)", rank=rank)
    for node in [] if fuse else nodes:
        node.kill_daemon()
    for worker in workers:
        worker.receive()
    lines = workers[2]("read('f')").splitlines()
    assert len(lines) == 150 * len(workers)
    for rank in range(len(workers)):
        own = [line for line in lines if line.startswith(b"%d " % rank)]
        assert own == [b"%d %d %s" % (rank, n, b"x" * n) for n in range(150)]


def test_what_a_killed_program_wrote_becomes_visible(shared):
    a, b = shared(2, "--no-fuse")
    reader, writer = opened(a, b)
    writer("os.pwrite(fd, b'last words', 5)")
    writer.kill()
    assert support.wait_until(lambda: reader("os.pread(fd, 99, 0)") == bytes(5) + b"last words", 60)


def test_a_write_with_o_sync_is_visible_when_it_returns(shared):
    reader, writer = opened(*shared(2, "--no-fuse"), flags=os.O_RDWR | os.O_CREAT | os.O_SYNC)
    assert reader("os.pread(fd, 9, 0)") == b""
    writer("os.write(fd, b'now')")
    assert reader("os.pread(fd, 9, 0)") == b"now"


def test_a_file_that_is_first_seen_while_it_is_being_written_loses_nothing(shared):
    a, b = shared(2, "--no-fuse")
    writer, reader = a.worker(), b.worker()
    for turn in range(6):
        writer("fd = os.open(name, os.O_RDWR | os.O_CREAT)", name=f"f{turn}")
        writer.send(f"{FILL}; time.sleep(0.001)\nos.close(fd)", numbers=range(8), salt=turn)
        reader("fd = os.open(name, os.O_RDONLY); os.read(fd, 1 << 24); None", name=f"f{turn}")
        writer.receive()
        assert wrong(reader, range(8), salt=turn) == []
        reader("os.close(fd); os.unlink(name)")


def test_times_follow_writes_unless_they_were_set_afterwards(shared):
    home, other = opened(*shared(2, "--no-fuse"))
    other("os.write(fd, b'copy'); os.utime(fd, ns=(5, 7)); os.close(fd)")
    assert home("os.fstat(fd).st_mtime_ns, os.fstat(fd).st_size") == (7, 4)
    written = other("fd = os.open('f', os.O_RDWR); os.write(fd, b'x'); os.fstat(fd).st_mtime_ns")
    other("os.fchmod(fd, 0o600); os.close(fd)")
    assert home("os.fstat(fd).st_mtime_ns") == written > 7


def test_sparse_and_dense_files_are_copied_as_they_are(shared, tmp_path):
    a, b = shared(2, "--no-fuse")
    a.run("truncate -s 1T sparse; echo end >> sparse; head -c 3000000 /dev/urandom > dense")
    assert int(b.run("stat -c %b dense").stdout) * 512 >= 3000000
    assert int(b.run("stat -c %b sparse").stdout) <= 8
    b.run('cp sparse dense "$HEADPOND_DIR"; cmp dense "$HEADPOND_DIR/dense"')
    assert b.run('tail -c 5 "$HEADPOND_DIR/sparse"').stdout == "\0end\n"


def test_truncation_gives_every_holder_its_room_back(shared):
    a, b, c = shared(3, "--no-fuse")
    home, holder = opened(a, b)
    free = holder("free = lambda: os.statvfs('.').f_bfree * os.statvfs('.').f_bsize; free()")
    fill(holder, range(16))
    c.run(": > f")
    assert home("os.fstat(fd).st_size") == 0
    assert support.wait_until(lambda: holder("free()") > free - MIB)


def test_a_killed_programs_nameless_file_ends_while_its_home_publishes(shared):
    a, b = shared(2, "--no-fuse", "--sync-timeout", "600")
    watcher = a.worker()
    free = watcher("free = lambda: os.statvfs('.').f_bfree * os.statvfs('.').f_bsize; free()")
    for _ in range(2):
        (home,) = opened(a)
        b.run("stat f")
        home("os.unlink('f'); os.write(fd, bytes(8 << 20))")
        home.kill()
        assert support.wait_until(lambda: watcher("free()") > free - 4 * MIB, 60)


def test_one_node_reads_a_file_that_is_larger_than_any_pool(shared):
    nodes = shared(3, "--no-fuse", size="64M")
    workers = opened(*nodes)
    for rank, worker in enumerate(workers):
        fill(worker, range(rank, 120, 3))
    assert wrong(workers[1], range(120)) == []
    assert workers[1]("len(read('f'))") == 120 * MIB
    # The cache does not stand in the way of the node's own files.
    nodes[1].run('head -c 12M /dev/zero > "$HEADPOND_DIR/own"')
    assert wrong(workers[0], range(120)) == []
    nodes[0].run('fallocate -l 16M "$HEADPOND_DIR/own"')


def test_a_file_larger_than_all_pools_together_is_spilled_and_read(shared, tmp_path):
    workers = opened(*shared(2, "--no-fuse", "--spill", tmp_path, size="64M"))
    for rank, worker in enumerate(workers):
        fill(worker, range(80 * rank, 80 * rank + 80))
    fill(workers[1], [0, 5], salt=1000)
    assert wrong(workers[0], range(160)) == [0, 5]
    workers[0]("os.ftruncate(fd, (80 << 20) + 8); os.ftruncate(fd, (80 << 20) + 16)")
    assert workers[1]("os.pread(fd, 99, 80 << 20)") == (81).to_bytes(16, "little")


def test_reads_beside_overwrites_and_eviction_are_never_stale_or_zero(shared):
    nodes = shared(3, "--no-fuse", size="64M")
    nodes[2].run('head -c 44M /dev/zero > "$HEADPOND_DIR/ballast"')
    first, second, *readers = opened(*nodes, nodes[2])
    # Each word has its mebibyte's number and a turn. The last says which turn is complete.
    turn = """
        for n in range(24): os.pwrite(fd, struct.pack("II", n + 1, turn) * (1 << 17), n << 20)
        os.fsync(fd); os.pwrite(fd, struct.pack("I", turn), 24 << 20); os.fsync(fd)
    """
    check = """
        complete = 0
        while complete < 8:
            (complete,) = struct.unpack("I", os.pread(fd, 4, 24 << 20))
            for at in range(0, 24 << 20, size):
                words = memoryview(os.pread(fd, size, at)).cast("I")
                assert set(words[::1022]) == {(at >> 20) + 1} and min(words[1::1022]) >= complete, at
    """
    first(turn, turn=1)
    for reader, size in zip(readers, [MIB, 64 * KIB], strict=True):
        reader.send(check, size=size)
    for number in range(2, 9):
        (first, second)[number % 3 % 2](turn, turn=number)
    for reader in readers:
        reader.receive()


def test_reading_back_a_nodes_own_pieces_fetches_nothing(shared):
    nodes = shared(2, "--no-fuse")
    workers = opened(*nodes)
    for rank, worker in enumerate(workers):
        worker("places = range(47 * rank, 400000, 94)", rank=rank)
        worker("for at in places: os.pwrite(fd, b'%47d' % at, at)\nos.fsync(fd)")
    for node, worker in zip(nodes, workers, strict=True):
        assert worker("all(os.pread(fd, 47, at) == b'%47d' % at for at in places)")
        assert counted(node, "remote_bytes_read") == 0


def test_bytes_that_another_node_has_overwritten_give_way(shared):
    first, second = opened(*shared(2, "--no-fuse", size="64M"))
    for turn, (old, new) in enumerate([(first, second), (second, first)]):
        fill(old, range(40))
        fill(new, range(40), salt=100)
        old("write('g', bytes(40 << 20)); os.unlink('g')")
        assert wrong(old, range(40), salt=100) == [], turn


def test_a_home_with_no_room_for_the_map_gives_enospc_and_nothing_is_lost(shared):
    home, other = opened(*shared(2, "--no-fuse", size="64M"))
    home("ballast = os.open(os.environ['HEADPOND_DIR'], os.O_TMPFILE | os.O_WRONLY)")
    assert home.error("while True: os.write(ballast, bytes(1 << 16))") == "ENOSPC"
    assert other.error("for n in range(99999): os.pwrite(fd, b'y', 2 * n)") == "ENOSPC"
    for call in "os.fsync(fd)", "os.ftruncate(fd, 1 << 20)", "os.close(fd)":
        assert other.error(call) == "ENOSPC", call
    home("os.close(ballast)")
    other("os.fsync(os.open('f', os.O_RDWR))")
    assert home("read('f')") == b"\0".join([b"y"] * other("n"))


def test_daemons_that_die_during_writes_syncs_and_reads_lose_nothing(shared):
    nodes = shared(3, "--no-fuse")
    workers = opened(*nodes)
    code = """
        done = 0
        while not os.path.exists(os.environ["HEADPOND_DIR"] + "/stop"):
            done += 1
            record, at = struct.pack("Q", done) * 5001, (done % 20 * 3 + rank) * 40008
            os.pwrite(fd, record, at)
            os.fsync(fd)
            os.pread(fd, 1 << 18, 0)
            assert os.pread(fd, 40008, at) == record
            time.sleep(0.005)
        done
    """
    for rank, worker in enumerate(workers):
        worker.send(code, rank=rank)
    for node in [*nodes, nodes[0]]:
        assert support.wait_until(lambda node=node: counted(node, "publications") > 3, 60)
        node.kill_daemon()
    for node in nodes:
        node.shell('touch "$HEADPOND_DIR/stop"')
    counts = [worker.receive() for worker in workers]
    for worker in workers:
        data = worker("read('f')")
        for rank, count in enumerate(counts):
            for done in range(max(1, count - 19), count + 1):
                at = (done % 20 * 3 + rank) * 40008
                assert data[at : at + 40008] == done.to_bytes(8, "little") * 5001


def test_a_silent_or_lost_holders_bytes_give_eio_and_the_rest_can_be_read(shared, headpond):
    a, b, c = shared(3, "--no-fuse", "--sync-timeout", "5")
    home, holder, reader = opened(a, b, c)
    home("os.pwrite(fd, b'a' * 5000, 0); os.pwrite(fd, b'a' * 5000, 10000); os.fsync(fd)")
    holder("os.pwrite(fd, b'b' * 5000, 5000); os.close(fd)")
    with silenced(b):
        assert reader.error("os.pread(fd, 10, 6000)") == "EIO"
    destroy(headpond, b.name)
    declare(a, "n1")
    for worker in (home, reader):
        assert worker.error("os.pread(fd, 10, 6000)") == "EIO"
        assert worker("os.pread(fd, 15000, 0), os.pread(fd, 15000, 10000)") == (b"a" * 5000,) * 2
    reader("os.pwrite(fd, b'c' * 5000, 5000); os.fsync(fd)")
    assert home("read('f')") == b"a" * 5000 + b"c" * 5000 + b"a" * 5000


@pytest.mark.parametrize("lost", [0, 1], ids=["home", "holder"])
def test_a_stand_in_serves_the_published_bytes_and_the_map(shared, headpond, lost):
    nodes = shared(3, "--no-fuse", "--replicas", "1", size="64M")
    workers = opened(*nodes)
    fill(workers[0], [0, 2])
    fill(workers[1], [1, 3])
    workers[lost].kill()
    destroy(headpond, nodes[lost].name)
    declare(nodes[2], f"n{lost}")
    assert wrong(workers[2], range(4)) == []
    fill(workers[2], [1, 4])
    assert wrong(workers[1 - lost], range(5)) == []
