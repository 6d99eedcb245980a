"""A recording as a list of unpacked chunks, so that damage can get behind the checksums."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from emutrace import cli
from emutrace.format import chunks


class OpenChunk(NamedTuple):
    kind: chunks.ChunkKind
    time: int
    parts: list[bytes]


def opened(path):
    file = chunks.ChunkReader(Path(path))
    return [OpenChunk(chunks.ChunkKind(c.kind), c.time, list(file.parts(c))) for c in file.chunks]


def sealed(open_chunks):
    output = io.BytesIO()
    writer = chunks.ChunkWriter(output)
    for kind, time, parts in open_chunks:
        writer.write(kind, chunks.pack(*parts), time)
    return output.getvalue()


def invoke(*arguments):
    """Run the command line in this process: gives its status, stdout and stderr."""
    streams = [
        io.TextIOWrapper(io.BytesIO(), "utf-8", errors, write_through=True)
        for errors in ("strict", "backslashreplace")
    ]
    with (
        mock.patch("sys.argv", ["emutrace", *arguments]),
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
    ):
        try:
            cli.main()
        except SystemExit as ending:
            if ending.code == 130:  # It was meant for the fuzzer.
                raise KeyboardInterrupt from None
            return ending.code or 0, *(each.buffer.getvalue().decode() for each in streams)
