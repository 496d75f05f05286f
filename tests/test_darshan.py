"""Darshan's runtime beside the preload, and --darshan."""

import functools
import json
import shutil

import pytest

import support
from cluster import Job
from profiles import MIB, PROGRAM, darshan_runtime, lay_out, with_pydarshan

LAUNCHERS = {
    "mpich": ["mpiexec.mpich"],
    "openmpi": ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe"],
}
RUN = ["run", "--size", "128M"]
IN_BUFFER = ["sh", "-c", 'exec "$@" "$HEADPOND_DIR"', "-"]
# Prints, for each log: its program, its ranks, and for each module and file the sums of five counters.
SUMMARIZE = """
import collections, darshan, json, sys
logs = []
for path in sys.argv[1:]:
    report = darshan.DarshanReport(path, read_all=False)
    files = collections.defaultdict(lambda: [0] * 5)
    for module in {"POSIX", "STDIO", "MPI-IO"} & set(report.modules):
        report.mod_read_all_records(module, dtype="dict")
        for record in report.records[module]:
            counters = {k.split("_", 1)[1].replace("INDEP_", ""): v for k, v in record["counters"].items()}
            sums = files[f"{module} {report.name_records[record['id']]}"]
            for index, name in enumerate(["OPENS", "READS", "BYTES_READ", "WRITES", "BYTES_WRITTEN"]):
                sums[index] += int(counters[name])
    logs.append([report.metadata["exe"].split()[0].split("/")[-1], report.metadata["job"]["nprocs"], files])
print(json.dumps(logs))
"""


def summarize(directory):
    return json.loads(
        support.execute("python3", "-c", SUMMARIZE, *directory.iterdir(), env=with_pydarshan()).stdout
    )


def expected_counts(mount, ranks):
    counts = {
        f"POSIX {mount}/in/mesh": [ranks, 16 * ranks, MIB * ranks, 0, 0],
        f"POSIX {mount}/out/pair": [ranks, 0, 0, ranks, 65536 * ranks],
        f"STDIO {mount}/out/report.new": [1, 0, 0, 5, 50],
    }
    for rank in range(ranks):
        counts[f"POSIX {mount}/tmp/rank-{rank}"] = [2, 128, 8 * MIB, 128, 8 * MIB]
        counts[f"POSIX {mount}/out/rank-{rank}"] = [1, 0, 0, 64, 4 * MIB]
    return counts


