"""Reads Darshan logs with PyDarshan.

Its C library trusts the file, so each log is read in a child process, whose crash is only an error.
"""

from __future__ import annotations

import importlib
import math
import os
import pickle
import resource
import struct
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

ALL_RANKS = -1
MAGIC = 6567223  # After eight bytes of version, in the writer's byte order.
MAX_LOGS = 10_000
MAX_RANKS = 1 << 31
FILE_MODULES = {"POSIX": "posix", "STDIO": "stdio", "MPI-IO": "mpiio"}


class Failure(Exception):
    """Says what failed and why, and on further lines what to do."""


@dataclass(frozen=True)
class Access:
    """What one rank, or all of them, did to one file. Times count from 1970."""

    path: str
    rank: int
    bytes_read: int = 0
    bytes_written: int = 0
    extent: int = 0  # The end of the furthest read or write.
    reading: tuple[float, float] | None = None
    writing: tuple[float, float] | None = None
    seconds: float = 0  # For all ranks, the slowest one's.


@dataclass(frozen=True)
class Log:
    path: str
    command: str
    ranks: int
    start: float
    seconds: float
    incomplete_modules: list[str]
    buffer_mounts: list[str]
    renamed: dict[str, str]  # New names by old.
    accesses: list[Access]


def printable(text: str) -> str:
    """The text, with escapes for whatever could end a line or command a terminal."""
    return "".join(c if c.isprintable() else "".join(f"\\x{b:02x}" for b in os.fsencode(c)) for c in text)


def load_pydarshan() -> Any:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # It loads NumPy, whose threads would not survive a fork.
    try:
        return importlib.import_module("darshan.backend.cffi_backend")
    except Exception as error:  # It has several ways to say that its C library is missing.
        raise Failure(
            f"advise needs PyDarshan, and {sys.executable} cannot load it: {error}\n"
            "Install it: python3 -m venv ~/pydarshan && . ~/pydarshan/bin/activate && pip install darshan"
        ) from error


class Reader:
    """One open log. It calls PyDarshan's binding, whose wrappers hide errors and take only UTF-8 names."""

    def __init__(self, backend: Any, path: str) -> None:
        self.backend, self.ffi, self.library = backend, backend.ffi, backend.libdutil
        self.path = path
        self.handle = self.library.darshan_log_open(os.fsencode(path))
        if not self.handle:
            raise ValueError("its header cannot be read")
        self.modules = backend.log_get_modules({"handle": self.handle, "modules": None})

    def call(self, function: str, *arguments: Any) -> int:
        result: int = getattr(self.library, f"darshan_log_{function}")(self.handle, *arguments) or 0
        if result < 0:
            raise ValueError(f"{function} failed")
        return result

    def text(self, pointer: Any) -> str:
        return os.fsdecode(self.ffi.string(pointer))

    def table(self, function: str, kind: str) -> list[Any]:
        rows, count = self.ffi.new(f"struct {kind} **"), self.ffi.new("int *")
        self.call(function, rows, count)
        return [rows[0][index] for index in range(count[0])]

    def records(self, module: str) -> list[tuple[int, int, dict[str, Any]]]:
        """Each record's id, rank and counters, whose names lose the module's prefix."""
        if module not in self.modules:
            return []
        names = self.backend.counter_names(module) + self.backend.fcounter_names(module)
        names = [name.split("_", 1)[1] for name in names]
        found, slot = [], self.ffi.new("void **")
        while self.call("get_record", self.modules[module]["idx"], slot):
            record = self.ffi.cast(f"struct darshan_{FILE_MODULES[module]}_file *", slot[0])
            if not all(abs(value) < 1e15 for value in record.fcounters):
                raise ValueError("it holds impossible times")
            counters = dict(zip(names, [*record.counters, *record.fcounters], strict=True))
            found.append((record.base_rec.id, record.base_rec.rank, counters))
        return found

    def read(self) -> Log:
        job, seconds = self.ffi.new("struct darshan_job *"), self.ffi.new("double *")
        command = self.ffi.new("char[]", 1 << 16)
        self.call("get_job", job)
        self.call("get_job_runtime", job[0], seconds)
        self.call("get_exe", command)
        if not 0 < job.nprocs < MAX_RANKS or not math.isfinite(seconds[0]):
            raise ValueError("its description of the job is impossible")
        mounts = self.table("get_mounts", "darshan_mnt_info")
        names = {row.id: self.text(row.name) for row in self.table("get_name_records", "darshan_name_record")}
        paths = {
            key: os.path.normpath("/" + name.lstrip("/")) for key, name in names.items() if name[:1] == "/"
        }
        start = job.start_time_sec + job.start_time_nsec / 1e9
        accesses, renamed = [], {}
        for module in FILE_MODULES:
            for key, rank, counters in self.records(module):
                if key not in paths:  # The standard streams.
                    continue
                if not ALL_RANKS <= rank < job.nprocs:
                    raise ValueError("it names a rank that the job did not have")
                access = Access(paths[key], rank)
                # MPI-IO's bytes are counted again below it, but only it knows every rank that has the file.
                accesses.append(access if module == "MPI-IO" else with_counts(access, counters, start))
                if source := paths.get(counters.get("RENAMED_FROM", 0) % (1 << 64)):
                    renamed[source] = paths[key]
        return Log(
            path=self.path,
            command=self.text(command).strip(),
            ranks=job.nprocs,
            start=start,
            seconds=max(seconds[0], 0),
            incomplete_modules=[
                name for name in FILE_MODULES if self.modules.get(name, {}).get("partial_flag")
            ],
            buffer_mounts=[self.text(m.mnt_path) for m in mounts if self.text(m.mnt_type) == "fuse.headpond"],
            renamed=renamed,
            accesses=accesses,
        )


