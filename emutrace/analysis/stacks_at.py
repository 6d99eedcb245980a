"""Every thread's stack at a moment."""

from emutrace.analysis.final_stacks import LEAVING
from emutrace.analysis.memory.values import syscall_name
from emutrace.analysis.stacks import StackNamer, ThreadStack
from emutrace.base.c import Ending
from emutrace.engine.engine import Window
from emutrace.engine.observers.moment import Moment
from emutrace.engine.observers.thread_ends import ThreadEnds
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader


def stacks_at(reader: RecordingReader, time: int) -> list[ThreadStack]:
    """A running thread is at the instruction with this time. Those come first."""
    playback = Playback(reader, Window(time, time + 1))
    process_table, namer = reader.process_table, StackNamer(reader)
    moment, thread_ends = Moment(playback.engine), ThreadEnds(playback.engine)
    playback.run()

    found = {}
    # Who waited from before the moment until the playback's end was never seen to pass it.
    ends, entries = thread_ends.take()
    for start, end, _, process_image, pid, tid, ending, number, first, depth, cpu in ends.tolist():
        # The record of a thread's end may come long after its last syscall.
        is_known = process_image in process_table.process_images and not process_table.machine
        has_left = is_known and syscall_name(process_table, process_image, number) in LEAVING
        if start <= time and (time < end or (ending == Ending.STILL_RUNNING and not has_left)):
            found[process_image, pid, tid] = (number, entries[first : first + depth], cpu)
    seen, entries = moment.take()
    for process_image, pid, tid, number, first, depth, cpu in seen.tolist():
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
