"""Turns the bytes that were captured behind a pointer into a JSON value."""

from collections.abc import Callable, Sequence
from typing import Any

from emutrace.base.c import CaptureSize
from emutrace.syscalls.capture import Memory, Withheld
from emutrace.syscalls.needs import PREVIEW, for_parameter, key_of
from emutrace.syscalls.scalars import Scalars, int32, set_bits
from emutrace.syscalls.signatures import Catalog, Parameter, Signature
from emutrace.syscalls.sockaddr import socket_address
from emutrace.syscalls.strings import MORE, WITHHELD, Text, text

# Gives one parameter's value from a call's registers, result and captured memory.
Reader = Callable[[Sequence[int], int | None, Memory], object]
# The same, once the bytes are at hand; NotImplemented if they are of no use.
Parser = Callable[[bytes, Sequence[int], int | None, Memory], object]


class Pointer:
    """Builds the reader of one pointer parameter. Without its bytes, that gives the address."""

    def __init__(
        self, catalog: Catalog, scalars: Scalars, signature: Signature, parameter: Parameter
    ) -> None:
        self.catalog = catalog
        self.arch = catalog.arch
        self.scalars = scalars
        self.signature = signature
        self.type = parameter.type
        self.register = parameter.register
        self.captures = list(for_parameter(catalog, signature, parameter))
        self.limit = self.captures[-1].limit

    def reader(self) -> Reader:
        parse = PARSERS.get(self.type.kind, Pointer._struct)(self)
        register, address = self.register, self.scalars.address
        # What a call left behind says more than what it was given.
        first_choice, second_choice = key_of(self.captures[-1]), key_of(self.captures[0])

        def read(registers: Sequence[int], result: int | None, memory: Memory) -> object:
            raw = memory.get(first_choice)
            if raw is None:
                raw = memory.get(second_choice)
            if isinstance(raw, Withheld):
                return WITHHELD
            value = NotImplemented if raw is None else parse(raw, registers, result, memory)
            return address(registers[register]) if value is NotImplemented else value

        return read

    def _string(self) -> Parser:
        limit = self.limit
        return lambda raw, *_: text(raw, len(raw) >= limit)

    def _returned_text(self) -> Parser:
        return lambda raw, _, result, __: text(raw.removesuffix(b"\0"), (result or 0) > len(raw))

    def _strings(self) -> Parser:
        def parse(raw: bytes, *_: object) -> object:
            *whole, rest = raw.split(b"\0")
            strings: list[str] = [text(each) for each in whole]
            if rest:
                strings.append(text(rest, cut=True))
            return [*strings, MORE] if rest or len(raw) >= self.limit else strings

        return parse

    def _data(self) -> Parser:
        if self.type.direction == ">":
            return lambda raw, _, result, __: text(raw, (result or 0) > len(raw))
        length, word = self.signature.register(self.type.detail), self.scalars.word
        return lambda raw, registers, *_: text(raw, registers[length] & word > len(raw))

    def _iovec(self) -> Parser:
        return lambda raw, _, result, __: _gathered(raw, result)

    def _message(self) -> Parser:
        name, data = map(key_of, self.captures)
        return lambda _, __, result, memory: {
            "name": socket_address(self.arch, memory.get(name, b"")),
            "data": _gathered(memory[data], result) if data in memory else None,
        }

    def _sockaddr(self) -> Parser:
        length = self._length()

        def parse(raw: bytes, registers: Sequence[int], _: object, memory: Memory) -> object:
            return socket_address(self.arch, raw[: length(registers, memory)]) or NotImplemented

        return parse

    def _option(self) -> Parser:
        length = self._length()

        def parse(raw: bytes, registers: Sequence[int], _: object, memory: Memory) -> object:
            size = length(registers, memory)
            if size == 4 <= len(raw):
                return int.from_bytes(raw[:4], self.arch.byte_order, signed=True)
            return text(raw[:size], size > len(raw))

        return parse

    def _length(self) -> Callable[[Sequence[int], Memory], int]:
        """Find a socket buffer's length: a value going in, behind a pointer coming out."""
        register = self.signature.register(self.type.detail)
        if self.type.direction == "<":
            return lambda registers, _: max(int32(registers[register]), 0)
        # The kernel reports the full length, even when it had less room to write to.
        keys = [(register, CaptureSize.FIXED, on_return) for on_return in (False, True)]
        order = self.arch.byte_order
        return lambda _, memory: min(int.from_bytes(memory.get(k, b""), order) for k in keys)

    def _fd_set(self) -> Parser:
        register = self.signature.register(self.type.detail)

        def parse(raw: bytes, registers: Sequence[int], *_: object) -> object:
            count = int32(registers[register])
            fds = [fd for fd in self._bitmap(raw) if fd < count]
            return [*fds, MORE] if count > 8 * len(raw) else fds

        return parse

    def _cpu_set(self) -> Parser:
        return lambda raw, *_: self._bitmap(raw)

    def _bitmap(self, raw: bytes) -> list[int]:
        step, order = self.arch.bits // 8, self.arch.byte_order
        return [
            8 * offset + bit
            for offset in range(0, len(raw), step)
            for bit in set_bits(int.from_bytes(raw[offset : offset + step], order))
        ]

    def _status(self) -> Parser:
        parse = self._struct()
        # With WNOHANG and no child to report, the status was not written.
        return lambda raw, registers, result, memory: (
            parse(raw, registers, result, memory) if result else NotImplemented
        )

    def _struct(self) -> Parser:
        struct = self.catalog.layout(self.type.kind).struct
        size, unpack, build = struct.size, struct.unpack_from, self._builder()
        if not self.type.entries:
            return lambda raw, *_: build(unpack(raw)) if len(raw) >= size else NotImplemented
        count = self._count()

        def parse(raw: bytes, registers: Sequence[int], result: int | None, _: Memory) -> object:
            wanted, present = count(registers, result), len(raw) // size
            entries = [build(unpack(raw, index * size)) for index in range(min(wanted, present))]
            return [*entries, MORE] if wanted > present else entries

        return parse

    def _builder(self) -> Callable[[tuple[Any, ...]], object]:
        layout = self.catalog.layout(self.type.kind)
        fields = [(name, self.scalars.converter(type_)) for name, type_ in layout.fields]
        if not fields:
            return lambda values: values[0] if len(values) == 1 else list(values)
        first_name, convert_first = fields[0]
        if not first_name:
            return lambda values: convert_first(values[0])
        return lambda values: {
            name: convert(value) for (name, convert), value in zip(fields, values, strict=True)
        }

    def _count(self) -> Callable[[Sequence[int], int | None], int]:
        count = self.type.entries
        if count.isdigit():
            return lambda *_: int(count)
        if count == "result":
            return lambda _, result: result or 0
        register = self.signature.register(count)
        return lambda registers, _: int32(registers[register])


def _gathered(raw: bytes, result: int | None) -> Text:
    """Only the result can tell whether an iovec's data ends just where its preview does."""
    return text(raw, (result or 0) > len(raw) or (len(raw) >= PREVIEW and result != len(raw)))


PARSERS: dict[str, Callable[[Pointer], Parser]] = {
    "path": Pointer._string,
    "string": Pointer._string,
    "text": Pointer._returned_text,
    "strings": Pointer._strings,
    "data": Pointer._data,
    "iovec": Pointer._iovec,
    "msghdr": Pointer._message,
    "sockaddr": Pointer._sockaddr,
    "option": Pointer._option,
    "fd_set": Pointer._fd_set,
    "cpu_set": Pointer._cpu_set,
    "status": Pointer._status,
}
