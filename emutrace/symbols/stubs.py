"""Recognizes the glue that linkers and compilers put between a caller and its callee."""

import re

from emutrace.symbols.elf import Elf
from emutrace.symbols.model import NO_LIMIT, Function, Span
from emutrace.text import from_guest

SECTIONS = {b".plt", b".iplt", b".plt.got", b".plt.sec", b".plt.bnd", b".glue_7", b".glue_7t"}

NAMES = re.compile(
    rb"""
      __x86_(indirect_(call_|jump_)?thunk\w*|return_thunk)  # Spectre mitigations
    | __llvm_(external_)?retpoline_\w+
    | __s390_indirect_jump\w*
    | __(x86|i686)\.get_pc_thunk\.\w+
    | __riscv_(save|restore)_\d+
    | __.+_(veneer|from_thumb|from_arm)                     # GNU ld
    | __erratum_\d+_veneer_\d+ | e843419@.+
    | __(AArch64|ARM|Thumb)\w{1,20}Thunk_.*                 # lld
    | __CortexA\d+_[0-9A-F]+
    | .+-tramp\d+                                           # Go's linker
    """,
    re.VERBOSE,
)


def is_stub_name(name: bytes) -> bool:
    return NAMES.fullmatch(name) is not None


class StubSections:
    """Each procedure linkage table counts as one stub, named after its section."""

    def __init__(self, elf: Elf) -> None:
        by_name = {s.name: s for s in elf.sections if s.name in SECTIONS and s.is_code and s.size}
        self._spans = [
            Span(s.address, s.address + s.size, Function(from_guest(s.name), s.address, stub=True))
            for s in sorted(by_name.values(), key=lambda s: s.address)
        ]

    def span_at(self, address: int) -> Span:
        start = 0
        for span in self._spans:
            if address < span.end:
                return span if address >= span.start else Span(start, span.start)
            start = span.end
        return Span(start, NO_LIMIT)
