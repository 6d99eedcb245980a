"""Every thread's stack at a moment."""

from emutrace.analysis.final_stacks import LEAVING
from emutrace.analysis.memory.values import syscall_name
from emutrace.analysis.stacks import StackNamer, ThreadStack
from emutrace.engine.engine import EngineOptions
from emutrace.engine.layouts import Ending, Inspect
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader


def stacks_at(reader: RecordingReader, time: int) -> list[ThreadStack]:
    """A running thread is at the instruction with this time. Those come first."""
    playback = Playback(reader, EngineOptions(time, time + 1, thread_stacks=True))
    engine, process_table, namer = playback.engine, reader.process_table, StackNamer(reader)
    engine.inspects = Inspect.MOMENT
    for _ in playback.steps():
        pass

    found = {}
    # Who waited from before the moment until the replay's end was never seen to pass it.
    ends, entries = engine.take("thread_ends").tolist(), engine.take("thread_stacks")
    for start, end, _, _, process_image, pid, tid, ending, number, first, depth, cpu in ends:
        # The record of a thread's end may come long after its last syscall.
        is_known = process_image in process_table.process_images and not process_table.machine
        has_left = is_known and syscall_name(process_table, process_image, number) in LEAVING
        if start <= time and (time < end or (ending == Ending.STILL_RUNNING and not has_left)):
            found[process_image, pid, tid] = (number, entries[first : first + depth], cpu)
    entries = engine.take("seen_frames")
    for process_image, pid, tid, number, first, depth, cpu in engine.take("seen_stacks").tolist():
        found[process_image, pid, tid] = (number, entries[first : first + depth], cpu)

    stacks = [
        ThreadStack(
            pid=pid,
            tid=tid,
            name=process_table.thread_name(process_image, tid),
            took_fatal_signal=False,
            signal=None,
            syscall=syscall_name(process_table, process_image, number),
            frames=namer.frames(raw.tolist()),
            cpu=cpu - 1 if cpu else None,
        )
        for (process_image, pid, tid), (number, raw, cpu) in found.items()
        if process_image in process_table.process_images and len(raw)
    ]
    return sorted(stacks, key=lambda s: (s.cpu is None, s.cpu or 0, bool(s.syscall), s.pid, s.tid))
