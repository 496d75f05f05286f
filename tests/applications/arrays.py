"""NumPy memory maps and HDF5 files, shared between processes."""

import multiprocessing
import os
import subprocess
import sys

import h5py
import numpy


def fill_row(row):
    numpy.load("grid.npy", mmap_mode="r+")[row] = row


grid = numpy.lib.format.open_memmap("grid.npy", "w+", "f8", (64, 10_000))
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(fill_row, range(64))
numpy.load("grid.npy", mmap_mode="c")[:] = -1
print(grid.sum(), numpy.load("grid.npy").sum())

grid[3].tofile("row.bin")
numpy.memmap("row.bin", "f8", "r+", shape=20_000)[-1] = 5
print(numpy.fromfile("row.bin").sum())

os.mkdir("sets")
with h5py.File("sets/data.h5", "w") as file:
    file.create_dataset("grid", data=grid[:32], maxshape=(None, 10_000), compression="gzip")
    rival = [sys.executable, "-c", "import fcntl; fcntl.flock(open('sets/data.h5'), 6)"]
    print("locked:", b"BlockingIOError" in subprocess.run(rival, capture_output=True, check=False).stderr)
with h5py.File("sets/data.h5", "a") as file:
    file["grid"].resize(64, axis=0)
    file["grid"][32:] = grid[32:]
with h5py.File("sets/index.h5", "w") as file:
    file["linked"] = h5py.ExternalLink("data.h5", "grid")
with h5py.File("sets/index.h5") as file:
    print((file["linked"][:] == grid).all())
