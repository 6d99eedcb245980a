"""Write `emutrace.base.c` and its stub from the library's DWARF. setup.py runs this.

The layouts are those that the compiler chose, and no C is parsed. base/native.py says how the
names are spelled, and turns the tables that are written here into classes and functions.
"""

import keyword
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DWARFInfo
from elftools.elf.elffile import ELFFile

HEADING = '"""What the C defines. The build writes this file: see native.py."""\n'
MODULE = """
from emutrace.base.native import lazy_definitions

__getattr__ = lazy_definitions(globals(), {enums}, {structs}, {functions})
"""
STUB = """
import ctypes
import enum
import typing

from emutrace.base import native
"""
QUALIFIERS = {f"DW_TAG_{each}_type" for each in ("const", "volatile", "restrict", "atomic")}
VECTOR = -1  # As a length.
BOOLEAN, FLOAT, SIGNED = 2, 4, (5, 6)  # As values of DW_AT_encoding.


class CType(NamedTuple):
    name: str  # Of a ctypes class, or of one of our structs.
    lengths: tuple[int, ...] = ()  # If it is an array, innermost first.

    def annotation(self) -> str:
        if VECTOR in self.lengths:
            return "native.Vector"
        if self.name == "c_char" and len(self.lengths) == 1:
            return "bytes"
        if self.lengths:
            item = f"ctypes.{self.name}" if self.name.startswith("c_") else self.name
            return "ctypes.Array[" * len(self.lengths) + item + "]" * len(self.lengths)
        others = {"c_bool": "bool", "c_char": "bytes", "c_float": "float", "c_double": "float"}
        return others.get(self.name, "int" if self.name.startswith("c_") else self.name)


def value(entry: DIE, attribute: str, default: Any = None) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return found.value if found else default


def name_of(entry: DIE) -> str:
    name: str = value(entry, "name", b"").decode()
    return name + "_" * keyword.iskeyword(name)


def class_name(entry: DIE) -> str:
    return "".join(word.capitalize() for word in name_of(entry).split("_"))


def children(entry: DIE, tag: str) -> list[DIE]:
    return [each for each in entry.iter_children() if each.tag == f"DW_TAG_{tag}"]


def type_of(entry: DIE) -> CType | None:
    """Give None for void, and for what Python isn't shown, such as a union."""
    if "DW_AT_type" not in entry.attributes or "DW_AT_bit_size" in entry.attributes:
        return None
    kind = entry.get_DIE_from_attribute("DW_AT_type")
    if kind.tag in QUALIFIERS or kind.tag in ("DW_TAG_typedef", "DW_TAG_enumeration_type"):
        return type_of(kind)
    if kind.tag == "DW_TAG_pointer_type":
        return CType("c_void_p")
    if kind.tag == "DW_TAG_structure_type" and name_of(kind):
        return CType(class_name(kind))
    if [name_of(each) for each in children(kind, "member")] == ["items", "count", "capacity"]:
        item = type_of(children(kind, "member")[0].get_DIE_from_attribute("DW_AT_type"))
        return item and CType(item.name, (VECTOR,))
    if kind.tag == "DW_TAG_array_type" and (item := type_of(kind)):
        ranges = reversed(children(kind, "subrange_type"))
        lengths = (value(each, "count", value(each, "upper_bound", -1) + 1) for each in ranges)
        return CType(item.name, (*item.lengths, *lengths))
    if kind.tag != "DW_TAG_base_type" or (bits := 8 * value(kind, "byte_size")) > 64:
        return None
    encoding = value(kind, "encoding")
    if encoding in (BOOLEAN, FLOAT) or name_of(kind) == "char":
        return CType(f"c_{name_of(kind).strip('_').lower()}")
    return CType(f"c_int{bits}" if encoding in SIGNED else f"c_uint{bits}")


def definitions(dwarf: DWARFInfo, sources: set[Path]) -> Iterator[tuple[str, DIE]]:
    """Give what our own files define at their top level, once each, with its place."""
    seen = set()
    for unit in dwarf.iter_CUs():
        table = dwarf.line_program_for_CU(unit)
        assert table
        folders = [b".", *table["include_directory"]]
        paths = (folders[each.dir_index] + b"/" + each.name for each in table["file_entry"])
        files = {at: Path(os.path.relpath(os.fsdecode(path))) for at, path in enumerate(paths, 1)}
        for entry in unit.get_top_DIE().iter_children():
            file = files.get(value(entry, "decl_file"))
            if file in sources and not value(entry, "declaration"):
                place = f"{file}:{value(entry, 'decl_line')}"
                if (key := (place, value(entry, "decl_column"), name_of(entry))) not in seen:
                    seen.add(key)
                    yield place, entry


