"""flock, record locks and open-file locks hold across the nodes of a shared tree."""

import fcntl
import os
import signal

import pytest

import support
from chains import silenced
from losses import declare, destroy

KINDS = ["flock", "record", "open-file"]

LOCKING = """
R, W, U = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK

def lock(type, start=0, length=0, wait=False):
    if kind == "flock":
        how = {R: fcntl.LOCK_SH, W: fcntl.LOCK_EX, U: fcntl.LOCK_UN}[type]
        return fcntl.flock(fd, how | (0 if wait else fcntl.LOCK_NB))
    command = ("F_OFD_SETLK" if kind == "open-file" else "F_SETLK") + "W" * wait
    fcntl.fcntl(fd, getattr(fcntl, command), struct.pack("hhqqi4x", type, 0, start, length, 0))

def in_way(type, start=0, length=0):
    found = fcntl.fcntl(fd, fcntl.F_GETLK, struct.pack("hhqqi4x", type, 0, start, length, 0))
    type, _, start, length, pid = struct.unpack("hhqqi4x", found)
    return None if type == U else (type, start, length, pid)

fd = os.open(name, os.O_RDONLY if os.path.isdir(name) else os.O_RDWR | os.O_CREAT)
"""


def locker(node, kind="record", name="f", fuse=False):
    worker = node.worker(fuse)
    worker(LOCKING, kind=kind, name=name)
    return worker


def is_asleep(worker):
    with open(f"/proc/{worker.pid}/syscall") as call:
        return call.read().split()[0] == "202"  # futex


@pytest.fixture
def nodes(shared, needs_fuse):
    return shared(3)


def test_a_counter_loses_no_increment_under_any_kind_of_lock(nodes):
    for kind in KINDS:
        workers = [locker(node, kind, kind) for node in nodes] + [locker(nodes[1], kind, kind, fuse=True)]
        for worker in workers:
            worker.send("""
                for _ in range(60):
                    lock(W, wait=True)
                    count = int(os.pread(fd, 20, 0) or 0)
                    time.sleep(0.0005)
                    os.pwrite(fd, b"%d" % (count + 1), 0)
                    lock(U)
            """)
        for worker in workers:
            worker.receive()
        assert workers[0]("lock(R, wait=True); os.pread(fd, 20, 0)") == b"240", kind


def test_sqlite_with_a_rollback_journal_loses_no_transaction(shared):
    workers = [node.worker() for node in shared(2, "--no-fuse")]
    for worker in workers:
        worker("""
            import sqlite3
            db = sqlite3.connect("db", timeout=60, isolation_level=None)
            db.execute("create table if not exists t (n integer primary key, filler)").close()
        """)
    for worker in workers:
        worker.send("""
            for _ in range(40):
                db.execute("begin immediate")
                (count,) = db.execute("select count(*) from t").fetchall()[0]
                db.execute("insert into t values (?, randomblob(1500))", [count])
                db.execute("commit")
                time.sleep(0.001)
        """)
    for worker in workers:
        worker.receive()
    for worker in workers:
        assert worker("db.execute('select count(*), max(n) from t').fetchall()") == [(80, 79)]
        assert worker("db.execute('pragma integrity_check').fetchall()") == [("ok",)]


def test_locks_conflict_as_on_one_node(nodes):
    for kind in KINDS:
        for fuse in (False, True):
            name = f"{kind}-{fuse}"
            home = locker(nodes[0], kind, name, fuse)
            home("lock(W)")  # Before any other node knows the file.
            one, other = (locker(node, kind, name, fuse) for node in nodes[1:])
            assert one.error("lock(R)") == "EAGAIN"
            home("lock(R)")
            one("lock(R)")
            other("lock(R)")
            assert home.error("lock(W)") == "EAGAIN"
            home("lock(U)")
            one("lock(U)")
            other("lock(W)")
            assert home.error("lock(R)") == one.error("lock(R)") == "EAGAIN"
            other("os.close(fd)")
            one("lock(W)")
            for worker in (home, one, other):
                worker.close()


def test_ranges_are_exact_and_are_reported_and_flock_is_apart(nodes):
    a, b, c = locker(nodes[0]), locker(nodes[1], "open-file"), locker(nodes[2], fuse=True)
    a("lock(W, 0, 10)")
    b("lock(R, 10, 10); lock(W, 30)")
    c("lock(R, 15, 15)")
    assert c.error("lock(R, 9, 1)") == c.error("lock(W, 19, 1)") == a.error("lock(R, 2**62, 1)") == "EAGAIN"
    assert b("in_way(R, 0, 30)") == c("in_way(W)") == (fcntl.F_WRLCK, 0, 10, 0)
    assert a("in_way(W)") == (fcntl.F_RDLCK, 10, 10, -1)
    assert a("in_way(R)") == (fcntl.F_WRLCK, 30, 0, -1)
    assert a("in_way(R, 0, 30)") is None
    locker(nodes[2], "flock")("lock(W)")
    b("lock(U, 40, 1)")
    a("lock(W, 40, 1)")
    assert a.error("lock(W, 40, 2)") == "EAGAIN"

    # More than a home keeps apart.
    b("lock(U); [lock(W, 100 + 2 * i, 1) for i in range(300)]")
    assert [a.error("lock(W, at, 1)", at=at) for at in (100, 101, 698, 699)] == ["EAGAIN", None] * 2


