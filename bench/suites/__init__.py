"""The suites of bench/run, one in each file. docs/performance.md gives their methods."""

from collections.abc import Callable
from typing import NamedTuple

from measure import Settings
from report import Outcome
from suites import (
    calls,
    counting,
    fio,
    fxmark,
    gate,
    get_put,
    git,
    ior,
    large,
    leveldb,
    mdtest,
    mixes,
    network,
    path_cache,
    recovery,
    replication,
    scale,
    shared,
    shared_data,
    shared_ior,
    shared_mdtest,
    shared_names,
    spill,
    spread,
    takeover,
    tar,
    verify,
)


class Suite(NamedTuple):
    title: str
    run: Callable[[Settings], Outcome]


SUITES = {
    "calls": Suite("Single calls", calls.run),
    "gate": Suite("The gate", gate.run),
    "counting": Suite("Counting and watching", counting.run),
    "large": Suite("Large reads and writes", large.run),
    "scale": Suite("Millions of files", scale.run),
    "recovery": Suite("Recovery", recovery.run),
    "verify": Suite("The verifier", verify.run),
    "fxmark": Suite("Several processes", fxmark.run),
    "mixes": Suite("Mail server and file server", mixes.run),
    "leveldb": Suite("LevelDB", leveldb.run),
    "tar": Suite("tar", tar.run),
    "git": Suite("git", git.run),
    "fio": Suite("fio", fio.run),
    "ior": Suite("IOR", ior.run),
    "mdtest": Suite("mdtest", mdtest.run),
    "get-put": Suite("Whole small files", get_put.run),
    "path-cache": Suite("The path cache", path_cache.run),
    "network": Suite("The bare transports", network.run),
    "replication": Suite("Replication", replication.run),
    "spread": Suite("Staging between nodes", spread.run),
    "spill": Suite("The cold tier", spill.run),
    "takeover": Suite("Taking over from a lost node", takeover.run),
    "shared": Suite("A node's own part of the shared tree", shared.run),
    "shared-data": Suite("Files that several nodes write and read", shared_data.run),
    "shared-names": Suite("Names in another node's directory", shared_names.run),
    "shared-ior": Suite("IOR on two nodes", shared_ior.run),
    "shared-mdtest": Suite("mdtest on two nodes", shared_mdtest.run),
}
