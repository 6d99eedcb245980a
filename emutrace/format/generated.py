"""What a process generated, and when it rewrote it: enough to apply a JIT's map afterwards.

Time here is the id of the next block to be defined, since ids rise in the order of translation.
"""

import re
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from emutrace.format.chunks import ChunkKind
from emutrace.format.reader import RecordingReader
from emutrace.format.shapes import Word


class Change(NamedTuple):
    """Bytes of one page had changed, and some of them had run. With none, the same bytes were
    written again."""

    time: Word
    address: int  # Of the first.
    mask: Annotated[str, re.compile("[0-9a-f]{1,1024}").fullmatch]  # A bit for each byte.

    @classmethod
    def in_page(cls, time: int, page: int, mask: int) -> "Change":
        first = (mask & -mask).bit_length() - 1
        return cls(time, page + first, f"{mask >> first:x}")


@dataclass
class CodeHistory:
    process_image: Word
    pid: Word
    parent: Word = 0  # The process image that it is a fork of.
    began: Word = 0
    blocks: list[Word] = field(default_factory=list)  # Those that it translated itself.
    changes: list[Change] = field(default_factory=list)


def histories_in(reader: RecordingReader) -> list[CodeHistory] | None:
    """None for a recording that was cut off, or is of a machine or of an older release."""
    histories: list[CodeHistory] | None = reader.last_json(ChunkKind.GENERATED, list[CodeHistory])
    if any(max(each.blocks, default=0) >= reader.code.block_count for each in histories or ()):
        raise reader.file.damage(reader.file.of_kind(ChunkKind.GENERATED)[-1])
    return histories
