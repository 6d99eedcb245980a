"""Executes a recording's processes again, in the recorded order, up to any instruction."""

import ctypes
from collections import deque
from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emutrace import syscalls
from emutrace.base import c
from emutrace.base.c import OpKind, StepEnding
from emutrace.engine.engine import END_OF_TIME, Rows
from emutrace.engine.playback import Progress
from emutrace.format.inputs import InputReader
from emutrace.format.reader import RecordingReader
from emutrace.replay import withheld
from emutrace.replay.programs.chunks import StepChunk, StepChunks
from emutrace.replay.programs.launches import Launches
from emutrace.replay.programs.pools import Pools, SharedContents
from emutrace.replay.programs.sandbox import QemuProcess, Sandbox, Watch

MOST_EXITING = 4  # Bounds the QEMUs that still work on a process whose script is complete.
READ_PIECE = 1 << 16

Show = Callable[[int, bytes], None]  # Is given 1 or 2, and what was written there.


class Place(NamedTuple):
    """A point in the order of a recording's events."""

    chunk: int = 0
    step: int = 0
    instruction: int = 0


class Checkpoint(NamedTuple):
    place: Place
    processes: dict[int, QemuProcess]  # Copies, which wait.
    shared: SharedContents


class Execution:
    """Its methods raise sandbox.Failed if a process does not go as it was recorded."""

    def __init__(
        self,
        reader: RecordingReader,
        qemu: Path | None = None,
        images: Iterable[int] | None = None,
        show: Show | None = None,
    ) -> None:
        """With `images`, run only what those process images need."""
        values = withheld.hand_over(reader.head.get("withheld", {}))
        self.reader, self.inputs, self.show = reader, InputReader(reader.file, values), show
        self.launches = Launches(reader, self.inputs.needs, qemu)
        self._wanted = None if images is None else list(self.launches.needed_for(images))
        self.images = self.launches.needed_for(images or reader.process_table.process_images)
        self._resources = resources = ExitStack()
        resources.callback((pools := Pools(self.inputs)).close)
        self.pools, self.sandbox = pools, Sandbox(pools)
        resources.callback(self.sandbox.close)
        self.chunks = StepChunks(reader, self.inputs, pools.place)
        resources.callback(self.chunks.close)
        self.place = Place()
        self.processes: dict[int, QemuProcess] = {}  # By process image.
        self._last_sharer: QemuProcess | None = None
        self._speakers: deque[QemuProcess] = (
            deque()
        )  # One for each output that is still to be shown.
        self._watched: Watch | None = None
        self._watched_images: Container[int] | None = None

    def __enter__(self) -> "Execution":
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def find(self, image: int, time: int) -> Place | None:
        """Give the place of a process image's first instruction at or after a time."""
        for number in range(self.chunks.first_with(time), len(self.chunks)):
            chunk = self.chunks[number]
            fits = (
                (chunk.images == image)
                & (chunk.end_times > time)
                & (chunk.rows["instructions"] > 0)
            )
            if fits.any():
                step = int(fits.argmax())
                return Place(number, step, max(time - int(chunk.rows["time"][step]), 0))
        return None

    def run_to(self, place: Place | None = None, progress: Progress | None = None) -> None:
        """Go forward to a place, or to the end, and wait until all processes are there."""
        last = place or Place(len(self.chunks))
        assert last >= self.place
        while self.place.chunk < min(last.chunk + 1, len(self.chunks)):
            chunk = self.chunks[self.place.chunk]
            self._write_until(
                chunk, last.step if self.place.chunk == last.chunk else len(chunk.rows)
            )
            if self.place.chunk == last.chunk:
                if last.step < len(chunk.rows):
                    self._write_part(chunk, last.instruction)
                break
            self.place = Place(self.place.chunk + 1)
            self._exchange(lambda: not any(each.unsent for each in self.sandbox.processes))
            if progress:
                progress(self.place.chunk / (last.chunk + 1))
        for each in self.processes.values():
            if self.place.chunk == len(self.chunks):
                each.add(OpKind.END)
            each.add(OpKind.STOP)
        self._exchange(
            lambda: not self._exiting() and all(x.answers for x in self.processes.values())
        )
        for each in self.processes.values():
            each.answers.popleft()

    def read(self, image: int, address: int, size: int) -> bytes:
        """Give as much as can be read."""
        found = b""
        while len(found) < size:
            place = {"address": (address + len(found)) % 2**64, "size": size - len(found)}
            found += (
                data := self.sandbox.ask(self.processes[image], OpKind.READ, b"", **place).data
            )
            if len(data) < READ_PIECE:
                break
        return found

    def start(self, image: int) -> QemuProcess:
        """Start a QEMU for a process image, with nothing in it yet."""
        self.processes[image] = self.sandbox.start(image, self.launches.launch_of(image))
        return self.processes[image]

    def watch(self, wanted: Watch | None, images: Container[int] | None = None) -> None:
        """Gather these accesses from here on, of all process images or of some. None gathers none.

        A change of the ranges is cheap. Any other has QEMU translate the code again.
        """
        self._watched, self._watched_images = wanted, images

    def take_accesses(self) -> dict[int, Rows]:
        """Give each process image's since the last time, in order, as struct watched_access."""
        row = c.WatchedAccess.dtype
        taken = {
            image: np.frombuffer(data, row, len(data) // row.itemsize)
            for image, data in self.sandbox.accesses.items()
        }
        self.sandbox.accesses.clear()
        return taken

    def keep_only(self, image: int) -> None:
        """From here on, run only a process image that has begun, and any that it shares with."""
        if image not in self.launches.sharers:
            self._wanted = [image]
            for other in self.processes.keys() - {image}:
                self.sandbox.discard(self.processes.pop(other))

    def checkpoint(self) -> Checkpoint:
        """It costs a fork of each process, and later the pages that they change."""
        return Checkpoint(self.place, self._copies_of(self.processes), self.pools.save_shared())

    def restore(self, checkpoint: Checkpoint | None) -> None:
        """Without one, go back to the start."""
        place, processes, shared = checkpoint or (Place(), {}, [])
        for each in {*self.processes.values(), *self._exiting()}:
            self.sandbox.discard(each)
        self._speakers.clear()
        self.sandbox.accesses.clear()
        self.pools.restore_shared(shared)
        self.place, self.processes, self._last_sharer = place, self._copies_of(processes), None

    def forget(self, checkpoint: Checkpoint) -> None:
        for each in checkpoint.processes.values():
            self.sandbox.discard(each)

    def _copies_of(self, processes: dict[int, QemuProcess]) -> dict[int, QemuProcess]:
        copies = {image: self.sandbox.fork(each, image, False) for image, each in processes.items()}
        for each in copies.values():
            self.sandbox.ask(each, OpKind.STOP)
        return copies

    def _write_until(self, chunk: StepChunk, end: int) -> None:
        """C writes the steps between those at which a process starts, forks, ends or waits."""
        if self.place.instruction and self.place.step < end:
            self._write_part(chunk, END_OF_TIME)
        first = self.place.step
        rows, images = chunk.rows[first:end], chunk.images[first:end]
        is_wanted = (
            np.full(len(rows), True) if self._wanted is None else np.isin(images, self._wanted)
        )
        is_special = rows["ending"] != StepEnding.GOES_ON
        is_special[np.unique(images, return_index=True)[1]] = True
        sharing = np.flatnonzero(np.isin(images, list(self.launches.sharers)))
        is_special[sharing[1:][images[sharing[1:]] != images[sharing[:-1]]]] = True
        for index in np.flatnonzero(is_special & is_wanted).tolist():
            self._write_plain(chunk, first + index)
            self._write_part(chunk, END_OF_TIME)
        self._write_plain(chunk, end)

    def _write_plain(self, chunk: StepChunk, end: int) -> None:
        first = self.place.step
        if first >= end:
            return
        images, which = np.unique(chunk.images[first:end], return_inverse=True)
        found = [self.processes.get(each) for each in images.tolist()]
        scripts = np.array([ctypes.addressof(x.script) if x else 0 for x in found], np.uint64)
        c.write_steps(scripts[which], chunk.source, first, end)
        speakers = np.repeat(which, chunk.rows["outputs"][first:end]).tolist()
        self._speakers.extend(filter(None, (found[each] for each in speakers)))
        self.place = Place(self.place.chunk, end)

    def _write_part(self, chunk: StepChunk, until: int) -> None:
        """Write the present step up to an instruction, or with END_OF_TIME all of it."""
        number, index, done = self.place
        step = c.Step.unpack(chunk.rows[index].tobytes())
        process = self._process_for(step)
        if process:
            c.write_step(process.script, chunk.source, index, done, until)
        self.place = (
            Place(number, index + 1) if until == END_OF_TIME else Place(number, index, until)
        )
        if not process or until != END_OF_TIME:
            return
        self._speakers.extend([process] * step.outputs)
        if step.ending == StepEnding.FORKS:
            self._fork(process, step.argument)
        # After a plain exit, a thread that was started may still be on its way.
        elif step.ending and syscalls.name(process.launch.arch, step.argument) != "exit":
            self._end(process)

    def _process_for(self, step: c.Step) -> QemuProcess | None:
        image = step.process_image
        if self._wanted is not None and image not in self._wanted:
            return None
        if image not in self.processes:
            if image in self.launches.parents or (not step.instructions and step.ending):
                return None
            self._exchange(lambda: len(self._exiting()) < MOST_EXITING)
            self.start(image)
        process, watched = self.processes[image], self._watched_images
        process.watch(self._watched if watched is None or image in watched else None)
        if image in self.launches.sharers:
            self._wait_for_sharer(process)
        return process

    def _wait_for_sharer(self, following: QemuProcess) -> None:
        last, self._last_sharer = self._last_sharer, following
        if not last or last is following:
            return
        if not last.is_exiting:
            last.add(OpKind.STOP)
        self._exchange(lambda: last.has_exited or bool(last.answers))
        last.answers.clear()

    def _fork(self, parent: QemuProcess, image: int) -> None:
        if self._wanted is None or image in self._wanted:
            self._exchange(lambda: len(self._exiting()) < MOST_EXITING)
            self.processes[image] = self.sandbox.fork(parent, image, True)

    def _end(self, process: QemuProcess) -> None:
        process.add(OpKind.EXIT)
        process.is_exiting = True
        self.sandbox.send(self.processes.pop(process.image))

    def _exiting(self) -> list[QemuProcess]:
        return [each for each in self.sandbox.processes if each.is_exiting]

    def _exchange(self, until: Callable[[], bool]) -> None:
        def is_done() -> bool:
            while self._speakers and self._speakers[0].outputs:
                op, data = self._speakers.popleft().outputs.popleft()
                if self.show:
                    self.show(op.flags, data)
            return until()

        for each in self.processes.values():
            self.sandbox.send(each)
        self.sandbox.exchange(is_done)
