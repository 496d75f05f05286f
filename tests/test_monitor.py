"""`headpond top`, the metrics and the summary."""

import contextlib
import fcntl
import json
import os
import pty
import re
import shutil
import signal
import socket
import struct
import subprocess
import termios
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import support
from buffers import listed, running, started
from chains import MIB, settle, silenced

ENTER, LEAVE = b"\x1b[?1049h", b"\x1b[?7h\x1b[?25h\x1b[?1049l"
NASTY = 'a"b\\n} 1\n# é \x1b[2J\udcff'
NASTY_SHOWN = 'a"b\\n} 1\\x0a# é \\x1b[2J\\xff'


@pytest.fixture
def pond(headpond):
    with started(headpond, "--no-fuse") as buffer:
        yield buffer


@pytest.fixture
def parser():
    if not (support.BUILD / "lib/headpond/metrics.so").exists():
        pytest.skip("built without prometheus-cpp")
    return pytest.importorskip("prometheus_client.parser")


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
        return page.read().decode()


def scrape(parser, buffer):
    """{(name, the values of its labels but the buffer's...): value}"""
    found = {}
    for family in parser.text_string_to_metric_families(fetch(buffer.status()["metrics"])):
        for name, labels, value, *_ in family.samples:
            if name.startswith("headpond_"):
                assert labels.pop("buffer") == buffer.name
                found[name.removeprefix("headpond_"), *labels.values()] = value
    return found


