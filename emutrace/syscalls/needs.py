"""Works out from the signatures which guest memory the decoder needs."""

from collections.abc import Iterator

from emutrace.arch import Arch
from emutrace.base.c import CaptureSize
from emutrace.syscalls.capture import Capture, Key
from emutrace.syscalls.signatures import Catalog, Parameter, Signature
from emutrace.syscalls.tables import names

PREVIEW = 64  # Bytes of a buffer.
ENTRIES = 8  # Entries of an array.
SOCKADDR = 110  # The longest socket address that is decoded: sockaddr_un.
REGISTERS = 6

_MESSAGE = ((CaptureSize.MESSAGE_NAME, SOCKADDR), (CaptureSize.MESSAGE_DATA, PREVIEW))

# The sizes and limits for each pointer that is not to a struct.
BUFFERS = {
    "<path": ((CaptureSize.STRING, 4096),),
    "<string": ((CaptureSize.STRING, 256),),
    "<strings": ((CaptureSize.STRINGS, 4096),),
    ">text": ((CaptureSize.RESULT, 4096),),
    "<data": ((CaptureSize.ARGUMENT, PREVIEW),),
    ">data": ((CaptureSize.RESULT, PREVIEW),),
    "<iovec": ((CaptureSize.IOVEC, PREVIEW),),
    ">iovec": ((CaptureSize.IOVEC, PREVIEW),),
    "<msghdr": _MESSAGE,
    ">msghdr": _MESSAGE,
    "<sockaddr": ((CaptureSize.ARGUMENT, SOCKADDR),),
    ">sockaddr": ((CaptureSize.FIXED, SOCKADDR),),
    "<option": ((CaptureSize.ARGUMENT, 16),),
    ">option": ((CaptureSize.FIXED, 16),),
    "<fd_set": ((CaptureSize.FIXED, 32),),
    "<cpu_set": ((CaptureSize.ARGUMENT, 128),),
    ">cpu_set": ((CaptureSize.RESULT, 128),),
}


def for_all(arch: Arch) -> list[tuple[int, tuple[Capture, ...]]]:
    catalog = Catalog(arch)
    return [(n, found) for n, name in names(arch).items() if (found := _for_syscall(catalog, name))]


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
    sizes = BUFFERS.get(type_.direction + type_.kind)
    for direction in type_.direction:
        for size, limit in sizes or [(CaptureSize.FIXED, _fixed(catalog, pointer))]:
            has_length = size in (CaptureSize.ARGUMENT, CaptureSize.IOVEC)
            length = signature.register(type_.detail) if has_length else 0
            yield Capture(pointer.register, size, limit, length, direction == ">")


def key_of(capture: Capture) -> Key:
    return capture.argument, capture.size, capture.on_return


def _fixed(catalog: Catalog, pointer: Parameter) -> int:
    kind, count = pointer.type.kind, pointer.type.entries or "1"
    if kind == "words":
        return REGISTERS * catalog.arch.bits // 8
    return catalog.layout(kind).struct.size * (int(count) if count.isdigit() else ENTRIES)
