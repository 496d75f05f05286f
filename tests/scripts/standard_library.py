"""Uses the standard library's file modules in the working directory, and prints what they give."""

import dbm.dumb
import errno
import fcntl
import importlib
import mmap
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def count_under_lock(_):
    with open("counter", "r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        count = int(file.read())
        file.seek(0)
        file.write(str(count + 1))


Path("tree/naïve").mkdir(parents=True)
with ThreadPoolExecutor(4) as threads:
    print(sum(threads.map(lambda i: Path(f"tree/naïve/{i}.txt").write_text("é" * i * 50), range(100))))
Path("tree/link").symlink_to("naïve/7.txt")
shutil.copytree("tree", "copy", symlinks=True)
print(sorted((entry.name, entry.is_dir(), entry.is_symlink()) for entry in os.scandir("copy")))
print([(parent, len(files)) for parent, _, files, _ in os.fwalk("copy")], len(list(Path().rglob("*.txt"))))

with zipfile.ZipFile(shutil.make_archive("archive", "zip", "copy")) as archive:
    archive.extractall("unzipped")
os.remove("archive.zip")
shutil.rmtree("copy")

with tempfile.TemporaryFile(dir=".") as file:
    file.write(b"unnamed" * 3000)
    file.flush()
    with mmap.mmap(file.fileno(), 0) as mapping:
        mapping[4094:4100] = b"MAPPED"
        print(os.pread(file.fileno(), 10, 4092), os.fstat(file.fileno()).st_nlink)
with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
    file.write("VALUE = 42\n")
os.replace(file.name, "written.py")
sys.path.insert(0, os.getcwd())
print(importlib.import_module("written").VALUE)
shutil.rmtree("__pycache__", ignore_errors=True)

with dbm.dumb.open("store") as store:
    store.update({f"key {i}": "value" * i for i in range(200)})
with dbm.dumb.open("store", "r") as store:
    print(len(store), store["key 2"])

Path("counter").write_text("0")
with multiprocessing.get_context("fork").Pool(3) as pool:
    pool.map(count_under_lock, range(150), chunksize=1)
print(Path("counter").read_text())

with open("listing", "w") as file:
    subprocess.run(["ls"], cwd="tree", stdout=file, check=True)
    file.write("and the parent\n")
print(Path("listing").read_text())

for call, path in [(os.rmdir, "tree"), (os.mkdir, "tree"), (os.listdir, "counter"), (os.stat, "n" * 256)]:
    try:
        call(path)
    except OSError as error:
        print(call.__name__, errno.errorcode[error.errno])
