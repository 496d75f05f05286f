"""`headpond advise`: on real logs, and its reasoning on accesses that are made up."""

import html.parser
import json
import random
import sys

import pytest

import support
from profiles import LOGGED_IN, LOGS, MIB, ODD, PROGRAM, WORSE, lay_out, with_pydarshan

sys.path.append(str(support.ROOT / "services/advise"))
import advice_page
import advice_text
from advice import advise
from darshan_log import ALL_RANKS, Access, Log

JOB = LOGS / "job.darshan"


@pytest.fixture
def run_advise(headpond, tmp_path):
    return lambda *words, **keywords: headpond(
        "advise", *words, env=with_pydarshan(), cwd=tmp_path, **keywords
    )


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_each_file_gets_its_role_and_the_options_are_accepted(
    run_advise, headpond, compile_program, tmp_path
):
    report = json.loads(run_advise(JOB, "--json", "--nodes", "2").stdout)

    files = {file["path"].removeprefix(LOGGED_IN + "/"): file for file in report["files"]}
    assert {
        name: (file["role"], file["size_bytes"]) for name, file in files.items() if file["size_bytes"]
    } == {
        "in/mesh": ("input", MIB),
        f"in/{ODD}": ("input", MIB),
        **{f"tmp/rank-{rank}": ("scratch", 8 * MIB) for rank in range(4)},
        **{f"out/rank-{rank}": ("output", 4 * MIB) for rank in range(4)},
        "out/report.new": ("output", 50),  # Darshan sees no rename of a file from fopen.
        "out/pair": ("output", 65536),  # Its two ranks are on one node.
        f"{ODD}/result": ("output", 65536),
        "field": ("shared", 4 * 65536),
        WORSE.replace("\udcff", "\ufffd"): ("other", 65536),
    }
    assert [name for name, file in files.items() if file["several_nodes"]] == ["in/mesh", "field"]
    assert (report["size_bytes"], report["partial"]) == (64 * MIB, False)
    assert 0 < report["seconds_at_stake"] < report["io_seconds"] < report["run_seconds"]

    pfs = lay_out(tmp_path / "pfs", odd=True)
    options = [word.replace("--bb-", "--", 1).replace(LOGGED_IN, str(pfs)) for word in report["options"]]
    job = [
        "sh",
        "-c",
        'cd "$HEADPOND_DIR" && mkdir out tmp "./$odd" && exec "$0" .',
        compile_program(PROGRAM),
    ]
    headpond("run", "--no-fuse", "--expand", "j=7", *options, "--", *job, env={"odd": ODD})
    assert (pfs / "out/rank-0").stat().st_size == 4 * MIB
    assert (pfs / ODD / "result").exists()
    assert not list((pfs / "tmp").iterdir())


def test_printed_lines_run_as_the_top_of_a_batch_script(run_advise, cluster, compile_program):
    pfs = lay_out(cluster.work / "pfs", odd=True)
    (cluster.work / "odd").write_text(ODD)
    (cluster.work / "profiled").write_bytes(compile_program(PROGRAM).read_bytes())
    (cluster.work / "profiled").chmod(0o755)
    lines = run_advise(JOB).stdout.replace(LOGGED_IN, str(pfs))

    run = 'echo all >"$HEADPOND_SHARED/out/field"; odd=$(cat odd) ./profiled "$HEADPOND_DIR"\n'
    cluster.submit(lines + run, "--nodes=2").succeed()

    assert (pfs / "out/field").read_text() == "all\n"
    assert (pfs / "out/report").read_text() == "converged\n" * 5
    assert (pfs / ODD / "result").exists()
    assert not (cluster.work / "x").exists()


def test_hostile_names_stay_text_in_the_lines_and_the_page(run_advise, tmp_path):
    lines = run_advise(JOB, "--html", "advice.html").stdout.removesuffix("\n").split("\n")

    assert all(
        line.isprintable() and line.startswith(("#SBATCH --bb-", "# ", "srun ", "mkdir "))
        for line in lines
        if line != "#"
    )
    page = Page((tmp_path / "advice.html").read_text())
    assert ODD in page.text and "line\\x0a#SBATCH" in page.text and "How this was estimated" in page.text
    assert {"svg", "rect"} <= page.tags
    assert not page.tags & {"img", "script", "link"} and not page.attributes & {"src", "href"}


