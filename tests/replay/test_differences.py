"""A replay that goes another way says where."""

from pathlib import Path

import pytest

from emutrace.format.chunks import ChunkKind, ChunkReader, ChunkWriter, pack
from tests.support import PROGRAMS, cli

SOURCE = PROGRAMS / "replay/choice.c"


def tamper(old, new):
    reader = ChunkReader(Path("trace.emutrace"))
    stored = reader.path.read_bytes()
    with Path("tampered.emutrace").open("wb") as output:
        writer = ChunkWriter(output)
        for chunk in reader.chunks:
            payload = stored[chunk.offset :][: chunk.size]
            if chunk.kind == ChunkKind.INPUTS:
                payload = pack(*(each.replace(old, new) for each in reader.parts(chunk)))
            writer.write(ChunkKind(chunk.kind), payload, chunk.time)


@pytest.mark.parametrize(
    ("word", "comment", "what"),
    [(b"tampered", "branch", "it goes to 0x"), (b"replaced", "write", "it writes other bytes")],
)
def test_a_tampered_input(build, word, comment, what):
    done = cli("record", "--no-export", build("replay/choice.c", "x86_64", "-w"), input="recorded")
    assert (done.returncode, done.stdout) == (0, "recorded")
    tamper(b"recorded", word)
    done = cli("replay", "--no-export", "tampered.emutrace")
    line = SOURCE.read_text().partition(f"/* {comment} */")[0].count("\n") + 1
    assert (done.returncode, done.stdout) == (125, "")
    assert f" main at {SOURCE}:{line}: {what}" in done.stderr
