"""Keeps variables' values out of a program's recording, and puts them back. See holes.c."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from emutrace.base import c, native
from emutrace.format.shapes import require

if TYPE_CHECKING:
    from emutrace.format.events import Words

Bytes = NDArray[np.uint8]


class HoleMaker:
    """Each method changes the bytes that it is given. Holes name a variable by its position."""

    def __init__(self, variables: Mapping[str, str], public: Iterable[str]) -> None:
        """What is in the `public` texts is no secret, unless it is a whole value."""
        row, texts = b"", []
        for number, (name, value) in enumerate(variables.items()):
            text, size = os.fsencode(f"{name}={value}\0"), len(os.fsencode(value))
            needs_name = size < c.LEAST_PIECE or is_path(value)
            for is_reversed in (False,) if needs_name else (False, True):
                start, row = len(row), row + (text[::-1] if is_reversed else text)
                first = start + 1 if is_reversed else len(row) - 1 - size
                texts.append(
                    (start, first, first + size, len(row), number, is_reversed, needs_name)
                )
        known = os.fsencode("\0".join(public))
        self.longest = max((len(os.fsencode(f"{n}={v}")) for n, v in variables.items()), default=0)
        tables = np.array(texts, c.SoughtText.dtype), np.zeros(len(row), c.SoughtGram.dtype)
        self._borrowed = (row, known, tables)
        self._state = state = c.HoleMaker(native.address_of(row))
        state.texts, state.grams = (each.ctypes.data for each in tables)
        state.public, state.public_size = native.address_of(known), len(known)
        c.index_texts(state, len(texts))

    def __del__(self) -> None:
        state = self._state
        for owner in (state, state.inputs, state.sent, state.received):
            for vector in native.vectors_of(owner):
                c.engine_free_items(vector.items)

    def hide_in_events(self, words: "Words") -> None:
        c.hide_in_events(self._state, words, len(words))

    def hide_in_ops(self, ops: NDArray[np.void], data: Bytes) -> bytes:
        c.hide_in_ops(self._state, ops, len(ops), data)
        return self._state.holes.take().tobytes()

    def hide_in_path(self, path: str) -> str:
        """As in a program, since its files go by their paths."""
        pieces = self.hide_in_file([os.fsencode(path)], is_program=True)
        return os.fsdecode(b"".join(piece for piece, _ in pieces))

    def hide_in_file(self, pieces: Iterable[bytes], is_program: bool) -> Iterable[list[bytes]]:
        """Give each piece, and its holes."""
        rest = iter(pieces)
        piece, carried = next(rest, b""), np.empty(0, c.Hole.dtype)
        while size := len(piece):
            following = next(rest, b"")
            data = np.frombuffer(bytearray(piece + following[: self.longest]), np.uint8)
            c.hide_in_file(self._state, data, size, len(data), is_program)
            holes = np.concatenate([carried, self._state.holes.take()])
            ends = holes["offset"] + holes["size"]
            carried, beyond = holes[ends > size], ends[ends > size] - size
            carried["start"] += carried["size"] - np.minimum(beyond, carried["size"])
            carried["size"] = np.minimum(beyond, carried["size"])
            carried["offset"] = beyond - carried["size"]
            holes["size"] = np.minimum(ends, size) - np.minimum(holes["offset"], size)
            yield [data[:size].tobytes(), holes[holes["size"] > 0].tobytes()]
            piece = data[size:].tobytes() + following[self.longest :]


def is_path(value: str) -> bool:
    """Such as a key's file, or PATH. The program may well come upon it in another way."""
    return value.startswith("/") and os.access(value.partition(":")[0], os.F_OK)


def filled(data: bytes, holes: bytes, values: Sequence[bytes | None]) -> bytes:
    """The stars stay where a value is None."""
    require(len(holes) % c.Hole.dtype.itemsize == 0)
    rows = np.frombuffer(holes, c.Hole.dtype)
    if not (len(rows) and any(values)):
        return data
    require(rows["size"].sum(dtype=np.uint64) <= len(data))
    whole, sources = bytearray(data), [each and each + each[::-1] for each in values]
    for offset, size, variable, start in rows.tolist():
        require(variable < len(sources) and offset + size <= len(whole))
        if source := sources[variable]:
            require(start + size <= len(source))
            whole[offset : offset + size] = source[start : start + size]
    return bytes(whole)