def test_partial_log_is_called_so_before_any_advice(run_advise):
    lines = run_advise(LOGS / "partial.darshan").stdout.splitlines()
    assert lines[1].startswith("# WARNING: The log is partial: Darshan ran out of records for POSIX")


def test_every_truncated_or_foreign_file_is_named_in_the_error(run_advise, tmp_path):
    whole = JOB.read_bytes()
    bad = {f"cut-{size}": whole[:size] for size in (0, 9, 16, 700, *range(1300, 3000, 150))}
    bad |= {"text": b"# darshan log version: 3.41\n", "future": b"9.99" + whole[4:], "short": whole[:-1]}
    for name, contents in bad.items():
        (tmp_path / f"{name}.darshan").write_bytes(contents)

    result = run_advise(".", JOB, "absent.darshan", status=1)

    assert result.stdout == "" and "Traceback" not in result.stderr
    assert [name for name in [*bad, "absent"] if f"{name}.darshan" not in result.stderr] == []
    assert len(result.stderr.splitlines()) == len(bad) + 1


@pytest.mark.parametrize("count", [30, pytest.param(1500, marks=pytest.mark.soak)])
def test_damaged_logs_never_crash_it(count, run_advise, tmp_path):
    chance = random.Random(count)
    for index in range(count):
        damaged = bytearray(JOB.read_bytes())
        damaged[chance.randrange(16, chance.choice([120, len(damaged)]))] ^= 1 << chance.randrange(8)
        (tmp_path / f"{index}.darshan").write_bytes(damaged)
    errors = run_advise(".", status=1, timeout=600).stderr.splitlines()
    assert errors and all("is cut short, damaged" in line for line in errors)


def test_page_does_not_replace_a_log(run_advise, tmp_path):
    (tmp_path / "log").write_bytes(JOB.read_bytes())
    assert "would overwrite the log" in run_advise("log", "--html", "./log", status=1).stderr
    assert (tmp_path / "log").read_bytes() == JOB.read_bytes()


