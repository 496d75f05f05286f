"""Searches a recorded history for an order of its calls that the model allows, and that time does.

It is Wing and Gong's search in Lowe's form. It goes through the history once, with the set of all that may be
the case, and lets calls take effect only when one returns. So it stops at the first answer that cannot be.
"""

import dataclasses
import math

import namespace_model as model

DONE = None  # In place of what a call has seen.
SHOWN = 40


@dataclasses.dataclass(eq=False)
class Call:
    serial: str
    verb: str
    arguments: list
    began: float
    ended: float = math.inf
    value: object = None
    error: str | None = None
    unknown: bool = False  # It may or may not have happened before it ended.
    fuse: bool = False

    def __str__(self):
        answer = "unknown" if self.unknown else self.error or ("done" if self.value is None else self.value)
        words = " ".join(map(str, self.arguments))
        return f"{self.began:.6f} to {self.ended:.6f} {self.serial}: {self.verb} {words} -> {answer}"


def observe(tree, calls, progress):
    """Lets each running call see the tree. One that changes nothing loses nothing by ending at once."""
    after = []
    for call, seen in zip(calls, progress, strict=True):
        if seen is not DONE:
            seen = seen | {model.look(tree, call)}
            if model.changes_nothing(call) and any(one is tree for one in model.outcomes(tree, call, seen)):
                seen = DONE
        after.append(seen)
    return tree, tuple(after)


def finish(cases, calls, index):
    """All that may be the case once calls[index] has returned."""
    finished, visited, waiting = set(), set(cases), list(cases)
    while waiting:
        tree, progress = waiting.pop()
        if progress[index] is DONE or calls[index].unknown:
            finished.add((tree, progress[:index] + progress[index + 1 :]))
        if progress[index] is DONE:
            continue
        for other, (call, seen) in enumerate(zip(calls, progress, strict=True)):
            for after in model.outcomes(tree, call, seen) if seen is not DONE else ():
                case = observe(after, calls, (*progress[:other], DONE, *progress[other + 1 :]))
                if case not in visited:
                    visited.add(case)
                    waiting.append(case)
    return finished


def explain(history, culprit, tree):
    def names(call):
        return set(zip(call.arguments[:4:2], call.arguments[1:4:2], strict=False))

    def matters(call):
        near = call.ended > culprit.began or names(call) & names(culprit)
        return call.began < culprit.ended and (near or not model.changes_nothing(call))

    before = sorted(filter(matters, history), key=lambda call: call.began)[-SHOWN:]
    lines = [f"no order allows {culprit}", "after:", *before, "One tree that there may have been:", tree]
    return "\n".join(map(str, lines))


def fault_in(history, root):
    """None if the calls are linearizable. They began in an empty directory whose st_ino is `root`."""
    history = [call for call in history if not (call.unknown and call.verb in model.QUESTIONS)]
    events = [(call.began, False, call) for call in history] + [(call.ended, True, call) for call in history]
    cases, running = {(model.Tree.empty(root), ())}, []
    for _, returns, call in sorted(events, key=lambda event: event[:2]):
        if not returns:
            running.append(call)
            cases = {observe(tree, running, (*progress, frozenset())) for tree, progress in cases}
        elif after := finish(cases, running, running.index(call)):
            cases = after
            running.remove(call)
        else:
            return explain(history, call, next(iter(cases))[0])
    return None


def fault_in_appends(appends, records):
    """None if the file's records are the calls' serials, each once, in an order that time allows."""
    places = {record: place for place, record in enumerate(records)}
    if len(places) < len(records) or places.keys() - {call.serial for call in appends}:
        return f"the file has records twice, or ones that nobody wrote: {records}"
    for call in appends:
        if call.error or (not call.unknown and call.serial not in places):
            return f"the file lacks {call}"
    landed = [call for call in appends if call.serial in places]
    for first in (call for call in landed if not call.unknown):
        for second in landed:
            if first.ended < second.began and places[first.serial] > places[second.serial]:
                return f"{second}\nlies before\n{first}"
    return None
