"""Which thread held which lock when a run ended, and which waited for one."""

from dataclasses import dataclass
from functools import cache

from emutrace.analysis.memory.places import Places
from emutrace.analysis.races.roles import is_lock_call, lock_calls
from emutrace.analysis.races.sites import sites_of
from emutrace.analysis.stacks import Frame
from emutrace.analysis.stacks_at import stacks_at
from emutrace.engine.engine import Rows
from emutrace.engine.observers.locks import Locks
from emutrace.engine.playback import Playback, Progress
from emutrace.format.reader import RecordingReader


@dataclass(frozen=True)
class LockUse:
    """A thread's call that took a lock, or waits for it."""

    pid: int
    tid: int
    time: int
    lock: str  # Its variable, or else its address.
    address: int
    shared: bool  # It is a read-write lock, and this is a reader.
    frames: tuple[Frame, ...]  # Outermost first, up to the function that locks.


@dataclass(frozen=True)
class FinalLocks:
    held: tuple[LockUse, ...]  # In the order of their taking. A holder may have ended.
    awaited: tuple[LockUse, ...]


class Namer:
    """Gives names to addresses, and stacks to moments."""

    def __init__(self, reader: RecordingReader) -> None:
        self._images = reader.process_table.process_images
        self._stacks = cache(lambda time: stacks_at(reader, time))
        self.symbol = Places(reader).name_at

    def pid(self, process_image: int) -> int:
        return self._images[process_image].pid

    def frames(self, tid: int, time: int) -> tuple[Frame, ...]:
        return next((each.frames for each in self._stacks(time) if each.tid == tid), ())

    def lock_use(self, row: Rows) -> LockUse:
        """From a struct lock_use."""
        image, tid, time, address = (
            int(row[x]) for x in ("process_image", "tid", "time", "address")
        )
        name, frames = self.symbol(image, address) or hex(address), self.frames(tid, time)
        depths = (n for n, each in enumerate(frames, 1) if is_lock_call(each.function))
        frames = frames[: next(depths, None)]
        return LockUse(self.pid(image), tid, time, name, address, bool(row["is_shared"]), frames)


def watch_locks(playback: Playback) -> Locks:
    reader = playback.reader
    return Locks(playback.engine, sites_of(reader), lock_calls(reader.code))


def final_locks(reader: RecordingReader, progress: Progress | None = None) -> FinalLocks:
    """The reader must have all accesses, in their true order."""
    playback, name = Playback(reader), Namer(reader).lock_use
    locks = watch_locks(playback)
    playback.run(progress)
    held, awaited = locks.state.held.take(), locks.state.awaited.take()
    return FinalLocks(tuple(map(name, held)), tuple(map(name, awaited)))