def test_missing_python_and_missing_pydarshan_say_what_to_do(headpond, tmp_path):
    assert "cannot run python3" in headpond("advise", JOB, env={"PATH": tmp_path}, status=1).stderr
    support.execute(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    assert "pip install darshan" in headpond("advise", JOB, env={"PATH": tmp_path / "bin"}, status=1).stderr


def log_of(*accesses, ranks=1, start=0):
    return Log("made-up", "app", ranks, start, 100, [], [], {}, list(accesses))


def reads(path, size=MIB, rank=0, at=1, seconds=0):
    return Access(path, rank, bytes_read=size, extent=size, reading=(at, at + 1), seconds=seconds)


def writes(path, size=MIB, rank=0, at=5, seconds=0):
    return Access(path, rank, bytes_written=size, extent=size, writing=(at, at + 1), seconds=seconds)


def roles(advice):
    return {file.path: file.role.value for file in advice.files}


def test_what_one_program_passes_to_the_next_is_scratch_unless_it_is_still_there(tmp_path):
    kept = tmp_path / "kept"
    kept.touch()
    first = log_of(
        writes("/pfs/between"), writes(str(kept)), writes("/pfs/a.h5"), reads("/pfs/a.h5", 512, at=9)
    )
    second = log_of(reads("/pfs/between", at=200), reads(str(kept), at=200), start=200)
    assert roles(advise([first, second], None)) == {
        "/pfs/between": "scratch",
        str(kept): "output",
        "/pfs/a.h5": "output",
    }


def test_file_that_is_longer_than_what_was_written_is_not_staged_out(tmp_path):
    (tmp_path / "journal").write_bytes(bytes(5000))
    assert advise([log_of(writes(f"{tmp_path}/journal", 100))], None).stage_out == []


def test_what_is_in_a_buffer_already_is_counted_and_not_staged_out_with_the_rest():
    advice = advise([log_of(writes("/mnt/headpond/job-7/buffer/a", 1 << 30), writes("/pfs/result"))], None)
    assert advice_text.options(advice) == ["--bb-size=1312M", "--bb-stage-out=result:/pfs/result"]


def test_renamed_file_is_staged_out_by_its_last_name():
    log = log_of(writes("/pfs/tmp/new", seconds=3), Access("/pfs/out/final", 0))
    log.renamed["/pfs/tmp/new"] = "/pfs/out/final"
    advice = advise([log], None)
    assert (roles(advice), advice.stage_out, advice.seconds_at_stake) == (
        {"/pfs/out/final": "output"},
        ["/pfs/out"],
        3,
    )


def test_file_changed_in_place_is_staged_both_ways_only_on_one_node():
    patched = Access("/pfs/patched", 0, bytes_written=10, extent=MIB, writing=(1, 2))
    logs = [log_of(reads("/pfs/db"), writes("/pfs/db"), patched, ranks=4)]
    alone = advise(logs, 1)
    assert (alone.stage_in, roles(alone)) == (["/pfs/db"], {"/pfs/db": "updated", "/pfs/patched": "other"})
    assert advice_text.options(alone)[-1] == "--bb-stage-out=.:/pfs"
    assert advice_text.options(advise(logs, 2)) == []


def test_size_holds_every_input_and_the_fullest_nodes_output():
    outputs = [writes(f"/pfs/out/{rank}", (rank + 1) << 30, rank) for rank in range(4)]
    logs = [log_of(reads("/pfs/in", 2 << 30, ALL_RANKS), *outputs, ranks=4)]
    assert [advise(logs, nodes).size_bytes >> 30 for nodes in (None, 1, 2, 4, 8)] == [16, 16, 12, 8, 8]


def test_time_at_stake_is_the_slowest_ranks_and_leaves_out_files_that_stay():
    own = [writes(f"/pfs/{rank}", rank=rank, seconds=rank + 1) for rank in range(3)]
    shared = [reads("/pfs/in", rank=ALL_RANKS, seconds=10), writes("/pfs/a\n", rank=ALL_RANKS, seconds=20)]
    advice = advise([log_of(*own, *shared, ranks=3)], 3)
    assert (advice.seconds_at_stake, advice.io_seconds, advice.run_seconds) == (13, 33, 100)


def test_files_that_several_nodes_write_go_to_the_shared_tree():
    result = writes("/pfs/out/field", 8 << 30, ALL_RANKS)
    passed_on = [writes("/pfs/tmp/halo", rank=0), reads("/pfs/tmp/halo", rank=3, at=9)]
    updated = [reads("/pfs/db", rank=ALL_RANKS), writes("/pfs/db", rank=ALL_RANKS)]
    advice = advise([log_of(result, *passed_on, *updated, writes("/pfs/out/log"), ranks=4)], 4)
    assert advice_text.options(advice) == [
        "--bb-size=2592M",
        "--bb-shared",
        "--bb-stage-in=/pfs/db:$HEADPOND_SHARED/db",
        "--bb-stage-out=out:/pfs/out",
        "--bb-stage-out=$HEADPOND_SHARED/db:/pfs/db",
        "--bb-stage-out=$HEADPOND_SHARED/out:/pfs/out",
    ]
    assert 'mkdir -p "$HEADPOND_SHARED"/out "$HEADPOND_SHARED"/tmp' in advice_text.script_lines(advice)


def test_more_than_the_largest_buffer_is_told_of_spilling():
    assert "--bb-spill" in advise([log_of(writes("/pfs/huge", 9 << 40))], 1).warnings[0]


def test_many_inputs_are_staged_by_their_directory_and_a_few_are_not():
    images = [reads(f"/pfs/set/{kind}/{index}") for kind in range(40) for index in range(3)]
    advice = advise(
        [log_of(*images, reads("/pfs/a"), reads("/home/b"), reads("/home/lib/site-packages/c"))], None
    )
    assert advice.stage_in == ["/home/b", "/pfs/a", "/pfs/set"]
    assert "whole directory" in advice.warnings[0]


def test_log_without_files_gets_no_buffer():
    advice = advise([log_of()], None)
    assert "would not help" in advice_text.as_text(advice)
    assert "would not help" in advice_page.as_page(advice)