def tcp_sockets(pid):
    """The local addresses of a process's sockets, as the kernel writes them."""
    own = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(os.readlink(link))
    lines = [line for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    return {fields[1] for fields in map(str.split, lines) if f"socket:[{fields[9]}]" in own}


def port_of(buffer):
    return int(re.fullmatch(r"http://127\.0\.0\.1:(\d+)/metrics", buffer.status()["metrics"])[1])


def write(buffer, name, mib):
    buffer.shell(f"dd if=/dev/zero of={name} bs=1M count={mib} status=none")


def test_rates_add_up_to_what_was_done(headpond, pond):
    with running(headpond.path, "top", "--json", "--interval", 0.05) as top:
        write(pond, "data", 5)
        pond.shell("dd if=data of=/dev/null bs=1M count=2 status=none")
        final = pond.status()["operations"]
        sums = dict.fromkeys(["bytes_written", "bytes_read", "operations"], 0)
        for line in top.stdout:
            [seen] = json.loads(line)["buffers"]
            for name in sums:
                sums[name] += seen["rates"][name] * seen["rates"]["interval_seconds"]
            if seen["operations"] == final:
                break
    before = json.loads(top.first_line)["buffers"][0]["operations"]
    calls = sum(final[name] - before[name] for name in final if not name.startswith("bytes"))
    assert sums == pytest.approx({"bytes_written": 5 * MIB, "bytes_read": 2 * MIB, "operations": calls})


def test_a_pipe_gets_plain_tables_with_paths_as_text(headpond, pond, tmp_path):
    write(pond, "data", 32)
    pond.stage("out", "data", tmp_path / NASTY, "--async", "--bandwidth", "1k")
    with started(headpond, "--no-fuse", name="other"):
        text = headpond("top", "--interval", 0.01, "--count", 2).stdout
        assert "pond" not in headpond("exec", "other", "--", headpond.path, "top", "--count=1").stdout
    assert len(re.findall(r"^pond +running +3\d\S* MiB +64 MiB +5\d% ", text, re.M)) == 2
    assert len(re.findall(r"^other +running", text, re.M)) == 2
    assert len(re.findall(r"^pond +1 +running .* out data to .*é \\x1b\[2J\\xff", text, re.M)) == 2
    assert "\x1b" not in text


def test_top_outlasts_a_silent_daemon_and_ends_with_the_buffer(headpond, pond):
    with running(headpond.path, "top", "pond", "--interval", 0.05) as top:
        with silenced(pond):
            assert any(re.match(r"pond +silent +- ", line) for line in top.stdout)
        assert any(re.match(r"pond +running ", line) for line in top.stdout)
        headpond("stop", "pond")
        assert "the buffer pond has stopped" in top.communicate(timeout=60)[1]
        assert top.returncode == 0


@pytest.mark.parametrize("option", ["--interval=0", "--interval=nan", "--interval=1e30", "--count=0"])
def test_top_refuses_a_wrong_option(headpond, option):
    assert option.partition("=")[0] in headpond("top", option, status=2).stderr


class Terminal:
    def __init__(self):
        self.outside, self.inside = pty.openpty()
        os.set_blocking(self.outside, False)
        self.modes, self.seen = termios.tcgetattr(self.inside), b""

    def resize(self, rows, columns):
        fcntl.ioctl(self.outside, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def until(self, pattern):
        """What came up to the pattern's end, since the last call."""

        def has_come():
            with contextlib.suppress(BlockingIOError):
                self.seen += os.read(self.outside, 1 << 16)
            return re.search(pattern, self.seen)

        assert support.wait_until(has_come), self.seen
        end = re.search(pattern, self.seen).end()
        found, self.seen = self.seen[:end], self.seen[end:]
        return found

    def expect_restored(self):
        self.until(re.escape(LEAVE))
        assert support.wait_until(lambda: termios.tcgetattr(self.inside) == self.modes)


@contextlib.contextmanager
def on_terminal(*command):
    terminal = Terminal()
    terminal.resize(24, 100)
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal.inside)
    words = ["setsid", "--ctty", "env", "--default-signal", "TERM=xterm", *map(str, command)]
    with subprocess.Popen(words, **streams) as process:
        try:
            yield terminal, process
        finally:
            process.kill()
            os.close(terminal.outside)
            os.close(terminal.inside)


@pytest.mark.parametrize(("key", "status"), [(b"q", 0), (b"\x03", -signal.SIGINT), (None, -signal.SIGTERM)])
def test_the_terminal_is_given_back(headpond, key, status):
    with on_terminal(headpond.path, "top") as (terminal, top):
        assert terminal.until(b"There are no buffers").startswith(ENTER)
        assert termios.tcgetattr(terminal.inside) != terminal.modes
        os.write(terminal.outside, key) if key else top.terminate()
        assert top.wait(60) == status
        terminal.expect_restored()


def test_a_resize_redraws_at_once_within_the_new_size(headpond, pond):
    with on_terminal(headpond.path, "top", "--interval", 3600) as (terminal, _):
        terminal.until(rb"OPS/s[^$]*running.*\[J")
        terminal.resize(2, 16)
        rows = re.findall(rb"\[(\d+);1H\x1b\[K([^\x1b]*)", terminal.until(b"more lines"))
        assert [(row, len(text) <= 16) for row, text in rows] == [(b"1", True), (b"2", True)]


def test_suspending_gives_the_terminal_back_until_fg(headpond):
    script = '"$0" top --interval 3600; read -r; fg'
    with on_terminal("bash", "-mc", script, headpond.path) as (terminal, shell):
        terminal.until(b"no buffers")
        os.write(terminal.outside, b"\x1a")
        terminal.expect_restored()
        os.write(terminal.outside, b"\n")
        assert ENTER in terminal.until(b"no buffers")
        os.write(terminal.outside, b"q")
        assert shell.wait(60) == 0


def test_nothing_listens_or_is_loaded_unless_asked(pond):
    status = pond.status()
    assert status["metrics"] is None
    assert not tcp_sockets(status["pid"])
    assert "prometheus" not in Path(f"/proc/{status['pid']}/maps").read_text()


def test_metrics_are_the_buffers_figures_and_outlast_its_daemon(headpond, parser, tmp_path):
    (tmp_path / "input").write_bytes(b"x" * 1000)
    options = ["--no-fuse", "--metrics", 0, "--job", NASTY, "--stage-in", tmp_path / "input"]
    with started(headpond, *options) as pond:
        port = port_of(pond)
        assert tcp_sockets(pond.status()["pid"]) == {f"0100007F:{port:04X}"}
        write(pond, "data", 20)
        pond.stage("out", "data", tmp_path / "data", "--dry-run")
        pond.stage("out", "data", tmp_path / "data")
        pond.stage("out", "absent", tmp_path / "absent", status=74)
        used = pond.status()["used_bytes"]
        pond.shell("rm data")
        found = scrape(parser, pond)
        version = headpond("--version").stdout.split()[1]
        expected = {
            ("buffer_info", NASTY_SHOWN, "dram", version): 1,
            ("size_bytes",): 64 * MIB,
            ("written_bytes_total",): 20 * MIB + 1000,
            ("operations_total", "remove"): pond.status()["operations"]["removes"],
            ("staged_bytes_total", "in"): 1000,
            ("staged_bytes_total", "out"): 20 * MIB,
            ("staged_files_total", "out"): 1,
            ("failed_transfers_total", "out"): 1,
        }
        assert {key: found.get(key) for key in expected} == expected
        assert found["peak_used_bytes",] >= used > found["used_bytes",]
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(f"http://127.0.0.1:{port}/etc/passwd")

        pond.kill_daemon()
        assert port_of(pond) == port
        again = scrape(parser, pond)
        assert all(again[key] == found[key] for key in [*expected, ("peak_used_bytes",)])


def test_promtool_accepts_the_metrics(headpond, parser, tmp_path):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    with started(
        headpond, "--no-fuse", "--metrics", 0, "--job", NASTY, "--shared", "--spill", tmp_path
    ) as pond:
        support.execute("promtool", "check", "metrics", stdin=fetch(pond.status()["metrics"]))


def test_metrics_count_the_shared_tree_and_the_cold_tier(shared, parser, tmp_path):
    first, second = shared(2, "--no-fuse", "--metrics", 0, "--spill", tmp_path, size="32M")
    first.run("head -c 1M /dev/urandom >f")
    second.run("cat f >/dev/null")
    write(second, "large", 64)
    writer, reader = scrape(parser, first), scrape(parser, second)
    assert reader["shared_fetched_bytes_total",] == writer["shared_served_bytes_total",] == MIB
    assert reader["shared_messages_total", "sent"] > 0 and writer["shared_grants_total",] > 0
    assert reader["spill_moved_bytes_total", "out"] >= 32 * MIB and writer["spilled_bytes",] == 0


def test_a_taken_port_is_refused_or_passed_over(headpond, parser):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        said = headpond("start", "pond", "--size", "16M", "--metrics", port, status=1).stderr
        assert f"127.0.0.1:{port}: Address already in use" in said
        assert listed(headpond) == []
        with started(headpond, "--no-fuse", env={"HEADPOND_METRICS": f"{port}-{port + 100}"}) as pond:
            assert port < port_of(pond) <= port + 100


@pytest.mark.parametrize("place", ["localhost", "65536", "9-8", "1-9999", "80,81", "127.0.0.1:80s", "::1"])
def test_a_wrong_place_for_metrics_is_refused(headpond, place):
    assert "--metrics: " in headpond("run", "--metrics", place, "--", "true", status=2).stderr


def test_a_replica_that_falls_behind_shows(headpond, group, parser):
    first, second = group(2, "--no-fuse", "--replicas", 1, "--replication", "optimistic", "--metrics", 0)
    settle(first)
    assert scrape(parser, first)["replicas_current",] == 1
    with silenced(second):
        write(first, "data", 4)
        assert support.wait_until(lambda: scrape(parser, first)["replica_lag_bytes",] >= 4 * MIB)
        text = headpond("top", first.name, "--interval", 0.01, "--count", 1).stdout
        assert re.search(rf"LAG .*\n{first.name} +\w+ +\d\S* MiB ", text), text
    settle(first)
    assert scrape(parser, first)["replica_lag_bytes",] == 0


def test_the_summary_ends_the_output(headpond, tmp_path):
    (tmp_path / "input").write_bytes(b"x" * 2048)
    # Nobody asks for the status, and the file goes only once the daemon has noted its size by itself.
    script = """cd "$HEADPOND_DIR"; dd if=/dev/zero of=large bs=1M count=30 status=none
        until [ $(od -An -j8 -N8 -tu8 "${HEADPOND_STATE%/*}/usage") -gt 31457280 ]; do sleep 0.02; done
        rm large; cp input output; echo last >&2; exit 3"""
    options = ["--size", "64M", "--no-fuse", "--stage-in", "input", "--stage-out", "output:output"]
    said = headpond("run", *options, "--summary", "--", "sh", "-c", script, cwd=tmp_path, status=3).stderr
    lines = [
        r"last\nheadpond: summary of run-\w+ on \S+, after .*",
        r"read +\S+ KiB in \d+ calls",
        r"written +30\.0 MiB in \d+ calls",
        r"operations +\d+ opens, \d+ creates, 1 remove, .*",
        r"peak use +3\d\S* MiB of 64 MiB \([45]\d%\)",
        r"staged in +2 KiB in 1 file, \S+ s",
        r"staged out +2 KiB in 1 file, \S+ s\n",
    ]
    assert re.fullmatch("\n +".join(lines), said), said
    assert headpond("run", *options[:3], "--", "true").stderr == ""


def test_a_kept_buffers_summary_comes_before_the_advice(headpond):
    with started(headpond, "--no-fuse", "--summary", "--stage-out", "data:/dev/null/data") as pond:
        write(pond, "data", 1)
        said = headpond("stop", "pond", status=74).stderr
        assert re.search(r"(?s)summary of pond .*1 transfer failed\n.*is kept", said), said
