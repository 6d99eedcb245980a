"""Tells the plugin which guest memory to copy, so that a syscall can be decoded later."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.syscalls.signatures import Catalog, Parameter, Signature
from emutrace.syscalls.tables import names

PREVIEW = 64  # Bytes of a buffer.
ENTRIES = 8  # Entries of an array.
SOCKADDR = 110  # The longest socket address that is decoded: sockaddr_un.
REGISTERS = 6


class Size(IntEnum):
    """How the plugin knows how many bytes lie behind a pointer argument."""

    FIXED = 0  # `limit` bytes.
    STRING = 1  # Up to the NUL, which is not included.
    ARGUMENT = 2  # The value of argument `length_argument`.
    RESULT = 3  # The syscall's result.
    STRINGS = 4  # A NULL-ended array of string pointers: the strings, each followed by NUL.
    IOVEC = 5  # An iovec array of `length_argument` entries, gathered; on return, up to the result.
    MESSAGE_NAME = 6  # A msghdr: its msg_name.
    MESSAGE_DATA = 7  # A msghdr: as IOVEC, on its msg_iov.


class Capture(NamedTuple):
    argument: int
    size: Size
    limit: int  # No kind of size ever copies more bytes than this.
    length_argument: int = 0
    on_return: bool = False


Key = tuple[int, Size, bool]  # A capture's argument, size and on_return.
Memory = Mapping[Key, bytes]

_MESSAGE = ((Size.MESSAGE_NAME, SOCKADDR), (Size.MESSAGE_DATA, PREVIEW))

# The sizes and limits for each pointer that is not to a struct.
BUFFERS = {
    "<path": ((Size.STRING, 4096),),
    "<string": ((Size.STRING, 256),),
    "<strings": ((Size.STRINGS, 4096),),
    ">text": ((Size.RESULT, 4096),),
    "<data": ((Size.ARGUMENT, PREVIEW),),
    ">data": ((Size.RESULT, PREVIEW),),
    "<iovec": ((Size.IOVEC, PREVIEW),),
    ">iovec": ((Size.IOVEC, PREVIEW),),
    "<msghdr": _MESSAGE,
    ">msghdr": _MESSAGE,
    "<sockaddr": ((Size.ARGUMENT, SOCKADDR),),
    ">sockaddr": ((Size.FIXED, SOCKADDR),),
    "<option": ((Size.ARGUMENT, 16),),
    ">option": ((Size.FIXED, 16),),
    "<fd_set": ((Size.FIXED, 32),),
    "<cpu_set": ((Size.ARGUMENT, 128),),
    ">cpu_set": ((Size.RESULT, 128),),
}


def captures(arch: Arch) -> Mapping[int, tuple[Capture, ...]]:
    """Give the captures of each syscall that has any."""
    catalog = Catalog(arch)
    return {
        number: _for_syscall(catalog, name)
        for number, name in names(arch).items()
        if catalog.has_pointers(name)
    }


def _for_syscall(catalog: Catalog, name: str) -> tuple[Capture, ...]:
    """The plugin does not look at commands, so it copies what any of them would need."""
    merged: dict[Key, Capture] = {}
    for signature in catalog.signatures(name).values():
        for parameter in signature.parameters:
            if parameter.type.direction:
                for capture in for_parameter(catalog, signature, parameter):
                    key = key_of(capture)
                    merged[key] = max(capture, merged.get(key, capture))
    return tuple(merged.values())


def for_parameter(catalog: Catalog, signature: Signature, pointer: Parameter) -> Iterator[Capture]:
    type_ = pointer.type
    sizes = BUFFERS.get(type_.direction + type_.kind) or ((Size.FIXED, _fixed(catalog, pointer)),)
    for direction in type_.direction:
        for size, limit in sizes:
            length = signature.register(type_.detail) if size in (Size.ARGUMENT, Size.IOVEC) else 0
            yield Capture(pointer.register, size, limit, length, direction == ">")


def key_of(capture: Capture) -> Key:
    return capture.argument, capture.size, capture.on_return


def _fixed(catalog: Catalog, pointer: Parameter) -> int:
    kind, count = pointer.type.kind, pointer.type.count or "1"
    if kind == "words":
        return REGISTERS * catalog.arch.bits // 8
    return catalog.layout(kind).struct.size * (int(count) if count.isdigit() else ENTRIES)
