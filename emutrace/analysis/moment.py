"""Every thread's stack at a moment."""

from emutrace.analysis.last_moments import LEAVING
from emutrace.analysis.stacks import StackNamer, ThreadStack
from emutrace.analysis.values import syscall_name
from emutrace.replay.engine import Options
from emutrace.replay.layouts import Ending, Inspect
from emutrace.replay.playback import Playback
from emutrace.store.reader import RecordingReader


def stacks_at(reader: RecordingReader, time: int) -> list[ThreadStack]:
    """A running thread is at the instruction with this time. Those come first."""
    playback = Playback(reader, Options(time, time + 1, thread_stacks=True))
    engine, roster, namer = playback.engine, reader.roster, StackNamer(reader)
    engine.inspects = Inspect.MOMENT
    for _ in playback.steps():
        pass

    found = {}
    # Who waited from before the moment until the replay's end was never seen to pass it.
    ends, entries = engine.take("thread_ends").tolist(), engine.take("thread_stacks")
    for start, end, _, _, scope, pid, tid, ending, number, first, depth, cpu in ends:
        # The record of a thread's end may come long after its last syscall.
        is_known = scope in roster.scopes and not roster.machine
        has_left = is_known and syscall_name(roster, scope, number) in LEAVING
        if start <= time and (time < end or (ending == Ending.STILL_RUNNING and not has_left)):
            found[scope, pid, tid] = (number, entries[first : first + depth], cpu)
    entries = engine.take("seen_frames")
    for scope, pid, tid, number, first, depth, cpu in engine.take("seen_stacks").tolist():
        found[scope, pid, tid] = (number, entries[first : first + depth], cpu)

    stacks = [
        ThreadStack(
            pid=pid,
            tid=tid,
            name=roster.thread_name(scope, tid),
            took_fatal_signal=False,
            signal=None,
            syscall=syscall_name(roster, scope, number),
            frames=namer.frames(raw.tolist()),
            cpu=cpu - 1 if cpu else None,
        )
        for (scope, pid, tid), (number, raw, cpu) in found.items()
        if scope in roster.scopes and len(raw)
    ]
    return sorted(stacks, key=lambda s: (s.cpu is None, s.cpu or 0, bool(s.syscall), s.pid, s.tid))
