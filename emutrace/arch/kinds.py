"""What kind of work an instruction does, judged by its text in Capstone's disassembly."""

import re
from collections.abc import Callable
from enum import IntFlag
from functools import cache
from typing import NamedTuple


class Kind(IntFlag):
    BRANCH = 1  # Calls and returns too.
    DECISION = 2  # A branch that may lead to more than one place, other than a return.
    LOAD = 4
    STORE = 8
    VECTOR = 16
    ATOMIC = 32


class Grammar(NamedTuple):
    """Capstone's names for an instruction set, and a pattern for each Kind, in their order.

    They match at the start of "mnemonic operands", or of "? HEX" for what Capstone can't decode.
    """

    arch: str
    modes: str
    branch: str
    decision: str
    load: str
    store: str
    vector: str
    atomic: str


_X86_PREFIX = r"(?:(?:bnd|notrack|lock|rep\w*) )*"
_X86 = (
    rf"{_X86_PREFIX}(j|call|i?ret|loop)",
    rf"{_X86_PREFIX}(j(?!mp)|loop|(jmp|call) (?!0x|\d))",
    rf"{_X86_PREFIX}(pop|ret|leave|(?!lea|nop|prefetch)\w+ .*, [^,]*\["
    r"|(?!lea|nop|prefetch|v?mov|set|stos|fi?st|fnst|f?xsave)\w+ [^,]*\[)",
    rf"{_X86_PREFIX}(push|call|(?!cmp |cmps|test|bt |nop|prefetch|jmp|i?div|i?mul|f?xrstor"
    r"|v?ldmx|f(?!i?st|nst|xsave))\w+ [^,]*\[)",
    r"(?!\w+s[sd] |v?cvtt?s|v?mov[dq] ).*\b[xyz]?mm\d",
    r"lock |xchg .*\[|[lms]fence",
)
_IF = "(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
_ARM = (
    rf"(b|bl|blx|bx){_IF}?(\.w)? |cbn?z|tb[bh]|(pop|ldm).*pc|(ldr|mov|add)\S* pc,",
    rf"(b|bl|bx){_IF}(\.w)? |cbn?z|tb[bh]|bl?x (?!lr|#)|pop{_IF}.*pc|(ldr|add)\S* pc, (?!\[sp)",
    r"v?(ld|pop)",
    r"v?(st|push)",
    r"v(ld|st)[1-4]|v.*\bq\d|v\w+\.[isup]?\d+ d\d+, d",
    r"(ldr|lda|str|stl)ex|dmb",
)
_A64_UPDATE = r"cas|swp|(ld|st)(add|clr|eor|set|[su]m(ax|in))"

GRAMMARS = {
    "x86_64": (Grammar("X86", "64", *_X86),),
    "i386": (Grammar("X86", "32", *_X86),),
    "arm": (Grammar("ARM", "ARM", *_ARM), Grammar("ARM", "THUMB", *_ARM)),
    "aarch64": (
        Grammar(
            *("ARM64", "ARM"),
            r"b[ .]|bl |bl?r(a[ab]z?)? |e?ret|[ct]bn?z",
            r"b\.|bl?r(a[ab]z?)? |[ct]bn?z",
            rf"ld|{_A64_UPDATE}",
            rf"st|dc zva|{_A64_UPDATE}",
            r".*\b([vzp]\d+\.|q\d+\b)",
            rf"lda?x[rp]|stl?x[rp]|ldap?r|stlr|dmb|{_A64_UPDATE}",
        ),
    ),
    "riscv64": (
        Grammar(
            *("RISCV", "RISCV64 RISCVC"),
            r"(c\.)?(b(eq|ne|lt|ge|le|gt)|j|[ms]?ret)",
            r"(c\.)?(b(eq|ne|lt|ge|le|gt)|(jr|jalr) (?!ra\b))",
            r"(c\.)?f?l[bhwd]|lr\.|amo|\? [08]7",
            r"(c\.)?f?s[bhwd](sp)? |sc\.|amo|\? [2a]7",
            r"\? [5d082a]7",
            r"lr\.|sc\.|amo|fence",
        ),
    ),
    "s390x": (
        Grammar(
            *("SYSZ", "BIG_ENDIAN"),
            r"[jb]|cl?g?[ir][jb]",
            r"j(?!g? )|b(?!r %r14|rasl? )|cl?g?[ir][jb]",
            r"(?!st|la[ey]? |[jb]|mvi|mvg?hi|vst|s[lr][lad]|rll|pfd)\w+ .*\(|l(?!arl)\w*rl ",
            r"v?st|mv|[xon][ci] |al?g?si |cs[gy]? |cds|la[anox]",
            r"v",
            r"cs[gy]? |cds|la[anox]",
        ),
    ),
}


@cache
def kind_finder(arch: str, instruction_set: int) -> Callable[[bytes], int]:
    """Give a function from one instruction to its Kinds."""
    import capstone  # type: ignore[import-untyped]

    grammar = GRAMMARS[arch][instruction_set]
    mode = sum(getattr(capstone, f"CS_MODE_{name}") for name in grammar.modes.split())
    decode = capstone.Cs(getattr(capstone, f"CS_ARCH_{grammar.arch}"), mode).disasm_lite
    tests = [(int(k), re.compile(each).match) for k, each in zip(Kind, grammar[2:], strict=True)]

    @cache
    def kind_of(instruction: bytes) -> int:
        texts = (f"{mnemonic} {operands}" for _, _, mnemonic, operands in decode(instruction, 0))
        text = next(texts, None) or f"? {instruction.hex()}"
        return sum(kind for kind, matches in tests if matches(text))

    return kind_of
