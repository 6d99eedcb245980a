"""Reads the tables that lie beside this file.

Caches in this package go by an architecture's name, because hashing a whole `Arch` is slow.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from emutrace.arch import Arch, by_name
from emutrace.base import c

FIRST_REAL_TIME_SIGNAL = 32


def rows(table: str) -> list[list[str]]:
    lines = Path(__file__).with_name(f"{table}.tsv").read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines if line and line[0] != "#"]


def applies(label: str, arch: Arch) -> str | None:
    """Take the name from a label such as "stat@arm,64", unless it is for other architectures."""
    name, _, only = label.partition("@")
    return name if not only or {arch.name, str(arch.bits)} & {*only.split(",")} else None


def names(arch: Arch) -> Mapping[int, str]:
    """Give the kernel's name for each of an architecture's syscall numbers."""
    return _names(arch.name)


def narrow_of(arch: Arch) -> Arch:
    """Give the architecture of the 32-bit syscalls that a process of this one can make."""
    return by_name(arch.machine.narrow.arch) if arch.machine and arch.machine.narrow else arch


def as_made(arch: Arch, recorded: int) -> tuple[Arch, int]:
    """Give the architecture and the number that a recorded number stands for."""
    twin, number = divmod(recorded, 1 << c.NARROW_NUMBER_BITS)
    return (narrow_of(arch), number) if 0 < twin <= c.NO_TWIN else (arch, recorded)


def name(arch: Arch, number: int) -> str:
    """Name one syscall; an unknown one goes by its number."""
    arch, number = as_made(arch, number)
    return _names(arch.name).get(number) or str(number)


def constants(arch: Arch) -> Mapping[str, Mapping[int, str]]:
    """Give the names of values, by group: `constants(arch)["ERRNO"][2]` is "ENOENT"."""
    return _constants(arch.name)


@cache
def _names(arch_name: str) -> dict[int, str]:
    header, *body = rows("numbers")
    column = header.index(arch_name)
    return {int(row[column]): row[0] for row in body if row[column] != "-"}


@cache
def _constants(arch_name: str) -> dict[str, dict[int, str]]:
    header, *body = rows("constants")
    column = header.index(arch_name)
    groups: dict[str, dict[int, str]] = {}
    for row in body:
        group = groups.setdefault(row[0], {})
        value = row[column] if len(row) == len(header) else row[-1]
        if value != "-":
            group[int(value)] = row[1]
    # The kernel names only the first real-time signal.
    groups["SIGNAL"] |= {FIRST_REAL_TIME_SIGNAL + n: f"SIGRT_{n}" for n in range(1, 33)}
    return groups
