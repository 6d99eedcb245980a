"""Every thread's stack at a moment."""

from emutrace.analysis.final_stacks import LEAVING, ThreadEnd
from emutrace.analysis.stacks import StackNamer, ThreadStack
from emutrace.base.c import Ending
from emutrace.engine.engine import Rows, Window
from emutrace.engine.observers.moment import Moment
from emutrace.engine.observers.thread_ends import ThreadEnds
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader


def stacks_at(reader: RecordingReader, time: int) -> list[ThreadStack]:
    """A running thread is at the instruction with this time. Those come first."""
    playback = Playback(reader, Window(time, time + 1))
    moment, thread_ends = Moment(playback.engine), playback.observe(ThreadEnds)
    table, found = reader.process_table, {}

    def see(seen: list[int], entries: Rows) -> list[ThreadEnd]:
        is_known = seen[0] in table.process_images
        return [ThreadEnd.of(table, Ending.STILL_RUNNING, seen, entries)] if is_known else []

    # Who waited from before the moment until the playback's end was never seen to pass it.
    ends, entries = thread_ends.take()
    for start, end, _, ending, *seen in ends.tolist():
        if start <= time and (time < end or ending == Ending.STILL_RUNNING):
            for each in see(seen, entries):
                # The record of a thread's end may come long after its last syscall.
                if time < end or table.machine or each.syscall not in LEAVING:
                    found[each[:3]] = each
    passed, entries = moment.take()
    found |= {each[:3]: each for seen in passed.tolist() for each in see(seen, entries)}
    namer = StackNamer(reader)
    stacks = [namer.thread(each._asdict()) for each in found.values() if each.frames]
    return sorted(stacks, key=lambda s: (s.cpu is None, s.cpu or 0, bool(s.syscall), s.pid, s.tid))
