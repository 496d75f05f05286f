"""One node's part of data-parallel training, with a checksum where the model would be.

usage: train.py DIRECTORY EPOCHS
Each epoch shuffles all samples and deals them out anew, so every node needs the whole data set.
"""

import functools
import multiprocessing
import os
import random
import sys
import zlib

BATCH = 256
WORKERS = 2


def checksum(name: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(name.encode()))


def load_batch(root: str, names: list[str]) -> int:
    total = 0
    for name in names:
        with open(f"{root}/{name}", "rb") as file:
            total += checksum(name, file.read())
    return total


def main(root: str, epochs: int) -> None:
    node, nodes = int(os.environ.get("SLURM_NODEID") or os.environ["NODE"]), int(os.environ["NODES"])
    samples = sorted(
        f"{label}/{name}" for label in os.listdir(root) for name in os.listdir(f"{root}/{label}")
    )
    with multiprocessing.Pool(WORKERS) as workers:
        for epoch in range(epochs):
            random.Random(epoch).shuffle(samples)
            share = samples[node::nodes]
            batches = [share[start : start + BATCH] for start in range(0, len(share), BATCH)]
            total = sum(workers.imap(functools.partial(load_batch, root), batches))
            # One write, so that the nodes' lines do not mix.
            os.write(1, f"epoch {epoch} node {node} samples {len(share)} checksum {total}\n".encode())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
