"""Speaks gdb's remote protocol for a recorded run, which can go both ways and cannot change."""

import html
import socket
from contextlib import suppress
from signal import SIGINT, SIGTRAP

from emutrace.base.errors import EmutraceError
from emutrace.base.quantities import count
from emutrace.base.text import Remark, printable
from emutrace.replay.gdb.protocol import LARGEST_PACKET, Connection, escaped
from emutrace.replay.gdb.target import DebugTarget, Motion, Stop, Watchpoint

FEATURES = (
    b"PacketSize=%x;QStartNoAckMode+;qXfer:features:read+;qXfer:threads:read+;swbreak+;hwbreak+;"
    b"vContSupported+;ReverseStep+;ReverseContinue+;QPassSignals+" % LARGEST_PACKET
)
WATCH_KINDS = {b"2": "watch", b"3": "rwatch", b"4": "awatch"}
# For each of Linux's. gdb's own numbers for the real-time ones come in three runs.
GDB_SIGNALS = (
    *(0, 1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16),
    *(24, 25, 26, 27, 28, 23, 32, 12, 77, *range(45, 76), 78),
)
UNKNOWN_SIGNAL = 143
REFUSED = b"E.the past cannot be changed"
HELP = "monitor when      prints the time\nmonitor goto T    goes to one"

# gdb takes a target to stand still until it resumes it. So after each `monitor` it reads a byte
# that no guest has, which says whether that was a goto, and then resumes to be told where it is.
HAS_JUMPED = 0xFFFFFFFF
GDB_COMMANDS = (
    "set may-write-memory off",
    "set may-write-registers off",
    "set may-call-functions off",
    "define hookpost-monitor",
    "with language c -- set $emutrace_jumped = *(char *)-1",
    "if $emutrace_jumped",
    "sharedlibrary",
    "pipe maintenance flush register-cache | cat >/dev/null",
    "continue",
    "end",
    "end",
)


