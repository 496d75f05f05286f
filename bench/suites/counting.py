"""What the counters cost, and what watching them costs: the same calls in one buffer, in four ways."""

import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import geometric_mean, median

from measure import BenchError, Case, Samples, Settings, Trial, collect, expect
from report import Outcome, Verdict, table
from rows import SPEED_ROWS
from targets import BUFFER_NAME, Place, buffer, buffer_report

GOAL = 1.02
NOISE_GOAL = 1.01
ROWS = ["create", "stat", "open", "rename", "unlink", "append-128", "read-4k"]
FILES = 20_000
DATA_MIB = 16
ROUNDS = 40
# Far more often than anyone would ask, so that every run meets both watchers.
PERIOD_SECONDS = 0.05
UNCOUNTED = "lib/uncounted/libheadpond.so"
# "again" is the same as "counted". The difference between those two is the method's own noise.
WAYS = {"uncounted": "not counted", "counted": "counted", "again": "counted, again", "watched": "and watched"}


@contextmanager
def watchers(settings: Settings, url: str | None) -> Iterator[None]:
    done = threading.Event()

    def scrape(url: str) -> None:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while True:
            with opener.open(url, timeout=60) as page:
                expect("the metrics have a count", b"headpond_operations_total" in page.read(), True)
            if done.wait(PERIOD_SECONDS):
                return

    command = [str(settings.program("headpond")), "top", BUFFER_NAME, "--interval", str(PERIOD_SECONDS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as top, ThreadPoolExecutor() as threads:
        assert top.stdout
        try:
            expect("top reports", bool(top.stdout.readline()), True)
            threads.submit(top.stdout.read)
            scraper = threads.submit(scrape, url) if url else None
            yield
        finally:
            done.set()
            top.terminate()
        if scraper:
            scraper.result()


def trial(settings: Settings, here: Place, way: str, _target: str) -> dict[str, float]:
    options = ["--rows", ",".join(ROWS), "--in-order", "--files", settings.shrunk(FILES, 4)]
    options += ["--data-mib", settings.shrunk(DATA_MIB)]
    variables = {"LD_PRELOAD": str(settings.build / UNCOUNTED)} if way == "uncounted" else {}
    before = buffer_report(settings, "status")
    with watchers(settings, before["metrics"]) if way == "watched" else nullcontext():
        figures = here.rows("posix-bench", *options, **variables)
    has_counted = buffer_report(settings, "status")["operations"] != before["operations"]
    if has_counted == (way == "uncounted"):
        raise BenchError(f"the way '{WAYS[way]}' has {'' if has_counted else 'not '}counted: build again")
    return {f"{row}-{way}": ns for row, ns in figures.items()}


def times_of(samples: Samples, row: str, way: str) -> list[float]:
    return samples[Case(f"{row}-{way}", "prefault")]


def growth(samples: Samples, rows: list[str], way: str, base: str) -> float:
    """Each round is compared with itself, since the machine's speed drifts by more than we look for."""

    def rounds(which: str) -> Iterator[float]:
        return map(geometric_mean, zip(*(times_of(samples, row, which) for row in rows), strict=True))

    return median(ns / base_ns for ns, base_ns in zip(rounds(way), rounds(base), strict=True))


def turns(ways: list[str], rounds: int) -> Iterator[str]:
    """Each way takes each place in a round equally often, and follows each of its neighbours."""
    for number in range(rounds):
        laps, first = divmod(number, len(ways))
        yield from (ways[first:] + ways[:first])[:: -1 if laps % 2 else 1]


def verdicts(samples: Samples, has_uncounted: bool) -> Iterator[Verdict]:
    if has_uncounted:
        counting = growth(samples, ROWS, "counted", "uncounted")
        yield Verdict("counting", "time with counting, against without", counting, GOAL, "growth")
    noise = growth(samples, ROWS, "again", "counted")
    yield Verdict("noise", "the noise of those figures", max(noise, 1 / noise), NOISE_GOAL, "growth")


def run(settings: Settings) -> Outcome:
    targets = settings.among("prefault")
    has_uncounted = (settings.build / UNCOUNTED).exists()
    has_metrics = (settings.build / "lib/headpond/metrics.so").exists()
    ways = [way for way in WAYS if has_uncounted or way != "uncounted"]
    with buffer(settings, "--size", "192M", "--prefault", *["--metrics", 0] * has_metrics) as here:
        order = turns(ways, settings.shrunk(ROUNDS))
        samples = collect(settings, *(Trial(partial(trial, settings, here, way), targets) for way in order))

    base, *others = ways
    lines = [["", f"{WAYS[base]}, ns", *(WAYS[way] for way in others)]]
    for title, rows in [
        *((SPEED_ROWS[row].title, [row]) for row in ROWS),
        ("all, as a geometric mean", ROWS),
    ]:
        ns = geometric_mean(median(times_of(samples, row, base)) for row in rows)
        lines.append(
            [title, f"{ns:.0f}", *(f"{growth(samples, rows, way, base) - 1:+.1%}" for way in others)]
        )
    about = f"Watched by top{' and a scraper' * has_metrics}, every {PERIOD_SECONDS * 1000:.0f} ms."
    about += " The two counted columns do the same work: they differ by the noise."
    if not has_uncounted:
        about += "\nFor the cost of the counters themselves, first build the target `headpond_uncounted`."
    return Outcome(samples, [about, table(lines)], list(verdicts(samples, has_uncounted)))
