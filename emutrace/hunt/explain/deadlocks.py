"""Who waits for what, in a run that ended because no thread could go on."""

from typing import NamedTuple

from emutrace.analysis.races.locks import LockUse, final_locks
from emutrace.analysis.stacks import ThreadStack
from emutrace.analysis.syscall_log import Syscall, syscall_log
from emutrace.engine.engine import WHOLE_RUN
from emutrace.hunt.explain.cause import CauseEvent
from emutrace.hunt.explain.touches import TrialHistory
from emutrace.replay.programs.questions import ReplayingReader

MOST_WAITS = 8


class Wait(NamedTuple):
    event: CauseEvent
    needs: tuple[int, ...] = ()  # The threads that must go on first, where that is known.
    holders: tuple[LockUse, ...] = ()


class Deadlock(NamedTuple):
    takings: list[CauseEvent]
    waits: list[CauseEvent]
    summary: str
    has_cycle: bool


def deadlock_of(history: TrialHistory) -> Deadlock:
    waits = _waits(history)
    if cycle := _cycle(waits):
        takings = [x for tid in cycle for x in waits[tid].holders if x.tid in cycle]
        others = ", which waits for ".join(f"thread {tid}" for tid in (*cycle[1:], cycle[0]))
        summary = f"thread {cycle[0]} waits for {others if cycle[1:] else 'itself'}"
        return Deadlock([*map(_taking, takings)], [waits[x].event for x in cycle], summary, True)
    # Those that wait for no thread in particular are the root of it, so they come first.
    ranked = sorted(waits.values(), key=lambda each: any(tid in waits for tid in each.needs))
    shown = list({(x.event.action, x.event.frames): x for x in ranked[::-1]}.values())[::-1]
    shown = shown[:MOST_WAITS]
    takings = list(dict.fromkeys(x for each in shown for x in each.holders))
    summary = "all threads wait, with no known cycle"
    if len(shown) < len(waits):
        summary += f" ({len(shown)} of {len(waits):,} are shown)"
    return Deadlock([*map(_taking, takings)], [each.event for each in shown], summary, False)


def _waits(history: TrialHistory) -> dict[int, Wait]:
    reader = history.reader
    locks = final_locks(ReplayingReader(reader, WHOLE_RUN, None))
    awaited = {each.tid: each for each in locks.awaited}
    calls = {
        x.tid: x for x in syscall_log(reader, WHOLE_RUN, False, None, None) if x.result is None
    }
    stacks = {x.tid: x for x in history.recording.final_stacks() if x.tid in calls}
    waits = {}
    for tid, stack in stacks.items():
        holders: tuple[LockUse, ...] = ()
        if lock := awaited.get(tid):
            holders = tuple(x for x in locks.held if (x.pid, x.address) == (lock.pid, lock.address))
            needs = tuple(each.tid for each in holders)
            action = f"waits for {lock.lock}, {_held_by(needs, stacks)}"
        else:
            action, needs = _other_wait(history, calls[tid], stack, stacks)
        event = CauseEvent(stack.pid, tid, calls[tid].time, action, stack.frames)
        waits[tid] = Wait(event, needs, holders)
    return waits


def _held_by(holders: tuple[int, ...], alive: dict[int, ThreadStack]) -> str:
    if not holders:
        return "whose holder is not known"
    return f"which thread {holders[0]} {'holds' if holders[0] in alive else 'held when it ended'}"


def _other_wait(
    history: TrialHistory, call: Syscall, stack: ThreadStack, alive: dict[int, ThreadStack]
) -> tuple[str, tuple[int, ...]]:
    if not call.name.startswith("futex"):
        return f"waits in {call.text.partition(') = ')[0]})", ()
    address, _, expected, *_ = call.args.values()
    joins = any("join" in each.function for each in stack.frames)
    if joins and isinstance(expected, int) and expected in alive:
        return f"waits for thread {expected} to end", (expected,)
    images = history.reader.process_table.latest_process_images().values()
    image = next(each.id for each in images if each.pid == call.pid)
    symbol = history.recording.places.name_at(image, int(str(address), 0))
    return f"waits to be woken at {symbol.partition('+')[0] if symbol else address}", ()


def _cycle(waits: dict[int, Wait]) -> list[int]:
    """Drop whoever needs no thread that is left. All the rest lead to a cycle."""
    left = set(waits)
    while loose := {tid for tid in left if left.isdisjoint(waits[tid].needs)}:
        left -= loose
    path = sorted(left)[:1]
    while path:
        following = min(left.intersection(waits[path[-1]].needs))
        if following in path:
            return path[path.index(following) :]
        path.append(following)
    return []


def _taking(use: LockUse) -> CauseEvent:
    action = f"took {use.lock}{' for reading' * use.shared}"
    return CauseEvent(use.pid, use.tid, use.time, action, use.frames)
