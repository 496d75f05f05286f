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
# UnifyFS has no statvfs, which plays no part, and empty files are meant to be only opened and closed.
HARMLESS = re.compile("statv?fs|Read bytes is 0")


def launcher_of(program: str) -> str:
    require_programs(program)
    libraries = output_of("ldd", shutil.which(program))
    own = (name for library, name in LAUNCHERS.items() if library in libraries and shutil.which(name))
    launcher = next(own, "mpiexec")
    require_programs(launcher)
    return launcher


def run_ranks(here: Place, ranks: int, program: str, *options: object) -> str:
    """Only the ranks get the place's variables: a launcher forks, which not every preload survives."""
    variables = (f"{name}={value}" for name, value in here.variables.items())
    command = [launcher_of(program), "-n", ranks, "env", *variables, program, *options]
    output = output_of(*command, env=OPEN_MPI, with_errors=True)
    # IOR and mdtest only warn of most calls that fail.
    warnings = [line for line in output.splitlines() if "WARNING" in line and not HARMLESS.search(line)]
    expect(f"{program}'s warnings", warnings[:3], [])
    return output