class Bindings:
    def __init__(self) -> None:
        self.constants: dict[str, int] = {}
        self.tables: dict[str, dict[str, object]] = {"enums": {}, "structs": {}, "functions": {}}
        self.stub = [HEADING, STUB]
        self._places: dict[str, str] = {}

    def _declare(self, name: str, place: str, head: str, body: Iterable[str] = ()) -> None:
        if self._places.setdefault(name, place) != place:
            raise SystemExit(f"{self._places[name]} and {place} both define {name}: rename one")
        self.stub += [f"{head}  # {place}\n", *(f"    {line}\n" for line in body)]

    def add_enum(self, place: str, entry: DIE) -> None:
        values = {name_of(each): value(each, "const_value") for each in entry.iter_children()}
        if not (name := class_name(entry)):
            self.constants |= values
            for each, number in values.items():
                self._declare(each, place, f"{each}: typing.Final = {number}")
            return
        shared = os.path.commonprefix([each[:-1] for each in values])  # noqa: RUF071
        prefix = shared.rfind("_") + 1
        members = tuple((each[prefix:], number) for each, number in values.items())
        base = "IntFlag" if name.endswith("Flag") else "IntEnum"
        self.tables["enums"][name] = (base, members)
        body = (f"{each} = {number}" for each, number in members)
        self._declare(name, place, f"class {name}(enum.{base}):", body)

    def add_struct(self, place: str, entry: DIE, known: set[str]) -> None:
        name, fields, typed, given = class_name(entry), [], [], ["_self", "/"]
        for each in children(entry, "member"):
            kind = type_of(each)
            if kind and (kind.name.startswith("c_") or kind.name in known):
                fields.append((name_of(each), value(each, "data_member_location"), *kind))
                typed.append(f"{name_of(each)}: {kind.annotation()}")
                is_array = "Array" in kind.annotation()
                given.append(f"{name_of(each)}: object = ..." if is_array else f"{typed[-1]} = ...")
        self.tables["structs"][name] = (value(entry, "byte_size"), tuple(fields))
        init = f"def __init__({', '.join(given)}) -> None: ..."
        self._declare(name, place, f"class {name}(native.Struct):", (*typed, init))

    def add_function(self, place: str, entry: DIE) -> None:
        name, result, kinds, typed = name_of(entry), type_of(entry), [], []
        for each in children(entry, "formal_parameter"):
            if not (kind := type_of(each)):
                raise SystemExit(f"{place}: Python can't pass {name_of(each)}: take a pointer")
            kinds.append(kind.name)
            annotation = "native.Pointer" if kind.name == "c_void_p" else kind.annotation()
            typed.append(f"{name_of(each)}: {annotation}")
        self.tables["functions"][name] = (result and result.name, tuple(kinds))
        parameters = ", ".join([*typed, "/"] if typed else [])
        returned = result and result.annotation()
        self._declare(name, place, f"def {name}({parameters}) -> {returned}: ...")

    def module(self) -> str:
        constants = (f"{name} = {number}\n" for name, number in self.constants.items())
        return "".join((HEADING, MODULE.format(**self.tables), *constants))


def write_bindings(library: Path, sources: Iterable[str], module: Path) -> None:
    bindings = Bindings()
    with library.open("rb") as file:
        elf = ELFFile(file)
        (symbols,) = elf.iter_sections("SHT_DYNSYM")
        exported = {each.name for each in symbols.iter_symbols()}  # type: ignore[attr-defined]
        found = list(definitions(elf.get_dwarf_info(), set(map(Path, sources))))
        structs = {class_name(each) for _, each in found if each.tag == "DW_TAG_structure_type"}
        for place, entry in found:
            if entry.tag == "DW_TAG_enumeration_type":
                bindings.add_enum(place, entry)
            elif entry.tag == "DW_TAG_structure_type" and name_of(entry):
                bindings.add_struct(place, entry, structs)
            elif entry.tag == "DW_TAG_subprogram" and name_of(entry) in exported:
                bindings.add_function(place, entry)
    module.parent.mkdir(exist_ok=True)
    module.write_text(bindings.module())
    module.with_suffix(".pyi").write_text("".join(bindings.stub))
