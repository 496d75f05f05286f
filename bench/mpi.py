"""Starts the ranks of IOR or mdtest in a place."""

import re
import shutil

from measure import expect, output_of, require_programs
from targets import Place

# Debian has both kinds at once, and ranks under the wrong launcher each run as a job of their own.
LAUNCHERS = {"libmpich.": "mpiexec.mpich", "libmpi.": "mpiexec.openmpi"}
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
# Ranks on different nodes need not have one /dev/shm. IOR and mdtest shift by the ranks that a node has.
APART = {
    "MPIR_CVAR_NOLOCAL": "1",
    "UCX_TLS": "self,sysv",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "IOR_FAKE_TASK_PER_NODES": "1",
}
# UnifyFS has no statvfs, which plays no part, and empty files are meant to be only opened and closed.
HARMLESS = re.compile("statv?fs|Read bytes is 0")


def launcher_of(program: str) -> str:
    require_programs(program)
    libraries = output_of("ldd", shutil.which(program))
    own = (name for library, name in LAUNCHERS.items() if library in libraries and shutil.which(name))
    launcher = next(own, "mpiexec")
    require_programs(launcher)
    return launcher


def rank_command(here: Place, program: str, *options: object) -> list[object]:
    """Only the ranks get the place's variables: a launcher forks, which not every preload survives."""
    variables = (f"{name}={value}" for name, value in here.variables.items())
    return [*here.entry, "env", *variables, program, *options]


def launch(program: str, words: list[object], variables: dict[str, str]) -> str:
    output = output_of(launcher_of(program), *words, env=OPEN_MPI | variables, with_errors=True)
    # IOR and mdtest only warn of most calls that fail.
    warnings = [line for line in output.splitlines() if "WARNING" in line and not HARMLESS.search(line)]
    expect(f"{program}'s warnings", warnings[:3], [])
    return output


def run_ranks(here: Place, ranks: int, program: str, *options: object) -> str:
    return launch(program, ["-n", ranks, *rank_command(here, program, *options)], {})


def run_on_nodes(places: list[Place], program: str, *options: object, name: str) -> str:
    """A rank in each place. Its last argument is the path that `name` has there."""
    words: list[object] = []
    for here in places:
        words += [":", "-n", 1, *rank_command(here, program, *options, f"{here.directory}/{name}")]
    return launch(program, words[1:], APART)
