"""fio's sequential and random jobs, on one file."""

import json

from measure import MIB, Settings, Trial, collect, expect, require_programs
from report import Outcome, by_title, comparison
from targets import USUAL, place

DATA_MIB = 512
LESS_DATA = {"fuse": 16, "disk": 4}
LAST_PATTERN = "0x600df00d"
# In the order in which they run.
JOBS = {
    "write-1m": ("write 1 MiB", ["--rw=write", "--bs=1m", "--buffer_pattern=0x0badf00d"]),
    "read-1m": ("read 1 MiB", ["--rw=read", "--bs=1m"]),
    "write-4k": ("random write 4 KiB", ["--rw=randwrite", "--bs=4k", f"--buffer_pattern={LAST_PATTERN}"]),
    "read-4k": ("random read 4 KiB", ["--rw=randread", "--bs=4k"]),
}
CHECK = ["--name=check", "--rw=read", "--bs=1m", "--verify=pattern", f"--verify_pattern={LAST_PATTERN}"]
# fio would otherwise drop the cache, set the file's space aside, and read the clock around each call.
COMMON = [
    "--ioengine=psync",
    "--thread",
    "--stonewall",
    "--invalidate=0",
    "--fallocate=none",
    "--gtod_reduce=1",
]
COMMON += ["--scramble_buffers=0", "--disk_util=0", "--verify_state_save=0", "--output-format=json"]


def run(settings: Settings) -> Outcome:
    require_programs("fio")

    def trial(target: str) -> dict[str, float]:
        data_mib = settings.shrunk(DATA_MIB // LESS_DATA.get(target, 1))
        jobs = [word for name, (_, options) in JOBS.items() for word in [f"--name={name}", *options]]
        with place(settings, target, 64 + data_mib * 5 // 4) as here:
            path = f"{here.directory}/data".replace(":", r"\:")
            output = here.run("fio", f"--filename={path}", f"--size={data_mib}m", *COMMON, *jobs, *CHECK)
        figures = {}
        for job in json.loads(output[output.index("{") :])["jobs"]:
            side = job["write" if job["jobname"].startswith("write") else "read"]
            expect(f"the bytes of fio's job {job['jobname']}", side["io_bytes"], data_mib * MIB)
            figures[job["jobname"]] = max(1, side["runtime"]) * 1e6 / side["total_ios"]
        return {name: figures[name] for name in JOBS}

    samples = collect(settings, Trial(trial, settings.among(*USUAL)))
    titles = {name: title for name, (title, _) in JOBS.items()}
    return Outcome(samples, [comparison(samples, "ns per operation", by_title(titles))])
