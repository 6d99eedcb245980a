"""Reads and writes the headers of records. plugins/wire.h defines them, and their payloads."""

import struct
from collections.abc import Iterator

from emutrace.base import c
from emutrace.base.c import RecordKind
from emutrace.syscalls.capture import Key, Withheld

# What acting on a note raises if a guest has overwritten it.
NONSENSE = (LookupError, ValueError, struct.error)

WORD = struct.Struct("<I")
BLOCK_NOTE = c.BlockNote.packer()
STATE_PIECE = 16384  # The bytes in one record.


def header(kind: int, detail: int, words: int = 0) -> int:
    bits = min(kind, RecordKind.ESCAPE) << c.KIND_SHIFT
    if kind > RecordKind.ESCAPE:
        bits |= kind - c.FIRST_LATER_EVENT << c.LATER_KIND_SHIFT
    return c.RECORD_FLAG | bits | detail << c.DETAIL_SHIFT | words


ASKS_START = header(RecordKind.GAP, c.GAP_ASKS_START)
ASKS_STOP = header(RecordKind.GAP, c.GAP_ASKS_STOP)


def splice(state: bytes) -> bytes:
    """Give the records that make the engine go on from a saved state."""
    out = bytearray()
    for at in range(0, len(state), STATE_PIECE):
        piece = state[at : at + STATE_PIECE]
        padded = piece + bytes(-len(piece) % WORD.size)
        out += WORD.pack(header(RecordKind.DATA, c.DATA_OF_STATE, 1 + len(padded) // WORD.size))
        out += WORD.pack(len(piece)) + padded
    return bytes(out + WORD.pack(header(RecordKind.GAP, c.GAP_RESTORES)))


def records(words: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Give the kind, detail and payload of each record in a row that holds no block ids."""
    at, escape, lengths, details = 0, RecordKind.ESCAPE.value, c.RECORD_MAX_WORDS, c.WIDE_DETAILS
    kind_shift, detail_shift = c.KIND_SHIFT, c.DETAIL_SHIFT
    while at + 4 <= len(words):
        (header,) = WORD.unpack_from(words, at)
        start, at = at + 4, at + 4 + 4 * (header & lengths)
        kind, detail = header >> kind_shift & escape, header >> detail_shift & details
        if kind == escape:
            later, detail = divmod(detail, c.LATER_DETAILS + 1)
            kind = c.FIRST_LATER_EVENT + later
        yield kind, detail, words[start:at]


def captured(words: bytes) -> Iterator[tuple[Key, bytes]]:
    """Give the guest's memory that a syscall's DATA records hold."""
    for _, detail, payload in records(words):
        argument, rest = divmod(detail, 1 << c.DATA_ARGUMENT_SHIFT)
        key = argument, c.CaptureSize(rest >> c.DATA_SIZE_SHIFT), bool(rest & 1)
        (size,) = WORD.unpack_from(payload)
        yield key, Withheld() if size == c.DATA_WITHHELD else payload[WORD.size :][:size]
