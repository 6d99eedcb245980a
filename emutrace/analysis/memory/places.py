"""Turns [FILE!]SYMBOL[+OFFSET][:SIZE] or an address into bytes of some processes, and back."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.base.errors import EmutraceError
from emutrace.base.intervals import ADDRESS_SPACE
from emutrace.format.events import AccessFilter
from emutrace.format.reader import RecordingReader

NUMBER = r"0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}"
# As a kernel, QEMU or objdump prints an address. Digits alone are decimal, unless a zero leads.
BARE_HEX = re.compile(r"(?=0|.*[a-f])(?=.*[0-9])[0-9a-f]{6,16}", re.IGNORECASE)
SYNTAX = re.compile(rf"&?(.+?)(?:\s*([-+])\s*({NUMBER}))?(?::({NUMBER}))?", re.DOTALL)
QUALIFIED = re.compile(r"[\w.+-]+!\w")
# What compilers add to keep statics apart, and Rust to tell versions apart.
DECORATION = re.compile(r"(\.\d+|\.lto_priv\.\d+|::h[0-9a-f]{16})$")


class Target(NamedTuple):
    start: int
    size: int
    process_images: frozenset[int] | None = None  # Those in which it lies there; None for all.
    module: str = ""

    @property
    def span(self) -> range:
        return range(self.start, self.start + self.size)

    def touches(self, starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.bool_]:
        start = np.uint64(self.start)
        return np.asarray((starts - start < np.uint64(self.size)) | (start - starts < sizes))

    def holds(self, accesses: NDArray[Any]) -> NDArray[np.bool_]:
        found = self.touches(accesses["address"], accesses["size"])
        return (
            found
            if self.process_images is None
            else found & np.isin(accesses["process_image"], [*self.process_images])
        )


def in_any(targets: Sequence[Target], accesses: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(np.logical_or.reduce([each.holds(accesses) for each in targets]))


def filter_for(targets: Sequence[Target], stores_only: bool = False) -> AccessFilter:
    owners = [each.process_images for each in targets if each.process_images is not None]
    images = frozenset().union(*owners) if len(owners) == len(targets) else None
    return AccessFilter(list(dict.fromkeys(each.span for each in targets)), stores_only, images)


def number(text: str) -> int:
    return int(text, 16 if text[:2] in ("0x", "0X") else 10)


class Places:
    def __init__(self, reader: RecordingReader) -> None:
        self._reader, self._code = reader, reader.code
        self._process_images: dict[int, set[int]] = defaultdict(set)  # By placement.
        for process_image, placement in reader.memory_facts.placements:
            self._process_images[placement].add(process_image)
        self.name_at = lru_cache(1 << 16)(self._name_at)

    def find(
        self, place: str, size: int | None = None, pid: int | None = None, unsized: int = 1
    ) -> list[Target]:
        """A symbol alone stands for all its bytes. An address, or an offset, has `unsized`."""
        parts = SYNTAX.fullmatch(place.strip())
        if not parts:
            raise EmutraceError("give a place: SYMBOL, SYMBOL+OFFSET or an address such as 0x4000")
        name, sign, offset, given = parts.groups()
        size = number(given) if size is None and given else size
        address = self._address(name)
        found = self._named(name) if address is None else [Target(address, unsized)]
        if offset:
            step = -number(offset) if sign == "-" else number(offset)
            found = [each._replace(start=each.start + step, size=unsized) for each in found]
        if size is not None:
            found = [each._replace(size=int(size)) for each in found]
        if any(not 0 <= each.start < each.start + each.size < ADDRESS_SPACE for each in found):
            raise EmutraceError(f"{place} is empty or lies past all addresses: correct its size")
        return found if pid is None else self._in_process(found, pid, place)

    def process_images_of(self, pid: int) -> frozenset[int]:
        known = self._reader.process_table.process_images.values()
        if not (process_images := frozenset(each.id for each in known if each.pid == pid)):
            raise EmutraceError(f"no process {pid} ran: `emutrace info` lists those that did")
        return process_images

    def _address(self, text: str) -> int | None:
        if BARE_HEX.fullmatch(text) and not any(each[3] == text for each in self._symbols()):
            return int(text, 16)
        return number(text) if re.fullmatch(NUMBER, text) else None

    def _in_process(self, found: list[Target], pid: int, place: str) -> list[Target]:
        own = self.process_images_of(pid)
        narrowed = (
            each._replace(process_images=own & (each.process_images or own)) for each in found
        )
        if not (kept := [each for each in narrowed if each.process_images]):
            raise EmutraceError(f"process {pid} has no {place}: choose another --pid")
        return kept

    def _named(self, given: str) -> list[Target]:
        """A program's name hides the kernel's."""
        file, _, name = given.partition("!") if QUALIFIED.match(given) else ("", "", given)
        modules = self._code.modules
        for is_exact in (True, False):
            found = [
                (modules[module].space != "user", target)
                for module, address, size, known in self._symbols()
                if known == name or (not is_exact and _short(known, name))
                if file in ("", modules[module].name)
                for target in self._placed(module, address, size)
            ]
            if found:
                only_kernel = all(in_kernel for in_kernel, _ in found)
                return list(dict.fromkeys(t for in_kernel, t in found if in_kernel == only_kernel))
        if file and any(symbol[3] == name for symbol in self._symbols()):
            raise EmutraceError(f"no file {file} has a symbol {name}: leave `{file}!` out")
        raise EmutraceError(self._unknown(name))

    def _symbols(self) -> Iterator[tuple[int, int, int, str]]:
        for module, table in self._reader.variables.items():
            rows = zip(table.addresses.tolist(), table.sizes.tolist(), table.names, strict=True)
            yield from ((module, *row) for row in rows)
        for function, (module, entry, name) in enumerate(self._code.functions):
            if name:
                yield from ((module, entry, 1, n) for n in self._code.function_names(function))

    def _placed(self, module: int, address: int, size: int) -> Iterator[Target]:
        known = self._code.modules[module]
        for index, placement in enumerate(self._code.placements):
            if placement.module == module:
                users = frozenset(self._process_images[index]) or None  # The kernel's is in all.
                yield Target((address + placement.bias) % ADDRESS_SPACE, size, users, known.name)

    def _unknown(self, name: str) -> str:
        variables = {n for table in self._reader.variables.values() for n in table.names}
        near: list[str] = []
        for names in (variables, {each.name for each in self._code.functions if each.name}):
            plain = {DECORATION.sub("", each) for each in names}
            plain |= {re.split(r"::|\.", each)[-1] for each in plain}
            containing = sorted((each for each in plain if name in each), key=lambda n: (len(n), n))
            near = near or difflib.get_close_matches(name, plain) or containing[:3]
        if near:
            return (
                f"the recording has no symbol {name}: did you mean {' or '.join(near)}? "
                "(A local, thread-local or heap variable needs its address.)"
            )
        return (
            f"the recording has no symbol {name}: for a local, thread-local or heap variable, or "
            "in a stripped program or a cut-off recording, give an address such as 0x4000"
        )

    def _name_at(self, process_image: int, address: int) -> str | None:
        for index, (module, bias) in enumerate(self._code.placements):
            table = self._reader.variables.get(module)
            users = self._process_images[index]
            is_there = process_image in users or not users
            if table and is_there and (found := table.at((address - bias) % ADDRESS_SPACE)):
                return f"{found[0]}+{found[1]}" if found[1] else found[0]
        return None


def _short(known: str, name: str) -> bool:
    """Whether it is the name without its namespace, package or number."""
    if name not in known:
        return False
    plain = DECORATION.sub("", known)
    return plain == name or plain.endswith((f"::{name}", f".{name}"))
