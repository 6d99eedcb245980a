"""Turns the number in a register or a struct's field into a JSON value."""

import stat
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from emutrace.arch import Arch
from emutrace.syscalls.signatures import Type
from emutrace.syscalls.strings import until_nul
from emutrace.syscalls.tables import constants

Converter = Callable[[Any], object]

U32 = (1 << 32) - 1
U64 = (1 << 64) - 1
AT_FDCWD = -100
MMAP2_UNIT = 4096
SIGNALS = 64
HANDLERS = {0: "SIG_DFL", 1: "SIG_IGN"}

# Flags whose low bits hold a number: its mask, its group, and the group of the other bits.
FIELDS = {
    "OPEN_ACCESS": (0x3, "OPEN_MODE", "OPEN"),
    "MAP": (0xF, "MAP_TYPE", "MAP"),
    "SOCK": (0xF, "SOCK_TYPE", "SOCK"),
    "SOCK_FLAGS": (0, "", "SOCK"),
    "FUTEX": (0x7F, "FUTEX_OP", "FUTEX"),
    "CLONE_EXIT": (0xFF, "SIGNAL", "CLONE"),
    "IPC_CTL": (0xFF, "IPC_OP", "IPC_CTL"),
    "SEM_CTL": (0xFF, "SEM_OP", "IPC_CTL"),
    "IPC": (0xFFFF, "IPC_CALL", ""),
}


def int32(value: int) -> int:
    return (value + (1 << 31) & U32) - (1 << 31)


def int64(value: int) -> int:
    return (value + (1 << 63) & U64) - (1 << 63)


class Scalars:
    """The converters of one architecture. Each ignores the bits that the kernel would."""

    def __init__(self, arch: Arch) -> None:
        self.constants = constants(arch)
        self.word = word = (1 << arch.bits) - 1
        self._made: dict[tuple[str, str], Converter] = {}
        self._plain: dict[str, Converter] = {
            "": lambda value: value,
            "int": int32,
            "fd": int32,
            "uint": lambda value: value & U32,
            "long": {32: int32, 64: int64}[arch.bits],
            "size": lambda value: value & word,
            "pages": lambda value: (value & word) * MMAP2_UNIT,
            "i64": int64,
            "low_high": int64,
            "high_low": int64,
            "hex": lambda value: hex(value & word),
            "hex32": lambda value: hex(value & U32),
            "hex64": lambda value: hex(value & U64),
            "addr": self.address,
            "handler": lambda value: HANDLERS.get(value & word) or hex(value & word),
            "dirfd": lambda value: "AT_FDCWD" if (fd := int32(value)) == AT_FDCWD else fd,
            "uid": lambda value: -1 if value & U32 == U32 else value & U32,
            "limit": lambda value: "RLIM_INFINITY" if value == word else value,
            "limit64": lambda value: "RLIM_INFINITY" if value == U64 else value,
            "file_nsec": lambda value: self.constants["UTIME"].get(value, value),
            "mode": _mode,
            "file_mode": self._file_mode,
            "ipc_flags": self._ipc_flags,
            "sigset": self._signal_set,
            "old_sigset": lambda value: self._signal_set(value & word),
            "status": self._wait_status,
            "text": until_nul,
        }

    def converter(self, type_: Type) -> Converter:
        return self._plain.get(type_.kind) or self._symbolic(type_.kind, type_.detail)

    def address(self, value: int) -> str | None:
        value &= self.word
        return hex(value) if value else None

    def _symbolic(self, kind: str, group: str) -> Converter:
        if (kind, group) not in self._made:
            if kind == "enum":
                convert = _enum(self.constants[group])
            else:
                mask, field, bits = FIELDS.get(group, (0, "", group))
                width = {"flags": U32, "flags64": U64}[kind]
                convert = _flags(self._group(bits), width, mask, self._group(field))
            self._made[kind, group] = lru_cache(maxsize=256)(convert)
        return self._made[kind, group]

    def _group(self, name: str) -> Mapping[int, str]:
        return self.constants[name] if name else {}

    def _file_mode(self, value: int) -> str:
        file_type = self.constants["FILE_TYPE"].get(stat.S_IFMT(value & 0xFFFF))
        return f"{file_type}|{_mode(value & 0o7777)}" if file_type else _mode(value)

    def _ipc_flags(self, value: int) -> str:
        flags = self._symbolic("flags", "IPC_GET")(value & ~0o777)
        return f"{flags}|{_mode(value & 0o777)}".removeprefix("0|")

    def _signal_set(self, value: int) -> object:
        nearly_full = value.bit_count() > SIGNALS * 3 // 4
        names = self.constants["SIGNAL"]
        members = [names[bit + 1] for bit in set_bits((~value if nearly_full else value) & U64)]
        return {"all_but": members} if nearly_full else members

    def _wait_status(self, value: int) -> dict[str, object]:
        signal = self._symbolic("enum", "SIGNAL")
        low, high = value & 0x7F, value >> 8 & 0xFF
        if value == 0xFFFF:
            return {"continued": True}
        if low == 0x7F:
            return {"stopped": signal(high)}
        if low:
            return {"killed": signal(low), "core_dumped": bool(value & 0x80)}
        return {"exited": high}


def set_bits(value: int) -> list[int]:
    return [bit for bit in range(value.bit_length()) if value >> bit & 1]


def _mode(value: int) -> str:
    return f"0{value & 0xFFFF:02o}"


def _enum(names: Mapping[int, str]) -> Callable[[int], str]:
    def convert(value: int) -> str:
        number = int32(value)
        return names.get(value & U32) or (str(number) if abs(number) < 4096 else hex(value & U32))

    return convert


def _flags(
    names: Mapping[int, str], width: int, mask: int, field: Mapping[int, str]
) -> Callable[[int], str]:
    # Names of several bits go first, so that O_TMPFILE is not taken for O_DIRECTORY.
    widest_first = sorted(filter(None, names), key=int.bit_count, reverse=True)

    def convert(value: int) -> str:
        rest = value & width
        parts = []
        if rest & mask in field:
            parts.append(field[rest & mask])
            rest &= ~mask
        found = []
        for bits in widest_first:
            if rest & bits == bits and not bits & mask:
                found.append(bits)
                rest &= ~bits
        parts += [names[bits] for bits in sorted(found)]
        if rest:
            parts.append(hex(rest))
        return "|".join(parts) or names.get(0, "0")

    return convert
