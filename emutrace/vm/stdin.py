"""A guest's input.

A run repeats only if all its input is there from the start, but a pipe may never end, and may be
meant for a later command. So the guest first gets an empty pipe. Once it has tried to read that and
ours has something, it starts again with what has come.
"""

import fcntl
import math
import os
import select
import stat
import sys
import termios
import time
from collections.abc import Collection
from contextlib import suppress
from io import FileIO
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath
from emutrace.provision.guest_files.cpio import MAX_FILE_BYTES

STDIN = 0
QUIET_SECONDS = 0.5  # A producer that pauses for so long may be waiting for an answer.
FIRST_BYTES, GROWTH = 16 << 20, 8  # For one that never ends.
GRACE_SECONDS = 5
NO_INPUT_READ = "seed {} reads no input, so no seed gets ours: to insist, give --stdin -"

# By descriptor: how much output earlier starts gave, and its digest.
Shown = dict[int, tuple[int, str]]


class Input:
    def __init__(self, timeout: float | None = None) -> None:
        self.content: bytes | None = None  # None is /dev/null.
        self.is_open = False  # More may come from our pipe.
        self.is_private = False  # It is a file that others can't read.
        self.shown: Shown = {}
        self._timeout, self._deadline = timeout or math.inf, math.inf
        self._messages: Collection[str] = ()
        self._can_see_reads, self._began = True, 0.0

    @classmethod
    def open(cls, place: StrPath | None, timeout: float | None) -> "Input":
        """With no place it is ours, unless that is a terminal."""
        opened = cls(timeout)
        if place is None:
            with suppress(OSError):  # It may be closed, or only open for writing as under nohup.
                opened._take_ours()
            return opened
        try:
            with FileIO(STDIN, closefd=False) if place == "-" else FileIO(place) as file:
                opened._take_file(file)
        except OSError as error:
            raise EmutraceError(
                f"cannot read {place} ({error.strerror}): correct --stdin"
            ) from None
        return opened

    def _take_file(self, file: FileIO) -> None:
        mode = os.fstat(file.fileno()).st_mode
        self.content = file.readall()
        self.is_private = stat.S_ISREG(mode) and not mode & stat.S_IROTH

    def _take_ours(self) -> None:
        if sys.__stdin__ is None or os.isatty(STDIN):
            return
        status = os.fstat(STDIN)
        if stat.S_ISREG(status.st_mode):
            if status.st_size > MAX_FILE_BYTES:
                raise _too_much()
            with FileIO(STDIN, closefd=False) as file:
                start = file.tell()
                self._take_file(file)
                file.seek(start)  # It may be the list that a shell's loop is going through.
        elif not os.path.samestat(status, Path(os.devnull).stat()):
            os.read(STDIN, 0)
            self.content, self.is_open = b"", True
            if self.has_news() and _is_empty(status):
                self.content, self.is_open = None, False

    def begin(self, messages: Collection[str], can_see_reads: bool) -> None:
        """For each start of the guest. `messages` grows as it runs."""
        self._messages, self._can_see_reads, self._began = messages, can_see_reads, time.monotonic()
        self._deadline = min(self._deadline, self._began + self._timeout)

    @property
    def was_touched(self) -> bool:
        return bool(self.content) or "input" in self._messages

    @property
    def _has_run_dry(self) -> bool:
        return self.is_open and (not self.content or "drained" in self._messages)

    @property
    def is_awaited(self) -> bool:
        """Whether the guest may be waiting for more, and there is still time for that."""
        may_read = self.was_touched or not self._can_see_reads
        return may_read and self._has_run_dry and time.monotonic() < self._deadline

    @property
    def holds_up_output(self) -> bool:
        """Another start is likely, and might not print the same."""
        is_likely = self.has_news() or (self.is_open and self.was_touched and not self.content)
        return is_likely and time.monotonic() - self._began < GRACE_SECONDS

    @property
    def grace(self) -> float:
        """How long to wait for it when the run is over. A guest that waits skips ahead in time, so
        it gives up long before a real machine would."""
        if self.was_touched and "timeout" in self._messages:
            return math.inf
        return GRACE_SECONDS if self.was_touched and not self.content else 0

    def losses(self) -> tuple[str, ...]:
        return (self.unfinished,) if self.was_touched and self._has_run_dry else ()

    @property
    def unfinished(self) -> str:
        size = len(self.content or b"")
        return (
            f"the input had not ended, so the program got only its first {size:,} bytes: "
            "to wait for its end give --stdin -, and for none --stdin /dev/null"
        )

    def has_news(self, patience: float = 0) -> bool:
        """Whether more has come, or the end."""
        return self.is_open and bool(select.select([STDIN], [], [], patience)[0])

    def gather(self, seconds: float) -> None:
        """Take what comes without a pause, for so long at most."""
        content = bytearray(self.content or b"")
        most, deadline = max(FIRST_BYTES, GROWTH * len(content)), time.monotonic() + seconds
        while len(content) < most and self.has_news(QUIET_SECONDS):
            try:
                piece = os.read(STDIN, min(1 << 20, most - len(content)))
            except OSError as error:
                raise EmutraceError(
                    f"cannot read our input ({error.strerror}): give the program's with --stdin"
                ) from None
            content += piece
            self.is_open = bool(piece)
            if len(content) > MAX_FILE_BYTES:
                raise _too_much()
            if time.monotonic() > deadline:
                break
        self.content = bytes(content)


def _is_empty(status: os.stat_result) -> bool:
    if stat.S_ISCHR(status.st_mode):
        return False
    return not any(fcntl.ioctl(STDIN, termios.FIONREAD, bytes(4)))


def _too_much() -> EmutraceError:
    return EmutraceError("the input has 4 GiB or more, too much for a guest's memory: give it less")
