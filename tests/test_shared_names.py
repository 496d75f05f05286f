"""Names and attributes in the shared tree, from several nodes. test_shared_histories.py races them."""

import errno
import os

import pytest

import losses
from sharing import ROOT_NAME
from support import wait_until


@pytest.fixture
def three(shared):
    nodes = shared(3, size="64M")
    return nodes, [node.worker() for node in nodes]


def sent(nodes):
    return [node.messages()[0] for node in nodes]


def test_names_and_attributes_are_the_same_on_every_node(three):
    nodes, (a, b, c) = three
    b("os.makedirs('d/e'); open('d/e/f', 'w').close(); os.symlink('e/f', 'd/s'); os.mkfifo('d/p')")
    c("os.link('d/e/f', 'g'); os.chmod('g', 0o604); os.setxattr('g', 'user.k', b'v' * 5000)")
    a("os.utime('d/s', ns=(1, 2)); os.utime('d', ns=(3, 4))")
    look = """
        {path: (s.st_ino, s.st_mode, s.st_nlink, s.st_mtime_ns, s.st_ctime_ns, s.st_rdev)
         for path in ['.', 'd', 'd/e', 'd/e/f', 'd/s', 'd/p', 'g'] for s in [os.lstat(path)]}
    """
    seen = a(look)
    assert seen == b(look) == c(look) == nodes[1].worker(fuse=True)(look)
    assert seen["g"] == seen["d/e/f"] and seen["g"][1:4] == (0o100604, 2, 2)
    assert seen["d"][2:4] == (3, 4) and len({facts[0] for facts in seen.values()}) == 6
    for worker in (a, b, c):
        assert worker("os.readlink('d/s'), os.getxattr('d/s', 'user.k')") == ("e/f", b"v" * 5000)
        listed = worker("{entry.name: entry.inode() for entry in os.scandir('d')}")
        assert listed == {name: seen[f"d/{name}"][0] for name in "esp"}


def test_what_a_node_has_seen_absent_or_listed_is_recalled(three):
    _, (a, b, c) = three
    a("os.mkdir('d')")
    assert b.error("os.stat('d/x')") == "ENOENT" and c("os.listdir('d')") == []
    before = b("os.stat('d').st_mtime_ns")
    assert wait_until(lambda: a("os.mkdir('t'); now = os.stat('t').st_mtime_ns; os.rmdir('t'); now") > before)
    a("os.mkdir('d/x')")
    assert c("os.listdir('d')") == ["x"] and b.error("os.mkdir('d/x')") == "EEXIST"
    assert b("os.stat('d').st_mtime_ns") > before and b("os.stat('d').st_nlink") == 3
    assert c.error("os.rmdir('d')") == "ENOTEMPTY"
    c("os.rmdir('d/x'); os.rmdir('d')")
    assert [worker.error("os.mkdir('d/y')") for worker in (a, b, c)] == ["ENOENT"] * 3


def test_a_directory_moves_between_subtrees_under_a_process_that_is_in_it(three):
    nodes, (a, b, c) = three
    a("os.makedirs('a/inner/deep')")
    b("os.mkdir('b')")
    a("os.chdir('a/inner/deep')")
    c("os.rename('a/inner', 'b/moved')")
    assert a("os.getcwd()") == str(nodes[0].shared / "b/moved/deep")
    assert a("os.stat('../..').st_ino") == b("os.stat('b').st_ino")
    assert a.error("os.rename('../../../b', 'loop')") == "EINVAL"
    assert b("[os.stat(name).st_nlink for name in 'ab']") == [2, 3]


def test_a_file_that_another_node_removes_lasts_until_it_is_closed(three):
    nodes, (a, b, c) = three
    a("open('f', 'w').close()")
    b("fd = os.open('f', os.O_RDWR)")
    c("os.unlink('f')")
    assert b("os.fchmod(fd, 0o600); os.fstat(fd)[0:4:3]") == (0o100600, 0)
    assert a.error("os.stat('f')") == "ENOENT"
    b("os.close(fd)")
    assert wait_until(lambda: [node.status()["shared"]["copies"] for node in nodes] == [0, 0, 0])


