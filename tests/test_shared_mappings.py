"""Mappings of a file that several nodes write and read."""

from test_shared_contents import opened


def test_mappings_show_remote_bytes_and_publish_only_the_pages_that_changed(shared):
    nodes = shared(3, "--no-fuse")
    workers = opened(*nodes)
    workers[0]("os.write(fd, b'.' * 20000); os.fsync(fd)")
    for worker in workers:
        assert worker("view = mmap.mmap(fd, 0); view[:]") == b"." * 20000
    workers[1]("view[4096:4099] = b'one'; view.flush()")
    workers[2]("view[19997:] = b'two'")
    nodes[2].kill_daemon()
    workers[2]("view.close()")
    workers[0]("view[0:4] = b'zero'; os.fsync(fd)")
    expected = b"zero" + b"." * 4092 + b"one" + b"." * 15898 + b"two"
    for worker in workers:
        assert worker("os.pread(fd, 99999, 0)") == expected


def test_a_mapping_that_only_read_publishes_nothing_after_another_node_has_truncated(shared):
    writer, mapper = opened(*shared(2, "--no-fuse"))
    writer("os.write(fd, b'old.' * 5000); os.fsync(fd)")
    assert mapper("view = mmap.mmap(fd, 0); view[:]") == b"old." * 5000
    writer("os.ftruncate(fd, 100)")
    assert mapper("os.fstat(fd).st_size") == 100
    writer("os.pwrite(fd, b'new.' * 5000, 0); os.fsync(fd)")
    assert mapper("os.fstat(fd).st_size") == 20000
    mapper("view.close(); os.fsync(fd)")
    for worker in writer, mapper:
        assert worker("os.pread(fd, 99999, 0)") == b"new." * 5000


def test_a_store_below_the_size_outlasts_another_nodes_truncation(shared):
    mapper, other = opened(*shared(2, "--no-fuse"))
    other("os.write(fd, b'.' * 8192); os.fsync(fd)")
    mapper("os.pwrite(fd, b'tail', 8192); os.fsync(fd); view = mmap.mmap(fd, 0); view[4096:4099] = b'one'")
    other("os.ftruncate(fd, 4100)")
    mapper("view.close()")
    assert other("os.pread(fd, 99999, 4096)") == b"one."


def test_stores_to_a_mapping_that_is_older_than_the_sharing_are_published(shared):
    a, b = shared(2, "--no-fuse")
    (home,) = opened(a)
    home("os.ftruncate(fd, 3 * 4096); view = mmap.mmap(fd, 0); view[0] = 1")
    (other,) = opened(b)
    assert other("os.pwrite(fd, b'\\2', 4096); os.fsync(fd); os.pread(fd, 3 * 4096, 0)[::4096]") == b"\1\2\0"
    home("view[8192] = 3; view.flush()")
    assert other("os.pread(fd, 3 * 4096, 0)[::4096]") == b"\1\2\3"
