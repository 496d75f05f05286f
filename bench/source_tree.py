"""A tar archive that is shaped like a large project's source, and is the same every time."""

import io
import math
import os
import random
import tarfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

TOP = "project"
FILES_PER_DIRECTORY = 15
SUBDIRECTORIES = 6
MEDIAN_BYTES = 4096
MOST_BYTES = 1 << 20
TIME = 1_000_000_000


class Archive(NamedTuple):
    path: Path
    kinds: Counter[str]  # As find's %y gives them.
    data_mib: float


def write_archive(path: Path, files: int) -> Archive:
    draw = random.Random(1)
    words = [f"{draw.getrandbits(draw.randint(4, 40)):x}" + draw.choice("    \n") for _ in range(4000)]
    text = "".join(draw.choices(words, k=MOST_BYTES // 3)).encode()
    directories: list[str] = []
    total = 0
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:

        def add(entry: tarfile.TarInfo, data: bytes = b"") -> None:
            entry.size, entry.mtime, entry.uid, entry.gid = len(data), TIME, os.getuid(), os.getgid()
            archive.addfile(entry, io.BytesIO(data))

        def add_directory(number: int, name: str) -> None:
            nonlocal total
            directories.append(name)
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            add(entry)
            for file in range(number * FILES_PER_DIRECTORY, min(files, (number + 1) * FILES_PER_DIRECTORY)):
                size = min(MOST_BYTES, int(draw.lognormvariate(math.log(MEDIAN_BYTES), 1.5)))
                start = draw.randrange(len(text) - size)
                entry = tarfile.TarInfo(f"{name}/source-{file}.c")
                add(entry, text[start : start + size])
                total += size
            for child in range(number * SUBDIRECTORIES + 1, (number + 1) * SUBDIRECTORIES + 1):
                if child * FILES_PER_DIRECTORY < files:
                    add_directory(child, f"{name}/part-{child}")

        add_directory(0, TOP)
    return Archive(path, Counter(f=files, d=len(directories)), total / (1 << 20))
