"""usage: tidy.py BUILD FILE...

Runs clang-tidy on files of a build tree. Most of its time goes to the headers, so files with the same flags
are joined and checked as one. Only a file that has a fault there is checked by itself, and that run decides.
"""

import ctypes
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

MAX_JOINED = 32
ROOT = Path(__file__).resolve().parent.parent
CONFIG = ROOT / ".clang-tidy"
# The flags in the build tree are GCC's, and Clang does not know them all.
LENIENCE = ["-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument"]
LENIENCE += ["-Wno-unused-command-line-argument"]
# These change nothing that the linter sees, and would keep files apart.
FOR_CODE_ALONE = re.compile(
    r"-O|-g|-f(lto|fat|PI[CE]|no-plt|no-tree|function-sections)|-Wno-(array|stringop)|-D\w+_EXPORTS"
)
PRECOMPILED = re.compile(r' -include (?:"[^"]*cmake_pch\.hxx"|\S*cmake_pch\.hxx)')
INCLUDE = re.compile(r'^#include "(.*)"', re.MULTILINE)
OPENS_A_NAMESPACE = re.compile(r"^using namespace (?!std::|testing)", re.MULTILINE)
LIBC = ctypes.CDLL(None)
# A guess at what a line defines at namespace scope. A wrong one only costs time.
DEFINITION = re.compile(
    r"^(?:(?:class|struct|enum class|enum|using) (\w+)|(?=[\w\[])[^(={]*?[ *&](\w+) ?[(={\[]).*", re.MULTILINE
)


@dataclass
class Batch:
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)


@cache
def definitions(file: Path) -> dict[str, str]:
    """{name: owner}. Files can be joined if no name has two owners. Headers are taken to agree."""
    text = file.read_text()
    found = {}
    for match in DEFINITION.finditer(text):
        if not match[0].startswith(("namespace", "using namespace", "TEST")):
            own = match[0] if match[0].startswith("using") else str(file)
            found[match[1] or match[2]] = "a header" if file.suffix == ".h" else own
    for name in INCLUDE.findall(text):
        # Each directory at the top has its own namespace.
        if (ROOT / name).exists() and file.is_relative_to(ROOT / name.partition("/")[0]):
            found |= definitions(ROOT / name)
    return found


def changes_lookup(file: Path) -> bool:
    """Whether it opens a namespace or hides a function of libc, either of which upsets the files after it."""
    own = [name for name, owner in definitions(file).items() if owner == str(file) and name != "main"]
    return any(hasattr(LIBC, name) for name in own) or bool(OPENS_A_NAMESPACE.search(file.read_text()))


def read_flags(build: Path) -> dict[Path, list[str]]:
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(PRECOMPILED.sub("", entry["command"]))
        chosen = words[1 : words.index("-o")]
        flags[Path(entry["file"])] = [word for word in chosen if not FOR_CODE_ALONE.match(word)]
    return flags


def plan(files: list[Path], flags: dict[Path, list[str]]) -> list[Batch]:
    batches: list[Batch] = []
    for file in files:
        names = definitions(file) | {"its circle": str(file.parent) if changes_lookup(file) else "all"}
        fitting = (
            batch
            for batch in batches
            if batch.flags == flags[file]
            and len(batch.files) < MAX_JOINED
            and batch.files[0].suffix == file.suffix == ".cc"
            and all(batch.names.get(name, owner) == owner for name, owner in names.items())
        )
        batch = next(fitting, None)
        if batch is None:
            batches.append(batch := Batch(flags[file]))
        batch.files.append(file)
        batch.names |= names
    return sorted(batches, key=lambda batch: -len(batch.files))


def tidy(file: Path, flags: list[str]) -> str:
    """What clang-tidy says if it fails, or nothing."""
    command = ["clang-tidy-16", "--quiet", f"--config-file={CONFIG}", str(file), "--", *flags, *LENIENCE]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return "" if result.returncode == 0 else result.stdout or result.stderr or f"{file}: clang-tidy failed\n"


def join(files: list[Path]) -> list[tuple[Path, str]]:
    """Each line, with its file. An #include that an earlier file has made is left out."""
    lines: list[tuple[Path, str]] = []
    for file in files:
        included = {line for _, line in lines if line.startswith("#include")}
        lines += [(file, line) for line in file.read_text().split("\n") if line not in included]
    return lines


def check(files: list[Path], flags: list[str]) -> str:
    if len(files) <= 1:
        return "".join(tidy(file, flags) for file in files)
    lines = join(files)
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
        joined.write("\n".join(line for _, line in lines))
        joined.flush()
        said = tidy(Path(joined.name), flags)
    if not said:
        return ""
    numbers = re.findall(rf"^{re.escape(joined.name)}:(\d+):\d+: error", said, re.MULTILINE)
    suspects = {lines[int(number) - 1][0] for number in numbers} or set(files)
    rest = [file for file in files if file not in suspects]
    return "".join(tidy(file, flags) for file in sorted(suspects)) + check(rest, flags)


def main() -> int:
    flags = read_flags(Path(sys.argv[1]))
    files = [Path(name).resolve() for name in sys.argv[2:]]
    # One that is built only on other machines takes its nearest neighbour's flags.
    for file in set(files) - set(flags):
        _, nearest = max(
            (len(os.path.commonpath([known, file])), known) for known in flags if known.suffix == ".cc"
        )
        flags[file] = flags[nearest]
    batches = plan(files, flags)
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for said in pool.map(lambda batch: check(batch.files, batch.flags), batches):
            print(said, end="", flush=True)
            failed = failed or bool(said)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
