"""What replicas cost a writer, beside the bare transport. All the nodes are daemons on this machine."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from typing import Any

from measure import MIB, BenchError, Case, Settings, Trial, collect, expect, output_of
from report import Outcome, Verdict, table, with_spread
from targets import BUFFER_NAME, Place, buffer, place, warm_memory
from transport import bare, transports

DATA_MIB = 512
CHECKPOINT_MIB = 256
SYNCS = 5000
HOPS = [1, 2]
PATIENCE_SECONDS = 60


def replication_of(settings: Settings, name: str) -> Any:
    return json.loads(output_of(settings.program("headpond"), "status", name, "--json"))["replication"]


def wait_for_chain(settings: Settings, members: list[str], pool_mib: int) -> None:
    """Until the members have all that was written, and memory for the rest."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        chain = replication_of(settings, BUFFER_NAME)
        held = [one for name in members for one in replication_of(settings, name)["held"]]
        backed = sum(one["used_bytes"] >= pool_mib * MIB for one in held if one["origin"] == "n0")
        if (chain["state"], chain["lag_bytes"], backed) == ("whole", 0, len(members)):
            return
        time.sleep(0.05)
    raise BenchError(f"the chain did not become whole: {chain}")


@contextmanager
def primary(settings: Settings, transport: str, hops: int, pool_mib: int, mode: str) -> Iterator[Place]:
    """A prefaulted buffer whose chain has `hops` members. Their own volumes are small and idle."""
    headpond = settings.program("headpond")
    members = [f"{BUFFER_NAME}-{index}" for index in range(1, hops + 1)]
    warm_memory((hops + 1) * pool_mib)
    with tempfile.TemporaryDirectory(dir=settings.tmpfs) as directory, ExitStack() as stack:
        options = [
            "--group",
            directory,
            "--nodes",
            hops + 1,
            "--listen",
            "127.0.0.1",
            "--transport",
            transport,
        ]
        options += ["--replicas", hops, "--replication", mode, "--prefault", "--no-fuse"]
        for index, name in enumerate(members, 1):
            output_of(headpond, "start", name, "--size", "16M", "--node", f"n{index}", *options)
            stack.callback(output_of, headpond, "stop", name, "--discard")
        with buffer(settings, "--size", f"{pool_mib}M", "--node", "n0", *options) as here:
            wait_for_chain(settings, members, pool_mib)
            yield here
            wait_for_chain(settings, members, pool_mib)


def bare_trial(settings: Settings, transport: str) -> dict[str, float]:
    found = bare(settings.build, transport, settings.shrunk(DATA_MIB, 16))
    return {"round-trip": found.round_trip_ns, "bulk": MIB * 1e9 / found.bytes_per_second}


def synced_trial(settings: Settings, hops: int, transport: str) -> dict[str, float]:
    data_mib, syncs = settings.shrunk(DATA_MIB), settings.shrunk(SYNCS)
    with primary(settings, transport, hops, 2 * (data_mib + 16), "pessimistic") as here:
        rows = here.rows("posix-bench", "--workload", "synced", "--data-mib", data_mib, "--operations", syncs)
        chain = replication_of(settings, BUFFER_NAME)
        expect("that all was sent", chain["sent_bytes"] >= data_mib * MIB and chain["batches"] > syncs, True)
    return {f"{row}-{hops}": ns for row, ns in rows.items()}


def checkpoint_trial(settings: Settings, target: str) -> dict[str, float]:
    data_mib = settings.shrunk(CHECKPOINT_MIB)
    pool_mib = 4 * (data_mib + 8)
    is_alone = target == "prefault"
    with (
        place(settings, target, pool_mib)
        if is_alone
        else primary(settings, target, 1, pool_mib, "optimistic") as here
    ):
        return here.rows("posix-bench", "--workload", "checkpoints", "--data-mib", data_mib)


def run(settings: Settings) -> Outcome:
    alone = settings.among("prefault")
    names = transports(settings)
    samples = collect(
        settings,
        Trial(partial(bare_trial, settings), names),
        *(Trial(partial(synced_trial, settings, hops), names) for hops in HOPS),
        Trial(partial(checkpoint_trial, settings), alone + names),
    )

    def ns(row: str, target: str) -> float:
        return median(samples[Case(row, target)])

    def times(title: str, row: str) -> list[str]:
        return [f"{title}, µs", *(with_spread(samples[Case(row, name)], 1e3) for name in names)]

    def rates(title: str, row: str, targets: list[str] = names) -> list[str]:
        return [
            f"{title}, GiB/s",
            *(with_spread([1e9 / 1024 / one for one in samples[Case(row, t)]]) for t in targets),
        ]

    lines = [["", *names], times("bare round trip", "round-trip")]
    lines += [times(f"128 B and fsync, chain of {hops}", f"small-sync-{hops}") for hops in HOPS]
    lines += [rates("bare bulk transfer", "bulk")]
    lines += [rates(f"sequential write, chain of {hops}", f"sequential-{hops}") for hops in HOPS]
    lines += [rates("checkpoint, no replicas", "checkpoint", alone * len(names))]
    lines += [rates("checkpoint, optimistic", "checkpoint")]

    verdicts = []
    for name in names:
        for hops in HOPS:
            title, row = f"{name}, chain of {hops}", f"sequential-{hops}"
            verdicts.append(
                Verdict(row, f"{title}: sequential, of bulk", ns("bulk", name) / ns(row, name), 0.8, "share")
            )
            row = f"small-sync-{hops}"
            trips = ns(row, name) / hops / ns("round-trip", name)
            verdicts.append(Verdict(row, f"{title}: fsync, in round trips a hop", trips, 1.5, "growth"))
        kept = ns("checkpoint", "prefault") / ns("checkpoint", name)
        verdicts.append(
            Verdict("checkpoint", f"{name}: optimistic checkpoint, of unreplicated", kept, 0.8, "share")
        )
    return Outcome(samples, [table(lines)], verdicts)
