"""Types from a vmlinux's DWARF, for a kernel without BTF.

Reading all of it would take minutes, so only a few source files are read. Between them they use
the structures of tasks, modules, system calls, interrupts and io_uring.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from elftools.dwarf.enums import ENUM_DW_TAG

from emutrace.symbols.dwarf import forms
from emutrace.symbols.dwarf.forms import attribute_code
from emutrace.symbols.dwarf.units import DebugInfo, Entry, Unit
from emutrace.symbols.elf import Elf
from emutrace.symbols.kernel.layouts import ENUM, NO_LAYOUT, STRUCT, TypeLayout, TypeMember, Types
from emutrace.symbols.model import DAMAGE

SOURCES = (
    b"init/init_task.c",
    b"kernel/fork.c",
    b"kernel/softirq.c",
    b"kernel/workqueue.c",
    b"kernel/irq/handle.c",
    b"kernel/module.c",
    b"kernel/module/main.c",
    b"fs/exec.c",
    b"fs/io_uring.c",
    b"io_uring/io_uring.c",
    b"io_uring/opdef.c",
)
MAX_DEPTH = 64
POINTER_SIZE = 8
ABSENT = (0, 0)


def _tags(names: str) -> list[int]:
    return [int(ENUM_DW_TAG[f"DW_TAG_{name}"]) for name in names.split()]


COMPOSITES = _tags("structure_type union_type")
TRANSPARENT = _tags("typedef const_type volatile_type restrict_type atomic_type")
ENUMERATION, ARRAY, TYPEDEF = _tags("enumeration_type array_type typedef")
NAME, TYPE, BYTE_SIZE, BIT_SIZE = map(attribute_code, ("name", "type", "byte_size", "bit_size"))
LOCATION, VALUE = map(attribute_code, ("data_member_location", "const_value"))
COUNT, UPPER_BOUND = map(attribute_code, ("count", "upper_bound"))


@dataclass
class Die:
    tag: int
    values: Entry
    children: list["Die"] = field(default_factory=list)


def dwarf_types(elf: Elf) -> Types | None:
    if not elf.debug_section("info"):
        return None
    info = DebugInfo(elf)
    layouts: dict[int, TypeLayout] = {}
    tags: dict[bytes, int] = {}
    typedefs: dict[bytes, int] = {}
    for offset in info.unit_offsets:
        with suppress(*DAMAGE):
            unit = info.unit(offset)
            if unit.string(unit.root.get(NAME, ABSENT)).endswith(SOURCES):
                UnitTypes(unit).collect(layouts, tags, typedefs)
    return Types(layouts, typedefs | tags) if STRUCT + b"task_struct" in tags else None


class UnitTypes:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._nodes: dict[int, Die] = {}
        cursor, parents = unit.cursor(unit.root_offset), [Die(0, {})]
        while parents and (at := cursor.at) < len(unit.data):
            if not (code := cursor.uleb()):
                parents.pop()
                continue
            abbreviation = unit.abbreviations[code]
            node = self._nodes[at] = Die(abbreviation.tag, unit.values(cursor, abbreviation))
            parents[-1].children.append(node)
            if abbreviation.has_children:
                parents.append(node)

    def collect(
        self, layouts: dict[int, TypeLayout], tags: dict[bytes, int], typedefs: dict[bytes, int]
    ) -> None:
        """Layouts are keyed by their offset in the section."""
        for at, node in self._nodes.items():
            if node.tag not in (*COMPOSITES, ENUMERATION, TYPEDEF):
                continue
            with suppress(*DAMAGE):
                target = self._resolved(at)
                defined = self._nodes[target]
                size = defined.values[BYTE_SIZE][1] & 0xFFFF_FFFF  # A declaration has none.
                if target == at:
                    read = self._enumerators if node.tag == ENUMERATION else self._members
                    layouts[self._unit.offset + at] = TypeLayout(size, read(node))
                if name := self._name(node):
                    name = (ENUM if defined.tag == ENUMERATION else STRUCT) + name
                    (tags if target == at else typedefs).setdefault(
                        name, self._unit.offset + target
                    )

    def _name(self, node: Die) -> bytes:
        return self._unit.string(node.values.get(NAME, ABSENT))

    def _type(self, node: Die) -> int:
        form, offset = node.values[TYPE]
        if form not in forms.LOCAL_REFERENCES:
            raise ValueError("a type of another unit")
        return offset

    def _resolved(self, at: int) -> int:
        for _ in range(MAX_DEPTH):
            if self._nodes[at].tag not in TRANSPARENT:
                return at
            at = self._type(self._nodes[at])
        raise ValueError("a type that is defined by itself")

    def _size(self, at: int) -> int:
        count = 1
        for _ in range(MAX_DEPTH):
            node = self._nodes[self._resolved(at)]
            if node.tag != ARRAY:
                return count * node.values.get(BYTE_SIZE, (0, POINTER_SIZE))[1] & 0xFFFF_FFFF
            for bounds in (child.values for child in node.children):
                last = bounds.get(UPPER_BOUND, (0, -1))[1]
                count *= bounds[COUNT][1] if COUNT in bounds else last + 1
            at = self._type(node)
        raise ValueError("an array of itself")

    def _members(self, node: Die) -> list[TypeMember]:
        members = []
        for child in node.children:
            if TYPE in child.values and BIT_SIZE not in child.values:
                inner = self._resolved(self._type(child))
                is_composite = self._nodes[inner].tag in COMPOSITES
                layout = self._unit.offset + inner if is_composite else NO_LAYOUT
                offset = child.values.get(LOCATION, ABSENT)[1] & 0xFFFF_FFFF
                members.append(TypeMember(self._name(child), offset, self._size(inner), layout))
        return members

    def _enumerators(self, node: Die) -> list[TypeMember]:
        half = 1 << 63  # Values are kept as signed 64-bit numbers.
        return [
            TypeMember(self._name(child), (child.values[VALUE][1] + half) % (2 * half) - half)
            for child in node.children
        ]
