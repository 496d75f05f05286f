"""usage: tidy.py BUILD FILE...

Runs clang-tidy on files of a build tree. Most of its time goes to the headers, so files with the same flags
are joined and checked as one. Only a file that has a fault there is checked by itself, and that run decides.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

MAX_JOINED = 16
CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"
# The flags in the build tree are GCC's, and Clang does not know them all.
LENIENCE = ["-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument"]
LENIENCE += ["-Wno-unused-command-line-argument"]
PRECOMPILED = re.compile(r' -include (?:"[^"]*cmake_pch\.hxx"|\S*cmake_pch\.hxx)')
# A guess at what a line defines at namespace scope. A wrong one only costs time.
DEFINITION = re.compile(
    r"^(?:(?:class|struct|enum class|enum|using) (\w+)|(?=[\w\[])[^(={]*?[ *&](\w+) ?[(={\[])", re.MULTILINE
)


@dataclass
class Batch:
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def read_flags(build: Path) -> dict[Path, list[str]]:
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(PRECOMPILED.sub("", entry["command"]))
        chosen = words[1 : words.index("-o")]
        flags[Path(entry["file"])] = [word for word in chosen if not re.match(r"-O|-g|-flto|-ffat", word)]
    return flags


def plan(files: list[Path], flags: dict[Path, list[str]]) -> list[Batch]:
    batches: list[Batch] = []
    for file in files:
        names = {kind or other for kind, other in DEFINITION.findall(file.read_text())}
        fitting = (
            batch
            for batch in batches
            if batch.flags == flags[file]
            and len(batch.files) < MAX_JOINED
            and batch.files[0].suffix == file.suffix == ".cc"
            and not batch.names & names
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