def test_directories_and_the_trees_root_can_be_locked(shared):
    a, b = shared(2, "--no-fuse")
    b.run("mkdir d")
    for name in ("d", "."):
        first, second = locker(b, "flock", name), locker(a, "flock", name)
        for _ in range(2):
            first("lock(W)")
            assert second.error("lock(R)") == "EAGAIN"
            first("lock(U)")
            first, second = second, first


def test_locking_the_same_ranges_again_sends_no_message(shared):
    nodes = shared(3, "--no-fuse")
    workers = [locker(node) for node in nodes]

    def messages_for(rounds):
        before = [node.messages() for node in nodes]
        for rank, worker in enumerate(workers):
            worker(
                """
                for _ in range(rounds):
                    for place in range(8):
                        lock(W, 10 * place + rank, 1, wait=True)
                        lock(U)
                    lock(R, 1000, 1)
                    lock(U)
                """,
                rounds=rounds,
                rank=rank,
            )
        return [node.messages() for node in nodes] != before

    assert messages_for(1)
    messages_for(1)  # The first node had been given the whole file.
    assert not messages_for(50)


def test_a_wait_ends_with_the_holders_death_or_a_signal(nodes):
    for fuse in (False, True):
        holder, waiter = locker(nodes[1]), locker(nodes[2], fuse=fuse)
        holder("lock(W)")
        waiter("""
            import signal
            def give_up(*_):
                raise TimeoutError(errno.ETIMEDOUT, "")
            signal.signal(signal.SIGALRM, give_up) and None
        """)
        assert waiter.error("signal.setitimer(0, 0.2); lock(W, wait=True)") == "ETIMEDOUT"
        waiter.send("lock(W, wait=True)")
        assert not waiter.has_answered(0.2)
        holder.kill()
        waiter.receive()
        waiter.kill()
        latecomer = locker(nodes[0])
        latecomer("lock(W)")
        latecomer.close()


def test_a_node_that_locks_again_at_once_does_not_starve_another(shared):
    a, b = shared(2, "--no-fuse")
    greedy, patient = locker(a), locker(b)
    greedy("lock(W)")
    patient.send("lock(W, wait=True); os.pwrite(fd, b'x', 0); lock(U)")
    assert support.wait_until(lambda: is_asleep(patient))
    greedy("""
        while not os.pread(fd, 1, 0):
            time.sleep(0.05)
            lock(U)
            lock(W, wait=True)
    """)
    patient.receive()


def test_locks_outlast_the_daemons_of_home_and_holder(shared):
    nodes = shared(3, "--no-fuse")
    home, holder, other = (locker(node) for node in nodes)
    home("lock(W, 0, 1)")
    holder("lock(W, 1, 1); lock(W, 2, 1); lock(U, 2, 1)")
    for node in nodes[:2]:
        node.kill_daemon()
        assert other.error("lock(R, 0, 1)") == other.error("lock(R, 1, 1)") == "EAGAIN"
        assert home.error("lock(R, 1, 1)") == holder.error("lock(R, 0, 1)") == "EAGAIN"
    other("lock(W, 2, 1)")
    assert holder.error("lock(W, 2, 1)") == "EAGAIN"


def test_a_silent_node_keeps_its_locks_and_a_lost_one_does_not(shared, headpond):
    a, b, c = shared(3, "--no-fuse", "--sync-timeout", "2")
    home, holder, other = locker(a), locker(b), locker(c)
    holder("lock(W)")
    with silenced(b):
        assert other.error("lock(W)") == "EIO"
    assert support.wait_until(lambda: other.error("lock(W)") == "EAGAIN", 30)
    os.kill(holder.pid, signal.SIGSTOP)
    destroy(headpond, b.name)
    declare(a, "n1")
    other("lock(W, wait=True)")
    assert home.error("lock(R)") == "EAGAIN"


def test_a_stand_in_for_the_home_knows_that_others_have_locks(shared, headpond):
    a, b, c = shared(3, "--no-fuse", "--replicas", "1")
    home, holder, other = locker(a), locker(b), locker(c)
    home("lock(W, 0, 1)")
    holder("lock(W, 1, 1)")
    home.kill()
    destroy(headpond, a.name)
    (stand_in,) = declare(c, "n0")
    successor = locker(shared.attach(stand_in["buffer"]))
    assert successor.error("lock(W, 1, 1)") == other.error("lock(W, 1, 1)") == "EAGAIN"
    other("lock(W, 0, 1)")