def test_work_in_a_nodes_own_subtree_sends_no_message(three):
    nodes, workers = three
    work = """
        os.makedirs(f'{top}/{round}/sub', exist_ok=True)
        for i in range(200):
            write(f'{top}/{round}/f{i}', b'data')
            os.rename(f'{top}/{round}/f{i}', f'{top}/{round}/sub/f{i}')
        assert len(os.listdir(f'{top}/{round}/sub')) == 200
        __import__('shutil').rmtree(f'{top}/{round}')
    """
    for round in range(3):
        before = sent(nodes)
        for index, worker in enumerate(workers):
            worker(work, top=f"n{index}", round=round)
    assert sent(nodes) == before


def test_a_directory_that_all_create_in_costs_one_message_for_each_file(three):
    nodes, workers = three
    workers[0]("os.mkdir('d')")
    create = "[os.close(os.open(f'd/{tag}.{i}', os.O_CREAT | os.O_EXCL)) for i in range(count)]"
    for index, worker in enumerate(workers):
        worker(create, tag=index, count=1)
    before = sent(nodes)
    for round in range(3):
        for index, worker in enumerate(workers):
            worker(create, tag=f"{index}-{round}", count=200)
    assert [after - first for after, first in zip(sent(nodes), before, strict=True)] == [0, 600, 600]
    assert len(workers[2]("os.listdir('d')")) == 1803


def test_a_directory_is_handed_to_the_one_node_that_works_in_it(three):
    nodes, (a, b, c) = three
    a("os.mkdir('d')")
    b("[open(f'd/{i:0200}', 'w').close() for i in range(8000)] and None")
    assert nodes[1].messages()[0] < 100
    b("os.mkdir('d/sub')")
    assert c("len(os.listdir('d')), os.stat('d').st_nlink") == (8001, 3)  # More than one message holds.
    a("os.rmdir('d/sub')")
    assert b("len(os.listdir('d')), os.stat('d').st_nlink") == (8000, 2)


def test_leases_outlast_the_daemons(three):
    nodes, (a, b, c) = three
    a("os.mkdir('d'); os.mkdir('whole'); open('f', 'w').close()")
    b("os.mkdir('d/b'); os.chmod('f', 0o611); [os.mkdir(f'whole/{i}') for i in range(100)] and None")
    assert c.error("os.stat('d/later')") == "ENOENT"
    for node in nodes:
        node.kill_daemon()
    a("os.mkdir('d/later')")
    assert c("os.stat('d/later').st_nlink, sorted(os.listdir('d'))") == (2, ["b", "later"])
    assert c("os.stat('f').st_mode, len(os.listdir('whole'))") == (0o100611, 100)


def test_a_home_whose_pool_is_full_still_serves_its_directories(shared):
    nodes = shared(2, size="16M")
    a, b = (node.worker() for node in nodes)
    a("os.mkdir('d')")
    fill_pool(a)
    b("[open(f'd/{i}', 'w').close() for i in range(50)] and None")
    assert len(a("os.listdir('d')")) == len(b("os.listdir('d')")) == 50


def fill_pool(worker):
    worker("local = os.environ['HEADPOND_DIR']")
    assert worker.error("while True: open(f'{local}/fill', 'ab', 0).write(bytes(4096))") == "ENOSPC"
    assert worker.error("for i in range(10**6): open(f'{local}/{i}', 'w').close()") == "ENOSPC"


def test_temporary_files_do_not_use_up_the_log_of_a_full_home(shared):
    a, b = (node.worker() for node in shared(2, "--sync-timeout", "10", size="16M"))
    a("os.makedirs('d/own')")
    b("write('d/kept', b'b')")
    fill_pool(a)
    b("for i in range(1500): open(f'd/{i:0250}', 'w').close(); os.unlink(f'd/{i:0250}')")
    assert a("sorted(os.listdir('d'))") == ["kept", "own"]