def with_counts(access: Access, counters: dict[str, Any], start: float) -> Access:
    def span(kind: str) -> tuple[float, float]:
        return start + counters[f"F_{kind}_START_TIMESTAMP"], start + counters[f"F_{kind}_END_TIMESTAMP"]

    read, written = max(counters["BYTES_READ"], 0), max(counters["BYTES_WRITTEN"], 0)
    seconds = sum(counters[f"F_{kind}_TIME"] for kind in ("READ", "WRITE", "META"))
    return replace(
        access,
        bytes_read=read,
        bytes_written=written,
        extent=max(counters["MAX_BYTE_READ"], counters["MAX_BYTE_WRITTEN"], 0) + 1 if read or written else 0,
        reading=span("READ") if read else None,
        writing=span("WRITE") if written else None,
        seconds=max(counters["F_SLOWEST_RANK_TIME"] if access.rank == ALL_RANKS else seconds, 0),
    )


def check_header(path: str) -> None:
    try:
        size = Path(path).stat().st_size
        if not size or not Path(path).is_file():
            raise Failure(f"{printable(path)} is not a Darshan log: it is empty, or no regular file")
        with open(path, "rb") as file:
            header = file.read(2048).ljust(2048, b"\0")
    except OSError as error:
        raise Failure(f"cannot read {printable(path)}: {error.strerror}") from error
    order = next((order for order in "<>" if header[8:16] == struct.pack(f"{order}q", MAGIC)), None)
    if order is None:
        raise Failure(f"{printable(path)} is not a Darshan log: give the file as Darshan 3 wrote it")
    # The offset and length of each region. The library would miss a cut in one that is not read.
    table = header[32:1072] if header[:4] >= b"3.41" else header[24:296]
    end = max(
        (start + length for start, length in struct.iter_unpack(f"{order}QQ", table) if length), default=0
    )
    if end > size:
        raise Failure(f"{printable(path)} is cut short, damaged, or too new: it has {size} of {end} bytes")


def read_as_child(backend: Any, path: str, result: int, complaints: int) -> NoReturn:
    try:
        os.dup2(complaints, 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if resource.getrlimit(resource.RLIMIT_CPU)[1] == resource.RLIM_INFINITY:
            cpu_seconds = 20 + os.path.getsize(path) // 100_000
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        with open(result, "wb") as file:
            pickle.dump(Reader(backend, path).read(), file)
        os._exit(0)
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def read_log(backend: Any, path: str) -> Log:
    check_header(path)
    with tempfile.TemporaryFile() as result, tempfile.TemporaryFile() as complaints:
        child = os.fork()
        if child == 0:
            read_as_child(backend, path, result.fileno(), complaints.fileno())
        status = os.waitpid(child, 0)[1]
        complaints.seek(0)
        said = os.fsdecode(complaints.read(4096))
        if status != 0 or "Error" in said:  # Some of the library's functions have no other way to fail.
            why = said.split("\n")[0].removeprefix("Error: ").rstrip(".") or "its reader gave up"
            raise Failure(
                f"{printable(path)} is cut short, damaged, or too new for PyDarshan: {printable(why)}"
            )
        result.seek(0)
        log: Log = pickle.load(result)
        return log


def find_logs(arguments: list[str]) -> list[str]:
    found = []
    for argument in arguments:
        if not os.path.isdir(argument):
            found.append(argument)
            continue
        inside = [entry.path for entry in os.scandir(argument) if ".darshan" in entry.name]
        logs = sorted(path for path in inside if path.endswith((".darshan", ".darshan_partial")))
        if not logs:
            raise Failure(
                f"there is no *.darshan file in {printable(argument)}\n"
                "A program writes its log at MPI_Finalize or exit, and none if it is killed."
            )
        found += logs
    if len(found) > MAX_LOGS:
        raise Failure(f"there are {len(found)} logs, and the limit is {MAX_LOGS}\nGive those of one job.")
    return list({os.path.realpath(path): path for path in found}.values())


def read_logs(arguments: list[str]) -> list[Log]:
    """Reads all that are named, and the logs in directories. The Failure names every one that is bad."""
    paths = find_logs(arguments)
    backend = load_pydarshan()
    logs, faults = [], []
    for path in paths:
        try:
            logs.append(read_log(backend, path))
        except Failure as failure:
            faults.append(str(failure))
    if faults:
        raise Failure("\n".join(faults))
    return sorted(logs, key=lambda log: log.start)
