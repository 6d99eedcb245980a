"""Runs a unit's line-number program."""

import posixpath
from collections.abc import Iterator

from emutrace.base.text import from_guest
from emutrace.symbols.dwarf import forms
from emutrace.symbols.dwarf.forms import attribute_code
from emutrace.symbols.dwarf.units import Unit

STMT_LIST, COMP_DIR = attribute_code("stmt_list"), attribute_code("comp_dir")
EXTENDED, COPY, ADVANCE_PC, ADVANCE_LINE, SET_FILE, SET_COLUMN, NEGATE_STMT = range(7)
CONST_ADD_PC, FIXED_ADVANCE_PC = 8, 9
END_SEQUENCE, SET_ADDRESS = 1, 2
PATH, DIRECTORY_INDEX = 1, 2

Row = tuple[int, int, int, int, bool]  # Address, file, line, column, whether a statement begins.


class LineProgram:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        cursor, offset_size = unit.info.record("line", unit.root[STMT_LIST][1])
        self._cursor = cursor
        version = cursor.unsigned(2)
        self._sizes = forms.fixed_sizes(unit.encoding._replace(offset_size=offset_size))
        cursor.take(2 if version >= 5 else 0)  # The sizes of an address and a segment.
        self._start = cursor.unsigned(offset_size) + cursor.at
        self._step = cursor.byte()
        cursor.take(1 if version >= 4 else 0)  # Operations per instruction.
        self._default_begins = bool(cursor.byte())
        self._line_base, self._line_range, self._first_special = cursor.unpack("bBB")
        self._operand_counts = b"\0" + cursor.take(max(self._first_special - 1, 0))
        home = unit.string(unit.root[COMP_DIR]) if COMP_DIR in unit.root else b""
        if version >= 5:
            folders = [name for name, _ in self._described_list()]
            self._files = self._described_list()
        else:
            folders = [home, *iter(cursor.string, b"")]
            self._files = [(b"", 0), *self._plain_files()]
        # The first is the folder of the compilation, from which the others may be relative.
        self._folders = folders[:1] + [posixpath.join(folders[0], name) for name in folders[1:]]

    def _plain_files(self) -> Iterator[tuple[bytes, int]]:
        for name in iter(self._cursor.string, b""):
            folder, _time, _size = (self._cursor.uleb() for _ in range(3))
            yield name, folder

    def _described_list(self) -> list[tuple[bytes, int]]:
        cursor = self._cursor
        layout = [(cursor.uleb(), cursor.uleb()) for _ in range(cursor.byte())]
        names = []
        for _ in range(min(cursor.uleb(), len(cursor.data))):
            fields = {kind: forms.read_value(cursor, form, self._sizes) for kind, form in layout}
            folder = fields[DIRECTORY_INDEX][1] if DIRECTORY_INDEX in fields else 0
            names.append((self._unit.string(fields[PATH], cursor.data), folder))
        return names

    def file(self, number: int) -> str:
        name, folder = self._files[number] if 0 <= number < len(self._files) else (b"", 0)
        if name and folder < len(self._folders):
            name = posixpath.normpath(posixpath.join(self._folders[folder], name))
        return from_guest(name)

    def sequences(self) -> Iterator[list[Row]]:
        """Each run of adjacent code. Its last row only marks its end."""
        cursor, step, first_special = self._cursor, self._step, self._first_special
        advances = [
            (code // self._line_range * step, self._line_base + code % self._line_range)
            for code in range(-first_special, 256 - first_special)
        ]
        data, at, size = cursor.data, self._start, len(cursor.data)
        rows: list[Row] = []
        address, file, line, column, begins = first = 0, 1, 1, 0, self._default_begins
        while at < size:
            opcode = data[at]
            at += 1
            if opcode >= first_special:
                address_step, line_step = advances[opcode]
                address += address_step
                line += line_step
                rows.append((address, file, line, column, begins))
            elif opcode == SET_COLUMN and data[at] < 0x80:  # Frequent, so it has a short cut.
                column = data[at]
                at += 1
            elif opcode == NEGATE_STMT:
                begins = not begins
            elif opcode == COPY:
                rows.append((address, file, line, column, begins))
            else:
                cursor.at = at
                if opcode == ADVANCE_LINE:
                    line += cursor.sleb()
                elif opcode == SET_COLUMN:
                    column = cursor.uleb()
                elif opcode == SET_FILE:
                    file = cursor.uleb()
                elif opcode == ADVANCE_PC:
                    address += cursor.uleb() * step
                elif opcode == CONST_ADD_PC:
                    address += advances[255][0]
                elif opcode == FIXED_ADVANCE_PC:
                    address += cursor.unsigned(2)
                elif opcode == EXTENDED:
                    end = cursor.uleb() + cursor.at
                    kind = cursor.byte()
                    if kind == SET_ADDRESS:
                        address = cursor.unsigned(self._unit.encoding.address_size)
                    elif kind == END_SEQUENCE:
                        yield [*rows, (address, file, line, column, begins)]
                        rows, (address, file, line, column, begins) = [], first
                    cursor.at = end
                else:
                    for _ in range(self._operand_counts[opcode]):
                        cursor.uleb()
                at = cursor.at
