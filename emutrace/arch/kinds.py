"""What kind of work an instruction does, judged by its text in Capstone's disassembly."""

import re
from collections.abc import Sequence
from enum import IntFlag
from functools import cache
from typing import NamedTuple

BATCH = 256
_CONSTANT = re.compile(r"0x[0-9a-f]+")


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


def kinds_of(arch: str, instruction_set: int, instructions: Sequence[bytes]) -> list[int]:
    grammar = GRAMMARS[arch][instruction_set]
    known = _known_kinds(grammar)
    distinct = list(set(instructions) - known.keys())
    # Without their constants, few texts are left to match.
    texts = _CONSTANT.sub("0x", "\n".join(_disassemble(grammar, distinct))).splitlines()
    tests = [(int(k), re.compile(each).match) for k, each in zip(Kind, grammar[2:], strict=True)]
    by_text = {text: sum(kind for kind, matches in tests if matches(text)) for text in set(texts)}
    known.update(zip(distinct, map(by_text.__getitem__, texts), strict=True))
    return [known[each] for each in instructions]


@cache
def _known_kinds(grammar: Grammar) -> dict[bytes, int]:
    """Runs that are compared share much of their code."""
    return {}


def _disassemble(grammar: Grammar, instructions: Sequence[bytes]) -> list[str]:
    """In batches, since a call of Capstone costs several times what an instruction does."""
    import capstone  # type: ignore[import-untyped]

    mode = sum(getattr(capstone, f"CS_MODE_{name}") for name in grammar.modes.split())
    decode = capstone.Cs(getattr(capstone, f"CS_ARCH_{grammar.arch}"), mode).disasm_lite
    size = 1 if grammar.modes == "THUMB" else BATCH  # Its `it` changes how the next ones read.
    texts: list[str] = []
    while batch := instructions[len(texts) : len(texts) + size]:
        done = len(texts)
        for raw, found in zip(batch, decode(b"".join(batch), 0), strict=False):
            if found[1] != len(raw):
                break
            texts.append(f"{found[2]} {found[3]}")
        if len(texts) - done < len(batch):
            texts.append(f"? {instructions[len(texts)].hex()}")
    return texts
