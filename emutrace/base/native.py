"""The parts that are not Python: where they are, and how the library's C appears in `base.c`.

The build writes c.py, and the stub c.pyi, from all that the library's files define or include:

    enum { MOST_RANGES = 16 }          c.MOST_RANGES; a #define is not seen
    enum reply { REPLY_DONE, ... }     c.Reply.DONE, an IntEnum without the common prefix
    enum wait_flag { ... }             c.WaitFlag, an IntFlag because of its last word
    struct map_note { ... }            c.MapNote, a Struct; c.MapNote.dtype for NumPy
    VECTOR(struct slice) rows;         as a member, a Vector
    API void drain_close(...)          c.drain_close, which releases the interpreter lock
"""

import ctypes
import enum
import struct
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:
    import numpy as np

PACKAGE = Path(__file__).parents[1]
PLUGIN = PACKAGE / "tcg_trace.so"
LIBRARY = PACKAGE / "libemutrace.so"
IMAGES = PACKAGE / "images"  # In a checkout, a link to the folder at its top.

# What a function takes for any pointer. One that it returns is an int.
Pointer: TypeAlias = "int | bytes | np.ndarray[Any, Any] | ctypes._CData | None"


S = TypeVar("S", bound="Struct")


class _Dtype:
    def __get__(self, _: object, owner: type["Struct"]) -> "np.dtype[np.void]":
        return _dtype(owner)


class Struct(ctypes.Structure):
    """Unions, bit fields and unnamed structs but vectors in it are padding."""

    __slots__ = ()  # So that a misspelled field can't be set.
    dtype = _Dtype()  # The fields of an inner struct are columns like its own.

    @classmethod
    def split(cls: type[S], data: bytes) -> tuple[S, bytes]:
        """Give the struct that the bytes start with, and the rest. Too few raise ValueError."""
        return cls.from_buffer_copy(data), data[ctypes.sizeof(cls) :]

    @classmethod
    def unpack(cls: type[S], data: bytes) -> S:
        found, rest = cls.split(data)
        if rest:
            raise ValueError(f"too many bytes for {cls.__name__}")
        return found

    @classmethod
    def packer(cls) -> struct.Struct:
        """For a struct of integers in a hot loop: this converts all its columns in one step."""
        codes, end = "<", 0
        for _, kind, offset in _columns(cls):
            code = {1: "b", 2: "h", 4: "i", 8: "q"}[ctypes.sizeof(kind)]
            codes += "x" * (offset - end) + (code.upper() if kind(-1).value > 0 else code)
            end = offset + ctypes.sizeof(kind)
        return struct.Struct(codes + "x" * (ctypes.sizeof(cls) - end))


class Vector(ctypes.Structure):
    """A VECTOR of native.h. Only C adds to it."""

    _fields_ = tuple((name, ctypes.c_size_t) for name in ("items", "count", "capacity"))
    item: Callable[[], Any]  # Gives the type of its items, for NumPy.

    def peek(self) -> "np.ndarray[Any, Any]":
        """Give a copy."""
        return self.take(keep=True)

    def take(self, count: int | None = None, keep: bool = False) -> "np.ndarray[Any, Any]":
        """Remove all items, or the first few."""
        import numpy as np

        taken = np.empty(self.count if count is None else min(count, self.count), self.item())
        if len(taken):
            ctypes.memmove(taken.ctypes.data, self.items, taken.nbytes)
        if len(taken) and not keep:
            self.count -= len(taken)
            ctypes.memmove(self.items, self.items + taken.nbytes, self.count * taken.itemsize)
        return taken


def address_of(data: bytes) -> int:
    """It holds while the object lives."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def vectors_of(struct: Struct) -> list[Vector]:
    return [getattr(struct, name) for name, kind, *_ in struct._fields_ if issubclass(kind, Vector)]


def _columns(owner: Any, start: int = 0) -> Iterator[tuple[str, Any, int]]:
    for name, kind in owner._fields_:
        offset = start + getattr(owner, name).offset
        if issubclass(kind, Struct):
            yield from _columns(kind, offset)
        elif name:
            yield name, kind, offset


@cache
def _dtype(owner: type[Struct]) -> "np.dtype[np.void]":
    import numpy as np

    columns, size = list(_columns(owner)), ctypes.sizeof(owner)
    names, formats, offsets = zip(*columns, strict=True)
    is_aligned = not any((at | size) % ctypes.alignment(kind) for _, kind, at in columns)
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
    made: np.dtype[np.void] = np.dtype(layout, align=is_aligned)
    return made


def _struct(name: str, size: int, members: list[tuple[str, int, Any]]) -> type:
    """Pad only where ctypes would not, so that fields can be given by position."""
    is_packed = any((offset | size) % ctypes.alignment(kind) for _, offset, kind in members)
    fields: list[tuple[str, Any]] = []
    end, widest = 0, 1
    for member, offset, kind in members:
        alignment = 1 if is_packed else ctypes.alignment(kind)
        if offset - end >= alignment:
            fields.append(("", ctypes.c_uint8 * (offset - end)))
        fields.append((member, kind))
        end, widest = offset + ctypes.sizeof(kind), max(widest, alignment)
    if size - end >= widest:
        fields.append(("", ctypes.c_uint8 * (size - end)))
    packing = {"_pack_": 1, "_layout_": "ms"} if is_packed else {}
    return type(name, (Struct,), {"__slots__": (), **packing, "_fields_": fields})


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY), use_errno=True)


def _pointer(given: Any) -> Any:
    if given is None or isinstance(given, int | bytes):
        return given
    if not hasattr(given, "flags") or isinstance(given, Struct):
        return ctypes.byref(given)
    if not given.flags.c_contiguous:
        raise ValueError("C can't take an array with gaps")
    return given.ctypes.data


def _function(name: str, result: Any, parameters: list[Any]) -> Callable[..., Any]:
    bound = _library()[name]
    bound.restype = ctypes.c_size_t if result is ctypes.c_void_p else result
    bound.argtypes = parameters
    pointers = [at for at, kind in enumerate(parameters) if kind is ctypes.c_void_p]

    def call(*arguments: Any) -> Any:
        # In a from_param method, ctypes would turn a signal's exception into an ArgumentError.
        given = list(arguments)
        for at in pointers:
            given[at] = _pointer(given[at])
        return bound(*given)

    return call


def lazy_definitions(
    module: dict[str, Any],
    enums: dict[str, Any],
    structs: dict[str, Any],
    functions: dict[str, Any],
) -> Callable[[str], Any]:
    """Give c.py's `__getattr__`, which makes each class and function at its first use."""

    def c_type(name: str, lengths: tuple[int, ...] = ()) -> Any:
        if lengths and lengths[-1] >= 0:
            return c_type(name, lengths[:-1]) * lengths[-1]
        if lengths:  # A length of -1 stands for a vector.
            item = cache(lambda: getattr(c_type(name), "dtype", c_type(name)))
            return type("Vector", (Vector,), {"item": staticmethod(item)})
        return getattr(ctypes, name) if name.startswith("c_") else module.get(name) or define(name)

    def define(name: str) -> Any:
        if name in enums:
            base, members = enums[name]
            made = getattr(enum, base)(name, members, module=module["__name__"])
        elif name in structs:
            size, members = structs[name]
            made = _struct(name, size, [(each, at, c_type(*kind)) for each, at, *kind in members])
        elif name in functions:
            result, parameters = functions[name]
            made = _function(name, result and c_type(result), [*map(c_type, parameters)])
        else:
            raise AttributeError(f"the C defines no {name}")
        return module.setdefault(name, made)

    return define