def with_data(files, mount):
    return {name: sums for name, sums in files.items() if f" {mount}/" in name and any(sums[1:])}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    for name in ("DARSHAN_LOGPATH", "DARSHAN_LOGFILE", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEADPOND_MOUNT", str(tmp_path / "buffer"))
    monkeypatch.setenv("HEADPOND_STAGE_IN", f"{lay_out(tmp_path / 'job')}:.")


@pytest.fixture
def headpond(headpond):
    def run(*arguments, **keywords):
        return support.execute(*apart(), run.path, *arguments, **keywords)

    run.path = headpond.path
    return run


@functools.cache
def apart():
    """Darshan calls statfs on every mount, and would wait for a daemon that another test has stopped."""
    if support.execute("unshare", "--mount", "true", status=None).returncode:
        return []
    script = '/bin/umount --all --lazy --no-canonicalize --types fuse.headpond 2>/dev/null; exec "$@"'
    return [shutil.which("unshare"), "--mount", "--propagation=private", "/bin/sh", "-c", script, "-"]


def mpi_program(tmp_path, same_as_darshan=True):
    """The command that runs the job on two ranks, before and after the place for a wrapper."""
    is_openmpi = "libopen-" in support.execute("ldd", darshan_runtime()).stdout
    mpi = "openmpi" if is_openmpi == same_as_darshan else "mpich"
    if not shutil.which(f"mpicc.{mpi}"):
        pytest.skip(f"mpicc.{mpi} is not installed")
    support.execute(f"mpicc.{mpi}", "-D_GNU_SOURCE", "-DWITH_MPI", PROGRAM, "-o", tmp_path / "profiled")
    return [*LAUNCHERS[mpi], "-n", "2"], [*IN_BUFFER, tmp_path / "profiled"]


def test_darshan_counts_the_buffers_io_exactly_in_either_order(headpond, compile_program, tmp_path):
    launcher, parallel = mpi_program(tmp_path)
    serial = [*IN_BUFFER, compile_program(PROGRAM)]
    (tmp_path / "logs").mkdir()
    variables = {"DARSHAN_LOGPATH": tmp_path / "logs"}

    for order in ("$LD_PRELOAD:$0", "$0:$LD_PRELOAD"):
        preload = ["sh", "-c", f'LD_PRELOAD={order} exec "$@"', darshan_runtime()]
        headpond(*RUN, "--no-fuse", "--", *launcher, *preload, *parallel, env=variables)
        headpond(*RUN, "--no-fuse", "--", *preload, *serial, env=variables | {"DARSHAN_ENABLE_NONMPI": 1})

    logs = summarize(tmp_path / "logs")
    assert sorted(ranks for _, ranks, _ in logs) == [1, 1, 2, 2]
    for _, ranks, files in logs:
        for module in ("MPI-IO", "POSIX") if ranks > 1 else ():
            assert files.pop(f"{module} {tmp_path}/buffer/field")[1:] == [0, 0, 2, 2 * 65536]
        assert with_data(files, tmp_path / "buffer") == expected_counts(tmp_path / "buffer", ranks)


@pytest.mark.usefixtures("needs_fuse")
def test_one_flag_logs_mpi_and_other_programs_and_nothing_of_headponds(headpond, compile_program, tmp_path):
    launcher, program = mpi_program(tmp_path)
    script = '"$0" status && "$1" "$HEADPOND_DIR" && "$0" stage out out result && "${@:2}"; exit'
    job = ["bash", "-c", script, headpond.path, compile_program(PROGRAM), *launcher, *program]

    said = headpond(*RUN, "--darshan", "--", *job).stderr

    assert f"Darshan's logs go to {tmp_path}/darshan-logs\n" in said
    logs = summarize(tmp_path / "darshan-logs")
    assert not [name for name, _, _ in logs if name.startswith(("headpond", "mpiexec", "hydra", "orte"))]
    [(_, serial), (ranks, _)] = sorted((ranks, files) for name, ranks, files in logs if name == "profiled")
    assert ranks == 2
    assert with_data(serial, tmp_path / "buffer") == expected_counts(tmp_path / "buffer", 1)

    advice = json.loads(headpond("advise", "--json", "darshan-logs", env=with_pydarshan()).stdout)
    assert [file["role"] for file in advice["files"] if file["path"].endswith("/mesh")] == ["buffered"]
    assert not [option for option in advice["options"] if f"{tmp_path}/buffer" in option]


def test_program_of_another_mpi_runs_without_a_log_and_says_so(headpond, tmp_path):
    launcher, program = mpi_program(tmp_path, same_as_darshan=False)
    job = support.execute(*apart(), *launcher, headpond.path, *RUN, "--darshan", "--no-fuse", "--", *program)
    assert "Darshan was built for another MPI than profiled" in job.stderr
    assert not list(tmp_path.glob("darshan-logs/*profiled*"))


def test_started_buffer_remembers_darshan_and_its_daemon_does_not_load_it(headpond, tmp_path):
    (tmp_path / "settings").write_text("Darshan = True\r\n")
    logs = tmp_path / "my logs"
    variables = {"HEADPOND_CONFIG": "settings", "DARSHAN_LOGPATH": "my logs", "LD_PRELOAD": darshan_runtime()}
    headpond("start", "b", "--size", "64M", "--no-fuse", env=variables)
    daemon = json.loads(headpond("status", "b", "--json").stdout)["pid"]
    with open(f"/proc/{daemon}/maps") as maps:
        assert "libdarshan" not in maps.read()
    headpond("exec", "b", "--", "cat", tmp_path / "buffer/in/mesh", cwd="/")
    headpond("stop", "b")
    assert [path.name.count("_cat_") for path in logs.iterdir()] == [1]


@pytest.mark.parametrize(("options", "variables"), [(["--darshan"], {}), ([], {"HEADPOND_DARSHAN": "yes"})])
def test_missing_runtime_is_refused_before_the_command_runs(options, variables, headpond, tmp_path):
    job = headpond(*RUN, *options, "--", "/bin/touch", "ran", env=variables | {"PATH": tmp_path}, status=1)
    assert "cannot find Darshan's runtime" in job.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["job"]


def test_sites_own_log_directory_is_kept_and_an_impossible_one_refused(headpond, tmp_path):
    for name in ("bin", "lib"):
        (tmp_path / name).mkdir()
    (tmp_path / "lib/libdarshan.so").touch()
    config = tmp_path / "bin/darshan-config"
    config.write_text("#!/bin/sh\n[ $1 = --log-path ] && echo '$SITE_LOGS,/pfs/darshan'\n")
    config.chmod(0o755)
    start = ["start", "b", "--size", "64M", "--no-fuse", "--darshan"]

    refused = headpond(*start, env={"PATH": config.parent, "SITE_LOGS": config / "logs"}, status=1).stderr
    said = headpond(*start, env={"PATH": config.parent}).stderr
    variables = headpond("env", "b").stdout
    headpond("stop", "b")

    assert "Not a directory" in refused and "Set SITE_LOGS to" in refused
    assert "logs go to /pfs/darshan/YEAR/MONTH/DAY" in said
    assert f"libheadpond.so:{tmp_path}/lib/libdarshan.so:" in variables and "LOG" not in variables


def test_bb_darshan_logs_every_task_of_a_job(cluster):
    path = f"PATH={cluster.path}/bin:{darshan_runtime().parent.parent}/bin:/usr/bin:/bin"
    (cluster.work / "data").write_bytes(bytes(5000))
    options = ["--nodes=2", "--bb-size=64M", "--bb-stage-in=data", "--bb-darshan", "--parsable"]
    script = 'headpond status && srun dd if="$HEADPOND_DIR/data" of=/dev/null bs=1000'

    submitted = cluster.run("env", path, "sbatch", *options, "--wrap", script, user="alice")

    Job(cluster, submitted.stdout.strip()).succeed()
    assert f"Darshan's logs go to {cluster.work}/darshan-logs" in submitted.stderr
    logs = [log for log in summarize(cluster.work / "darshan-logs") if log[0] != "sh"]
    assert [name for name, _, _ in logs] == ["dd", "dd"]
    for _, _, files in logs:
        assert [sums[2] for name, sums in files.items() if name.endswith("/buffer/data")] == [5000]


def test_bb_darshan_is_refused_at_submission_without_the_runtime(cluster):
    if shutil.which("darshan-config", path="/usr/bin"):
        pytest.skip("Darshan's runtime is on every PATH")
    assert (
        "cannot find Darshan's runtime"
        in cluster.sbatch("true", "--bb-size=64M", "--bb-darshan", status=1).stderr
    )