def test_a_holder_whose_log_is_full_gives_its_leases_back(shared):
    a, b = (node.worker() for node in shared(2, "--sync-timeout", "10", size="16M"))
    a("os.makedirs('d/own')")
    b("write('d/kept', b'b')")
    fill_pool(b)
    b("import errno")
    b("""
        for i in range(2000):
            try:
                os.mkdir(f'd/{i:0250}')
            except OSError as error:
                assert error.errno == errno.ENOSPC
    """)
    assert {"kept", "own"} <= set(a("os.listdir('d')"))


def test_the_tree_is_apart_from_the_nodes_own_files(shared):
    (node,) = shared(1)
    (node.path / "local").touch()
    (node.shared / "common").touch()
    assert os.listdir(node.path) == ["local"]
    for call, paths, code in [
        (os.rename, (node.path / "local", node.shared / "x"), errno.EXDEV),
        (os.link, (node.shared / "common", node.path / "x"), errno.EXDEV),
        (os.rename, (node.shared, node.path / "x"), errno.EBUSY),
        (os.rmdir, (node.path / ROOT_NAME,), errno.EBUSY),
        (os.unlink, (node.path / ".headpond-leases",), errno.EBUSY),
    ]:
        with pytest.raises(OSError, match=os.strerror(code)):
            call(*paths)


def test_the_root_outlasts_its_home_and_then_its_heir(shared):
    nodes = shared(4, "--sync-timeout", "5", size="64M")
    a, b, c, d = (node.worker() for node in nodes)
    a("write('unseen', b'a'); write('seen', b'a')")
    b("os.stat('seen')")
    c("os.mkdir('c'); write('c/f', b'c')")
    for lost, names in [(0, ["c", "new0", "seen"]), (1, ["c", "new0", "new1", "seen"])]:
        losses.destroy(nodes[lost].headpond, nodes[lost].name)
        losses.declare(nodes[3], f"n{lost}")
        d("os.mkdir(name); write(f'{name}/f', b'd')", name=f"new{lost}")
        assert d("read('c/f')") == b"c" and c("read(f'{name}/f')", name=f"new{lost}") == b"d"
        assert c.error("os.mkdir(name)", name=f"new{lost}") == "EEXIST"
        assert c("sorted(os.listdir())") == d("sorted(os.listdir())") == names
        assert d.error("read('seen')") == d.error("read('unseen')") == "EIO"
    nodes[2].kill_daemon()
    d("os.unlink('seen'); os.rename('c', 'moved')")
    assert c("sorted(os.listdir())") == ["moved", "new0", "new1"]


def test_a_name_that_is_replaced_again_and_again_is_never_absent(three):
    _, (a, b, c) = three
    a("write('f', b'0')")
    a.send("for i in range(300): write('new', b'0'); os.rename('new', 'f')")
    b.send("for i in range(300): write('b', b'0'); os.rename('b', 'f')")
    c("for i in range(300): os.stat('f'); assert read('f') == b'0'; os.chmod('f', 0o600)")
    a.receive(), b.receive()


def test_a_path_is_found_while_the_listing_that_brought_it_is_recalled(three):
    _, (a, b, c) = three
    a("os.mkdir('d'); [os.makedirs(f'd/{i}/in') for i in range(40)] and None")
    c.send("""
        while not os.path.exists('done'):
            os.mkdir('d/busy'); os.rmdir('d/busy')
    """)
    b("for i in range(40): os.listdir('d'); os.stat(f'd/{i}/in')")
    b("os.mkdir('done')")
    c.receive()


def test_a_file_made_without_a_name_can_be_given_one(three):
    _, (a, b, _) = three
    b("fd = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.write(fd, b'whole'); here = os.open('.', 0)")
    b("os.link(f'/proc/self/fd/{fd}', 'f', dst_dir_fd=here); os.close(fd)")
    assert a("read('f')") == b"whole"