class GdbServer:
    def __init__(self, target: DebugTarget, remark: Remark) -> None:
        self._target, self._remark = target, remark

    def serve(self, link: socket.socket) -> bool:
        """Say whether the debugger left without killing the guest."""
        self._connection = connection = Connection(link)
        self._breakpoints: list[int] = []
        self._watchpoints: list[Watchpoint] = []
        self._passed_signals: list[int] = []
        self._stopped = self._viewed = self._target.stop().tid
        self._resumed: int | None = None
        self._after_monitor = self._has_jumped = self._owes_jump = False
        with suppress(ConnectionError):
            while (packet := connection.receive()) != b"k":
                connection.send(self._answer_or_error(packet))
                connection.acknowledges &= packet != b"QStartNoAckMode"
                if packet.startswith((b"vKill", b"D")):
                    return packet.startswith(b"D")
            return False
        return True

    def _answer_or_error(self, packet: bytes) -> bytes:
        try:
            return self._answer(packet)
        except EmutraceError as error:
            self._remark(error.message)
        except (ValueError, IndexError):  # The packet is malformed.
            pass
        return b"E01"

    def _answer(self, packet: bytes) -> bytes:
        kind, rest, target = packet[:1], packet[1:], self._target
        if kind == b"m":
            return self._read(*(int(each, 16) for each in rest.partition(b",")[::2]))
        if kind in (b"g", b"p"):
            return target.registers(self._viewed, int(rest, 16) if rest else None)
        if kind in (b"M", b"X", b"G", b"P"):
            return REFUSED
        if kind in (b"Z", b"z"):
            return self._change_point(kind == b"Z", *rest.partition(b";")[0].split(b","))
        if kind == b"H":
            tid = int(rest[1:], 16)
            if rest[:1] == b"c":
                self._resumed = tid if tid > 0 else None
            else:
                self._viewed = tid if tid > 0 else self._stopped
            return b"OK"
        if kind == b"T":
            return b"OK" if int(rest, 16) in target.threads() else b"E01"
        if packet.startswith(b"vCont;"):
            return self._resume(packet.split(b";")[1:])
        if packet in (b"bs", b"bc", b"s", b"c"):
            stepped = self._resumed or self._stopped if packet.endswith(b"s") else None
            return self._move(kind != b"b", stepped, self._resumed)
        if packet.startswith(b"qRcmd,"):
            return self._monitor(bytes.fromhex(packet[6:].decode()).decode(errors="replace"))
        if packet.startswith(b"qXfer:"):
            return self._transfer(*packet.split(b":")[1:])
        if packet.startswith(b"QPassSignals:"):
            theirs = {int(each, 16) for each in packet.partition(b":")[2].split(b";") if each}
            self._passed_signals = [i for i, each in enumerate(GDB_SIGNALS) if each in theirs]
            return b"OK"
        if packet.startswith(b"qGetTLSAddr:"):
            tid, offset, library = (int(each, 16) for each in packet.partition(b":")[2].split(b","))
            block = target.thread_locals(tid, library)
            return b"E01" if block is None else b"%x" % (block + offset)
        if kind == b"?":
            return self._told(target.stop())
        return self._fixed_answer(packet.partition(b":")[0].partition(b";")[0])

    def _fixed_answer(self, name: bytes) -> bytes:
        more = "".join(f";qXfer:{each}:read+" for each in self._target.documents)
        return {
            b"qSupported": FEATURES + more.encode(),
            b"vCont?": b"vCont;c;C;s;S",
            b"qAttached": b"0",
            b"qC": b"QC%x" % self._stopped,
            **dict.fromkeys((b"QStartNoAckMode", b"vKill", b"D", b"qSymbol"), b"OK"),
        }.get(name, b"")

    def _read(self, address: int, size: int) -> bytes:
        if self._after_monitor and (address & HAS_JUMPED, size) == (HAS_JUMPED, 1):
            self._owes_jump, self._after_monitor = self._has_jumped, False
            return b"%02x" % self._owes_jump
        return self._target.memory(address, min(size, LARGEST_PACKET // 2)).hex().encode() or b"E14"

    def _change_point(self, inserts: bool, *fields: bytes) -> bytes:
        kind, address, size = fields[0], int(fields[1], 16), int(fields[2], 16)
        if kind in WATCH_KINDS:
            point = Watchpoint(WATCH_KINDS[kind], address, size)
            (self._watchpoints.append if inserts else self._watchpoints.remove)(point)
        else:
            (self._breakpoints.append if inserts else self._breakpoints.remove)(address)
        return b"OK"

    def _resume(self, actions: list[bytes]) -> bytes:
        """A signal that gdb passes on was delivered long ago."""
        parts = [each.partition(b":") for each in actions]
        tids = [(verb[:1].lower(), int(tid or b"-1", 16)) for verb, _, tid in parts]
        stepped = next((t if t > 0 else self._stopped for verb, t in tids if verb == b"s"), None)
        return self._move(True, stepped, tids[0][1] if len(tids) == 1 and tids[0][1] > 0 else None)

    def _move(self, is_forward: bool, stepped: int | None, only: int | None) -> bytes:
        is_jump, self._owes_jump, self._has_jumped = self._owes_jump, False, False
        if is_jump:
            return self._told(Stop(only or self._target.stop().tid, "goto"))
        connection = self._connection
        if connection.is_interrupted():
            return self._told(Stop(only or self._stopped, "interrupt"))
        points = self._breakpoints, self._watchpoints, self._passed_signals
        motion = Motion(is_forward, stepped, only, *points, connection.is_interrupted)
        try:
            return self._told(self._target.move(motion))
        except EmutraceError as error:
            self._say(f"emutrace: {printable(error.message)}")
            return self._told(Stop(only or self._stopped, "goto"))

    def _told(self, stop: Stop) -> bytes:
        self._stopped = self._viewed = stop.tid
        cause = stop.cause
        self._connection.owes_stop &= cause != "interrupt"
        number = SIGINT if cause == "interrupt" else stop.signal or SIGTRAP
        signal = GDB_SIGNALS[number] if 0 < number < len(GDB_SIGNALS) else UNKNOWN_SIGNAL
        if isinstance(cause, Watchpoint):
            reason = f"{cause.kind}:{cause.address:x};"
        else:
            reasons = {
                "breakpoint": "swbreak:;",
                "begin": "replaylog:begin;",
                "end": "replaylog:end;",
            }
            reason = reasons.get(cause, "")
        return f"T{0 if cause == 'goto' else signal:02x}thread:{stop.tid:x};{reason}".encode()

    def _monitor(self, line: str) -> bytes:
        verb, *rest = line.split() or [""]
        self._after_monitor, self._has_jumped = True, False
        try:
            if verb == "goto" and len(rest) == 1:
                self._say(self._target.goto(count(rest[0])))
                self._has_jumped = True
            else:
                self._say(str(self._target.when()) if verb == "when" else HELP)
        except (EmutraceError, ValueError) as error:
            self._say(f"emutrace: {printable(str(error))}")
        return b"OK"

    def _say(self, text: str) -> None:
        if text:
            self._connection.send(b"O" + f"{text}\n".encode().hex().encode())

    def _transfer(self, *fields: bytes) -> bytes:
        what, name, span = fields[0], fields[2].decode(), fields[3]
        if what == b"threads":
            rows = (
                f'<thread id="{tid:x}" name="{html.escape(printable(called))}"/>'
                for tid, called in self._target.threads().items()
            )
            whole: bytes | None = f"<threads>{''.join(rows)}</threads>".encode()
        elif what == b"features":
            whole = self._target.description(name)
        elif what.decode() in self._target.documents:
            whole = self._target.document(what.decode())
        else:
            return b""
        if whole is None:
            return b"E00"
        offset, size = (int(each, 16) for each in span.split(b","))
        size = min(size, LARGEST_PACKET // 2)
        return (b"m" if offset + size < len(whole) else b"l") + escaped(whole[offset:][:size])
