"""Parses signatures.tsv and structs.tsv, whose first lines explain the notation."""

from functools import cache
from struct import Struct
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.syscalls.tables import applies, rows

# 64-bit values, which take two registers of a 32-bit guest.
WIDE = {"i64", "hex64"}
# 64-bit values that take two registers on every guest, wherever they start.
HALVES = {"low_high", "high_low"}

WORD_CODES = {32: str.maketrans("lL", "iI"), 64: str.maketrans("lL", "qQ")}
BYTE_ORDERS = {"little": "<", "big": ">"}


class Type(NamedTuple):
    kind: str
    detail: str  # What stood in parentheses: a group of constants, or a parameter's name.
    entries: str  # What stood in brackets.
    direction: str  # "<", ">" or "<>" for a pointer, else empty.
    needs: str  # What followed the question mark.


class Parameter(NamedTuple):
    name: str
    register: int
    type: Type


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    result: Type

    def register(self, name: str) -> int:
        return next(each.register for each in self.parameters if each.name == name)


class StructFields(NamedTuple):
    struct: Struct
    fields: tuple[tuple[str, Type], ...]


class Catalog:
    """The signatures and structs of one architecture. Each is parsed when it is asked for."""

    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self._classes: dict[str, list[str]] = {}
        self._lines: dict[str, dict[str, list[str]]] = {}
        classes: list[str] = []
        for labels, *columns in rows("signatures"):
            if labels[0] == "[":
                classes = labels[1:-1].split()
                continue
            for label in labels.split():
                if selected := applies(label, arch):
                    name, _, commands = selected.partition("/")
                    self._classes[name] = classes
                    variants = self._lines.setdefault(name, {})
                    for command in commands.split(","):
                        variants[command] = columns
        self._structs = {applies(label, arch): columns for label, *columns in rows("structs")}

    def signatures(self, name: str) -> dict[str, Signature]:
        """Give a syscall's signatures by command, the general one under ""; none if unknown."""
        base = self._base(name)
        time64 = base != name and name.endswith("time64")
        variants = self._lines.get(base, {})
        return {command: self._parse(time64, *columns) for command, columns in variants.items()}

    def classes(self, name: str) -> list[str]:
        return self._classes.get(self._base(name), [])

    def layout(self, name: str) -> StructFields:
        codes, *fields = self._structs[name]
        return StructFields(self.struct(codes), tuple(map(_parse_field, "".join(fields).split())))

    def struct(self, codes: str) -> Struct:
        """Compile a format in the guest's byte order, with "l" and "L" as its word."""
        arch = self.arch
        return Struct(BYTE_ORDERS[arch.byte_order] + codes.translate(WORD_CODES[arch.bits]))

    def _base(self, name: str) -> str:
        if name in self._lines:
            return name
        if name.endswith("time64"):  # futex_time64, clock_gettime64
            return name.removesuffix("64").removesuffix("_time")
        return name.removesuffix("32")

    def _parse(self, time64: bool, words: str = "", result: str = "long") -> Signature:
        parameters = []
        register = 0
        for word in (words.replace("spec", "spec64") if time64 else words).split():
            name, type_ = _parse_field(word)
            split = self.arch.bits == 32 and type_.kind in WIDE and not type_.direction
            if split and self.arch.aligns_pairs:
                register += register % 2
            if name != "_":
                parameters.append(Parameter(name, register, type_))
            register += 2 if split or type_.kind in HALVES else 1
        return Signature(tuple(parameters), parse_type(result))


@cache
def parse_type(text: str) -> Type:
    bare = text.lstrip("<>")
    kind, _, needs = bare.partition("?")
    kind, _, entries = kind.partition("[")
    kind, _, detail = kind.partition("(")
    return Type(kind, detail[:-1], entries[:-1], text.removesuffix(bare), needs)


@cache
def _parse_field(word: str) -> tuple[str, Type]:
    name, _, text = word.partition(":")
    return name, parse_type(text)
