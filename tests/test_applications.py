"""The libraries of scientific programs work in a buffer. The programs are in applications/."""

import shlex
import shutil
import struct
import sys
from pathlib import Path

import pytest

import support

SOURCES = support.ROOT / "tests/applications"
GOOGLETEST = Path("/usr/src/googletest")

LAUNCHERS = {
    "mpich": "UCX_TLS=self,sm mpiexec.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -n 2",
    "openmpi": "mpiexec.openmpi --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader"
    " --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 -n 2",
}


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def counting(count):
    return struct.pack(f"{count}i", *range(count))


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Compiles a program of applications/, once: build("cc", "ring.c", "-luring")."""
    directory = tmp_path_factory.mktemp("applications")

    def build_once(compiler, source, *flags):
        need(compiler)
        program = directory / f"{source}-{compiler}"
        if not program.exists():
            command = compiler, f"-I{support.ROOT}", "-D_GNU_SOURCE", SOURCES / source, "-o", program, *flags
            support.execute(*command, cwd=directory)
        return program

    return build_once


@pytest.fixture
def job(in_buffer, tmp_path):
    """Runs a script in a buffer's root, and stages that out to `job.results`."""

    def run(script, *arguments, **keywords):
        script = f'cd "$HEADPOND_DIR"; export TMPDIR=$PWD; {script}'
        options = ["--stage-out", f".:{run.results}"]
        return in_buffer("bash", "-ec", script, "bash", *arguments, options=options, **keywords)

    run.results = tmp_path / "results"
    return run


@pytest.mark.parametrize(
    ("mpi", "options"),
    [
        ("mpich", ""),
        ("openmpi", "--mca io ompio"),
        pytest.param("openmpi", "--mca io ^ompio", marks=pytest.mark.soak),
    ],
)
def test_mpi_io_is_right_independently_and_collectively(mpi, options, job, build):
    job(f'unset TMPDIR; {LAUNCHERS[mpi]} {options} "$1"', build(f"mpicc.{mpi}", "mpi_io.c"))
    assert {path.name: path.read_bytes() for path in job.results.iterdir()} == {
        "blocks": counting(60000),
        "independent": counting(60000),
        "collective": counting(60000),
        "ordered": b"zeroone\n" + b"+" * 20,
    }


def test_parallel_hdf5_file_is_read_back_by_a_serial_program(job, build):
    need("h5dump")
    script = f"""
        {LAUNCHERS["mpich"]} "$1"
        for set in plain compressed; do h5dump -d $set -b LE -o $set table.h5; done
    """
    job(script, build("h5pcc.mpich", "parallel_hdf5.c", "-shlib"))
    for name in ("plain", "compressed"):
        assert (job.results / name).read_bytes() == counting(10000)


def test_fortran_units_of_every_kind(job, build):
    lines = job('"$1"', build("gfortran", "units.f90")).stdout.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "1 2 3 appended",
        "-800020000.",
        "452 904 1356 904 10800",
        "scratch F",
    ]


def test_leveldb_is_locked_and_survives_its_writers_death(job, build):
    assert job('"$1"', build("c++", "store.cc", "-std=c++20", "-lleveldb")).stdout == "15000 keys\n"


def test_cxx_streams_and_filesystem(job, build):
    assert job('"$1"', build("c++", "streams.cc", "-std=c++20")).stdout == 'mid "saved/output/field" 4\n'
    assert (job.results / "journal").read_text() == "closed after main\n"


def test_numpy_memory_maps_and_hdf5_files_are_shared_between_processes(job):
    pytest.importorskip("h5py")
    output = job('"$@"', sys.executable, SOURCES / "arrays.py").stdout
    assert output == "20160000.0 20160000.0\n30005.0\nlocked: True\nTrue\n"


@pytest.mark.parametrize("fuse_options", ["fuse"], indirect=True)
@pytest.mark.parametrize("library", ["liburing", "libc"])
def test_io_uring_works_on_files_that_the_preload_opened(library, job, build, tmpfs_dir):
    ring = build("cc", "ring.c", "-luring")
    if support.execute(ring, cwd=tmpfs_dir, status=None).returncode == 77:
        pytest.skip("this kernel allows no io_uring")
    if library == "liburing":
        assert job('"$1"', ring).stdout == "ring!,plain,end\n"
        job('"$1" inherited 3<>passed', ring)
        assert (job.results / "passed").read_text() == "ring!,plain,end"
    else:
        fio = "fio --name=ring --size=2M --bs=16k --verify=crc32c --verify_fatal=1 --verify_state_save=0"
        job(f"{fio} --ioengine=io_uring --rw=randwrite --iodepth=8 && {fio} --rw=read")


@pytest.mark.parametrize(
    "fuse_options", ["no-fuse", pytest.param("fuse", marks=pytest.mark.soak)], indirect=True
)
def test_parallel_make_builds_googletest_and_then_only_what_changed(job):
    need("cmake", "make")
    if not GOOGLETEST.is_dir():
        pytest.skip("GoogleTest's sources are not installed")
    script = f"""
        cp -r {shlex.quote(str(GOOGLETEST))} source
        cmake -G 'Unix Makefiles' -S source -B build -DBUILD_GMOCK=OFF -Dgtest_build_samples=ON >/dev/null
        build() {{ make -C build -j4 sample1_unittest >log; grep -c 'Building CXX' log || true; }}
        build; build
        touch source/googletest/samples/sample1.cc
        build
    """
    assert job(script, timeout=600).stdout.split() == ["4", "0", "1"]
    assert "PASSED" in support.execute(job.results / "build/googletest/sample1_unittest").stdout


@pytest.mark.parametrize(
    ("mpi", "options"), [("mpich", ""), ("openmpi", "--mca io ompio"), ("openmpi", "--mca io ^ompio")]
)
def test_a_strided_write_spares_what_another_node_has_not_synced(mpi, options, shared, build):
    program = build(f"mpicc.{mpi}", "interleave.c")
    nodes = shared(2, size="64M")
    launcher = LAUNCHERS[mpi].split(" -n ")[0]
    for way in ("collective", "independent"):
        ranks = [
            f"-n 1 {node.headpond.path} exec {node.name} -- {program} {node.shared / way} {way}"
            for node in nodes
        ]
        nodes[0].shell(f"unset TMPDIR LD_PRELOAD; {launcher} {options} {' : '.join(ranks)}")
        assert (nodes[1].shared / way).read_bytes() == (b"a" * 64 + b"b" * 64) * 100
