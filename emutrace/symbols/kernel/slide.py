"""Works out how far a running kernel is from where it was linked."""

from collections.abc import Iterator, Sequence
from mmap import mmap

from emutrace.arch.base import KernelQuirks
from emutrace.base.intervals import ADDRESS_SPACE

MIN_BYTES = 16


class SlideFinder:
    """A slide is a multiple of a large step, so a block can come from only a few places."""

    def __init__(self, machine: KernelQuirks, parts: Sequence[range], code: bytes | mmap) -> None:
        self._machine, self._parts = machine, parts
        self._code = code  # The bytes of each part, one after another.

    def slide_of(self, address: int, block: bytes) -> int | None:
        # Early on, the kernel runs at its physical address, which says nothing of the slide.
        if len(block) < MIN_BYTES or address < self._machine.lowest_address:
            return None
        for origin, offset in self._origins(address):
            if self._code[offset : offset + len(block)] == block:
                # A common sequence may fit here by chance, when its true place was patched.
                is_unique = self._code.find(block, 0) == offset > self._code.find(block, offset + 1)
                return (address - origin) % ADDRESS_SPACE if is_unique else None
        return None

    def _origins(self, address: int) -> Iterator[tuple[int, int]]:
        step, offset = self._machine.slide_step, 0
        for part in self._parts:
            for skip in range((address - part.start) % step, len(part), step):
                yield part.start + skip, offset + skip
            offset += len(part)
