"""IOR or mdtest with a rank on each of two nodes, in the shared tree and in UnifyFS."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import median

import nodes
import unifyfs
from measure import CannotRunError, Case, Samples, Settings
from report import Outcome, Verdict, amount, table, with_spread
from targets import TARGETS, Place, prepare_memory
from transport import transports

NODES = 2
RIVAL = "unifyfs"


def contenders(settings: Settings) -> tuple[list[str], list[str]]:
    """Headpond's transports, with UnifyFS if it is wanted and can run; and why it cannot."""
    settings.among("prefault")
    names = transports(settings)
    if RIVAL not in settings.targets:
        return names, []
    try:
        unifyfs.require_namespaces()
    except CannotRunError as error:
        return names, [f"UnifyFS on two nodes: {error}"]
    return [*names, RIVAL], []


@contextmanager
def two_places(
    settings: Settings, target: str, pool_mib: int, transfer_bytes: int = 4096, files: int = 0
) -> Iterator[tuple[list[Place], list[nodes.Node]]]:
    """One tree as each node sees it, and Headpond's buffers, if it is theirs."""
    if target != RIVAL:
        with nodes.sharing(settings, target, *[pool_mib] * NODES) as group:
            yield [node.shared for node in group], group
        return
    prepare_memory(NODES * pool_mib)
    with unifyfs.servers(NODES, pool_mib, transfer_bytes, files) as clients:
        yield [Place(settings, unifyfs.MOUNT, variables, entry) for entry, variables in clients], []


def outcome(
    samples: Samples, heading: str, titles: Mapping[str, str], divisor: float, not_run: list[str]
) -> Outcome:
    targets = list(dict.fromkeys(case.target for case in samples))
    lines, verdicts = [[heading, *(TARGETS.get(target, target) for target in targets)]], []
    for row, title in titles.items():
        lines.append([title])
        for target in targets:
            cell = with_spread(samples[Case(row, target)], divisor)
            if RIVAL in targets and target != RIVAL:
                ratio = median(samples[Case(row, RIVAL)]) / median(samples[Case(row, target)])
                verdicts.append(Verdict(row, f"{target}: {title}, against UnifyFS", ratio, 1, "ratio"))
                cell += f" ({amount(ratio, 'ratio')})"
            lines[-1].append(cell)
    text = f"A rank on each of {NODES} nodes. {nodes.NOTE}"
    if RIVAL in targets:
        text += "\nUnifyFS has a server on each, and they talk by Margo on `ofi+tcp`."
        text += " In these brackets: times faster than UnifyFS."
    return Outcome(samples, [text, table(lines)], verdicts, not_run)
