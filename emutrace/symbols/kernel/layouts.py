"""The layouts of structures and the values of enumerations, from BTF or DWARF alike."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emutrace.symbols.kernel.symbols import Strings

NO_LAYOUT = -1
STRUCT, ENUM = b"s", b"e"  # What a name begins with, since C keeps the two apart.


class TypeMember(NamedTuple):
    name: bytes
    value: int  # A byte offset, or an enumerator's value.
    size: int = 0
    layout: int = NO_LAYOUT  # The key of its own layout, if it is a structure or union.


class TypeLayout(NamedTuple):
    size: int
    members: list[TypeMember]


class Types(NamedTuple):
    layouts: Mapping[int, TypeLayout]
    keys: Mapping[bytes, int]  # By STRUCT or ENUM and a name.


class LayoutTable:
    def __init__(self, parts: Sequence[bytes]) -> None:
        self._names, self._member_names = Strings(*parts[:2]), Strings(*parts[2:4])
        self._named, self._sizes, self._first_members = (
            memoryview(p).cast("q") for p in parts[4:7]
        )
        self._members = np.frombuffer(parts[7], np.int64).reshape(-1, 3)

    @staticmethod
    def pack(types: Types) -> list[bytes]:
        numbers = {key: number for number, key in enumerate(types.layouts)}
        names = sorted(name for name, key in types.keys.items() if key in numbers)
        layouts = types.layouts.values()
        members = [member for layout in layouts for member in layout.members]
        columns = (
            [numbers[types.keys[name]] for name in names],
            [layout.size for layout in layouts],
            np.cumsum([0, *(len(layout.members) for layout in layouts)]),
            [(m.value, m.size, numbers.get(m.layout, NO_LAYOUT)) for m in members],
        )
        return [
            *Strings.pack(names),
            *Strings.pack([member.name for member in members]),
            *(np.array(column, np.int64).tobytes() for column in columns),
        ]

    def size_of(self, struct: str) -> int | None:
        layout = self._find(STRUCT + struct.encode())
        return None if layout == NO_LAYOUT else self._sizes[layout] or None

    def offset_of(self, struct: str, path: str) -> tuple[int, int] | None:
        layout, offset, size = self._find(STRUCT + struct.encode()), 0, 0
        for name in path.encode().split(b"."):
            if (member := self._member(layout, name)) is None:
                return None
            layout, offset, size = member.layout, offset + member.value, member.size
        return offset, size

    def enumerators(self, enum: str) -> dict[int, str]:
        """Of several names for one value, the first."""
        names: dict[int, str] = {}
        for member in self._members_of(self._find(ENUM + enum.encode())):
            names.setdefault(member.value, member.name.decode(errors="replace"))
        return names

    def _find(self, name: bytes) -> int:
        index = bisect_left(self._names, name)
        is_there = index < len(self._names) and self._names[index] == name
        return self._named[index] if is_there else NO_LAYOUT

    def _members_of(self, layout: int) -> Iterator[TypeMember]:
        if layout != NO_LAYOUT:
            first, end = self._first_members[layout : layout + 2]
            for index, numbers in enumerate(self._members[first:end].tolist(), first):
                yield TypeMember(self._member_names[index], *numbers)

    def _member(self, layout: int, name: bytes) -> TypeMember | None:
        places, seen = [(layout, 0)], {layout}
        for inner, offset in places:  # Grows by each anonymous structure or union.
            for member in self._members_of(inner):
                if not member.name:
                    if member.layout not in seen:  # A damaged one may hold itself.
                        seen.add(member.layout)
                        places.append((member.layout, offset + member.value))
                elif member.name == name:
                    return member._replace(value=offset + member.value)
        return None
