"""Passes a guest program's output on to ours, and its console's to a file."""

import os
import select
import sys

from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.vm.emulator import Emulator
from emutrace.vm.stdin import Shown

STDOUT, STDERR = 1, 2
PIECES_IN_A_TURN = 64
PATIENCE_SECONDS = 0.05
STARTED_AGAIN = (
    "the program was started again with its input, and printed something else, so its output "
    "starts again too: to avoid that, give --stdin -"
)


def require_streams() -> None:
    """The number of a closed one has gone to some file of ours, which must not get the output."""
    for name, stream in (("stdout", sys.__stdout__), ("stderr", sys.__stderr__)):
        if stream is None:
            raise EmutraceError(
                f"{name} is closed, so the program's output has nowhere to go: send it to /dev/null"
            )


class Relay:
    """A reader that stalls holds up neither the guest nor our timeout."""

    def __init__(
        self, emulator: Emulator, log: Output | None, is_silent: bool, shown: Shown, remark: Remark
    ) -> None:
        self._emulator, self._log, self._shown, self._remark = emulator, log, shown, remark
        self._streams = {} if is_silent else {STDOUT: emulator.out, STDERR: emulator.errors}
        self.is_cut = False  # Nobody reads it any more.
        if log:
            log.publish()

    def pass_on(self, patience: float = 0) -> None:
        try:
            while self._log and (more := self._emulator.console.take(1 << 20)):
                self._log.write(more)
            for descriptor, stream in self._streams.items():
                if descriptor in self._shown and stream.size >= self._shown[descriptor][0]:
                    self._skip_what_was_shown(descriptor)
                for _ in range(0 if descriptor in self._shown else PIECES_IN_A_TURN):
                    if not (stream.has_more and select.select([], [descriptor], [], patience)[1]):
                        break
                    piece = stream.take(select.PIPE_BUF)  # So much always fits.
                    while piece:
                        piece = piece[os.write(descriptor, piece) :]
        except BrokenPipeError:
            self.is_cut = True
        except OSError as error:
            raise EmutraceError(
                f"cannot pass on the program's output ({error.strerror}): send it elsewhere"
            ) from None

    def _skip_what_was_shown(self, descriptor: int) -> None:
        stream, (size, digest) = self._streams[descriptor], self._shown.pop(descriptor)
        if stream.digest(size) == digest:
            stream.taken = size
        else:
            self._remark(STARTED_AGAIN)

    def give_up(self) -> None:
        """The guest will start again."""
        for descriptor, stream in self._streams.items():
            if stream.taken:
                self._shown[descriptor] = stream.taken, stream.digest(stream.taken)

    def finish(self) -> None:
        """Wait for the reader, unless we are interrupted."""
        for descriptor in list(self._shown):
            self._skip_what_was_shown(descriptor)
        self.pass_on()
        while not (self.is_cut or self._emulator.interrupted_by) and any(
            each.has_more for each in self._streams.values()
        ):
            self.pass_on(PATIENCE_SECONDS)
            self._emulator.poll()
