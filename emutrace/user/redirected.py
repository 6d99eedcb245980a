"""Traces a program with files in place of our standard streams."""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath
from emutrace.base.text import Remark
from emutrace.user.options import Launch, RunOptions
from emutrace.user.run import trace


def trace_redirected(
    options: RunOptions,
    launch: Launch,
    stdin: StrPath | None,
    stdout: IO[bytes],
    stderr: IO[bytes],
    remark: Remark,
) -> RecordedRun:
    """The guest inherits our descriptors, so those are swapped until it has ended."""
    remarks: list[str] = []
    try:
        with ExitStack() as undo:
            source = undo.enter_context(_open_input(stdin))
            for stream in (sys.stdout, sys.stderr):
                with suppress(AttributeError, ValueError):
                    stream.flush()
            for number, file in enumerate((source, stdout, stderr)):
                saved = os.dup(number)
                undo.callback(os.close, saved)
                undo.callback(os.dup2, saved, number)
                os.dup2(file.fileno(), number)
            return trace(options, remarks.append, launch).recording
    finally:
        for text in remarks:
            remark(text)


def _open_input(place: StrPath | None) -> IO[bytes]:
    path = Path(place or os.devnull)
    if place and not path.is_file():
        raise EmutraceError(
            f"{path} is no regular file, and each run must read it: correct --stdin"
        )
    return path.open("rb")
