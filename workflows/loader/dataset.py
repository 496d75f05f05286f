"""The data set: small files of random bytes, in a directory for each of 100 classes.

dataset.py make DIRECTORY FILES    prints the sum of their sizes, and that of their checksums
dataset.py evict DIRECTORY         drops their contents from this node's page cache
"""

import os
import random
import subprocess
import sys
from pathlib import Path

from train import checksum

CLASSES = 100


def make(root: Path, count: int) -> None:
    generator = random.Random(1)
    for label in range(CLASSES):
        (root / f"class-{label}").mkdir(parents=True)
    size = total = 0
    for number in range(count):
        name = f"class-{number % CLASSES}/{number}.sample"
        data = generator.randbytes(generator.randint(1024, 7168))
        (root / name).write_bytes(data)
        size += len(data)
        total += checksum(name, data)
    subprocess.run(["sync", "--file-system", root], check=True)  # Only clean pages can be evicted.
    print(size, total)


def evict(root: Path) -> None:
    for path in root.glob("*/*"):
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        evict(Path(sys.argv[2]))
