"""Works out from the signatures which guest memory the decoder needs."""

from collections.abc import Iterator

from emutrace.syscalls.capture import Capture, Key, Size
from emutrace.syscalls.signatures import Catalog, Parameter, Signature

PREVIEW = 64  # Bytes of a buffer.
ENTRIES = 8  # Entries of an array.
SOCKADDR = 110  # The longest socket address that is decoded: sockaddr_un.
REGISTERS = 6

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


def for_syscall(catalog: Catalog, name: str) -> tuple[Capture, ...]:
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
    kind, count = pointer.type.kind, pointer.type.entries or "1"
    if kind == "words":
        return REGISTERS * catalog.arch.bits // 8
    return catalog.layout(kind).struct.size * (int(count) if count.isdigit() else ENTRIES)
