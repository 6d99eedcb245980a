"""Any thread's registers, wherever an execution stands, by the names and numbers that gdb uses."""

import re
from dataclasses import replace
from functools import lru_cache
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from emutrace.base import c
from emutrace.base.c import OpKind
from emutrace.base.errors import EmutraceError
from emutrace.replay.gdb.protocol import PACKET, framed, unescaped
from emutrace.replay.programs.execution import Execution

NO_SOCKET = "/proc/self/none"
TOP = "target.xml"
LARGEST_DESCRIPTION = 1 << 20
INCLUDE = re.compile(rb'<xi:include\s+href="([\w.-]+)"\s*/>')
SCALABLE = re.compile(r"[zp]\d+|ffr")
ORDERS_X87 = (8, 0)  # Before this release, st0 is not the top of the stack. Nothing else shows it.
UNDESCRIBED = "this QEMU does not describe its registers: try another --qemu"


def thread_ids(execution: Execution, image: int) -> list[int]:
    data = execution.sandbox.ask(execution.processes[image], OpKind.THREADS).data
    return sorted(set(np.frombuffer(data, np.uint32, len(data) // 4).tolist()) - {0})


def register_file(execution: Execution, image: int, tid: int) -> bytes:
    """Give QEMU's own form of them, for a RegisterDecoder. It is empty for no thread."""
    return execution.sandbox.ask(execution.processes[image], OpKind.REGISTER_FILE, object=tid).data


class RegisterDecoder:
    """One more confined QEMU: see plugins/user/replay/decoder.c."""

    def __init__(self, execution: Execution, image: int) -> None:
        launch = execution.launches.launch_of(image)
        qemu = replace(launch.qemu, options=(*launch.qemu.options, "-g", NO_SOCKET))
        self._sandbox, self._arch = execution.sandbox, launch.arch
        self._process = self._sandbox.start(image, launch._replace(qemu=qemu, addresses=()))
        self._shown = b""
        self.in_hex = lru_cache(1 << 8)(self._in_hex)
        self.description = self._describe()  # gdb's XML, in one piece and with every number.
        registers = self.description.iter("reg")
        self.numbers = {each.get("name"): int(each.attrib["regnum"]) for each in registers}
        self._digits = {
            int(each.attrib["regnum"]): int(each.attrib["bitsize"]) // 4
            for each in self.description.iter("reg")
        }
        self._x87 = self.numbers.get("st0") if qemu.release < ORDERS_X87 else None

    def fit_vectors(self, file: bytes) -> None:
        """QEMU describes Arm's scalable registers at their longest, and gdb can then read no
        signal's frame."""
        for feature in self.description.iter("feature"):
            rows = {each.get("name", ""): each for each in feature.iter("reg")}
            if not {"vg", "z0"} <= rows.keys():
                continue
            excess = int(rows["z0"].attrib["bitsize"]) / (64 * self.value(file, "vg") or 1)
            if excess <= 1:
                continue
            for each in feature.iter("vector"):
                each.set("count", str(round(int(each.attrib["count"]) / excess)))
            for name in filter(SCALABLE.fullmatch, rows):
                rows[name].set("bitsize", str(round(int(rows[name].attrib["bitsize"]) / excess)))
                self._digits[self.numbers[name]] = int(rows[name].attrib["bitsize"]) // 4

    def value(self, file: bytes, *names: str) -> int:
        """Join several registers, the most significant first."""
        try:
            data = b"".join(self.in_hex(file, self.numbers[each]) for each in names)
            return int.from_bytes(bytes.fromhex(data.decode()), self._arch.byte_order)
        except (KeyError, ValueError):
            raise EmutraceError(f"this QEMU does not show {names[0]}: try another --qemu") from None

    def _in_hex(self, file: bytes, number: int | None) -> bytes:
        """Without a number, give the general ones."""
        if file != self._shown:
            self._show(file)
        x87 = self._x87
        if number is None:
            end = x87 and sum(size for each, size in self._digits.items() if each < x87)
            return self._ask(b"g")[:end]
        if x87 and 0 <= number - x87 < 8:
            number = x87 + (number - x87 + (self.value(file, "fstat") >> 11)) % 8
        return self._ask(b"p%x" % number)[: self._digits.get(number)]

    def _show(self, file: bytes) -> None:
        words = np.frombuffer(file, np.uint64, len(file) // 8)
        old = np.frombuffer(self._shown.ljust(len(file), b"\0"), np.uint64, len(words))
        changed = np.flatnonzero(words != old)
        rows = np.empty(len(changed), c.FileWord.dtype)
        rows["index"], rows["value"] = changed, words[changed]
        self._process.add(OpKind.REGISTERS, rows.tobytes(), flags=True)
        self._shown = file

    def _ask(self, packet: bytes) -> bytes:
        found = PACKET.match(self._sandbox.ask(self._process, OpKind.PACKET, framed(packet)).data)
        return found[1] if found else b""

    def _describe(self) -> Element:
        text = INCLUDE.sub(lambda found: self._file(found[1]), self._file(TOP.encode()))
        try:
            target, number = fromstring(re.sub(rb"<\?xml.*?>|<!DOCTYPE.*?>", b"", text)), -1
            for each in target.iter("reg"):
                each.set("regnum", str(number := int(each.get("regnum", number + 1))))
                each.set("bitsize", str(int(each.get("bitsize", ""))))
        except (ParseError, ValueError):
            raise EmutraceError(UNDESCRIBED) from None
        return target

    def _file(self, name: bytes) -> bytes:
        whole = b""
        while len(whole) < LARGEST_DESCRIPTION:
            answer = self._ask(b"qXfer:features:read:%s:%x,800" % (name, len(whole)))
            whole += unescaped(answer[1:])
            if answer.startswith(b"l"):
                return whole
            if not answer.startswith(b"m") or not answer[1:]:
                break
        raise EmutraceError(UNDESCRIBED)
