"""Fuchsia's trace format: records of 64-bit words, each led by a header with its type and size."""

import struct
from itertools import islice

from emutrace.analysis.program_events import Event, Value
from emutrace.base.text import printable
from emutrace.export.job import Job
from emutrace.export.lanes import Args, Edges, Lane, LaneWriter, shown
from emutrace.export.timeline import Exported

MAGIC = 0x0016547846040010
METADATA, INITIALIZATION, STRING, THREAD, EVENT, KERNEL_OBJECT = 0, 1, 2, 3, 4, 7  # Record types.
INSTANT, COUNTER, BEGIN, END = range(4)  # Of event.
INT64, DOUBLE, TEXT, KOID = 3, 5, 6, 8  # Of argument.
PROCESS_OBJECT, THREAD_OBJECT = 1, 2
INLINE = 0x8000  # In a reference to a string: it follows, and the rest is its length.
MOST_ARGUMENTS, LONGEST_STRING = 15, 1000  # Together they fit in a record's 32 KiB.
PROVIDER_INFO, PROVIDER, PROVIDER_NAME = 1, 1, b"emutrace"
# Fuchsia's reader ignores a second record for an index, so later threads go in each event.
MOST_THREADS, THREAD_SHIFT = 255, 24
TICKS_PER_SECOND = 10**9

_PAIR = struct.Struct("<QQ")


def export(job: Job) -> Exported:
    provider = PROVIDER_INFO | PROVIDER << 4 | len(PROVIDER_NAME) << 36
    job.output.write(_word(MAGIC) + _record(METADATA, provider, PROVIDER_NAME))
    job.output.write(_record(INITIALIZATION, 0, _word(TICKS_PER_SECOND)))
    return job.play(FxtWriter(job))


class FxtWriter(LaneWriter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._strings: dict[str, int] = {}
        self._counters: dict[str, int] = {}
        self._threads: dict[Lane, int] = {}
        self._begins: dict[int, int] = {}  # By label: the header of a begin, but for its thread.

    def write_edges(self, lane: Lane, edges: Edges) -> None:
        out, begins, args = bytearray(), self._begins, edges.args
        thread = self._thread(out, lane)[0] << THREAD_SHIFT
        end_header = EVENT | 2 << 4 | END << 16
        for index, (time, ends, label) in enumerate(edges.rows()):
            if thread and index not in args and (ends or label in begins):
                out += _PAIR.pack((end_header if ends else begins[label]) | thread, time)
                continue
            name, category, _ = self.labels[label]
            kind = END if ends else BEGIN
            event = self._event(out, lane, kind, time, category, name, args.get(index, {}))
            if len(event) == _PAIR.size:
                begins[label] = _PAIR.unpack(event)[0] ^ thread
            out += event
        self.job.output.write(bytes(out))

    def write_moment(self, lane: Lane, event: Event) -> None:
        out, name = bytearray(), printable(event.name)
        if event.kind == "mark":
            record = self._event(out, lane, INSTANT, event.time, "program", name, shown(event.args))
        else:
            counter = _word(self._counters.setdefault(name, len(self._counters)))
            args = {"value": event.args["value"]}
            record = self._event(out, lane, COUNTER, event.time, "program", name, args, counter)
        self.job.output.write(bytes(out + record))

    def finish(self) -> None:
        for pid, name in self.processes.items():
            self.job.output.write(_kernel_object(PROCESS_OBJECT, pid, name))
        for lane in self.lanes.values():
            key, text = _inline("process")
            process = _record(KOID, key, text, _word(lane.pid))
            self.job.output.write(_kernel_object(THREAD_OBJECT, lane.tid, lane.name, process))

    def _event(
        self,
        before: bytearray,
        lane: Lane,
        kind: int,
        time: int,
        category: str,
        name: str,
        args: Args,
        tail: bytes = b"",
    ) -> bytes:
        """Any new entries of the tables go to `before`."""
        thread_ref, thread_ids = self._thread(before, lane)
        (category_ref, category_text), (name_ref, name_text) = (
            self._string(before, each) for each in (category, name)
        )
        arguments = [_argument(*each) for each in islice(args.items(), MOST_ARGUMENTS)]
        fields = kind | len(arguments) << 4 | thread_ref << 8 | category_ref << 16
        body = _word(time), thread_ids, category_text, name_text, *arguments, tail
        return _record(EVENT, fields | name_ref << 32, *body)

    def _thread(self, before: bytearray, lane: Lane) -> tuple[int, bytes]:
        if lane not in self._threads:
            ids = _PAIR.pack(lane.pid, lane.tid)
            if len(self._threads) == MOST_THREADS:
                return 0, ids
            self._threads[lane] = len(self._threads) + 1
            before += _record(THREAD, self._threads[lane], ids)
        return self._threads[lane], b""

    def _string(self, before: bytearray, text: str) -> tuple[int, bytes]:
        if text not in self._strings:
            reference, padded = _inline(text)
            if len(self._strings) + 1 == INLINE or not text:
                return reference, padded
            self._strings[text] = index = len(self._strings) + 1
            before += _record(STRING, index | (reference - INLINE) << 16, padded)
        return self._strings[text], b""


def _word(value: int) -> bytes:
    return value.to_bytes(8, "little")


def _record(kind: int, fields: int, *parts: bytes) -> bytes:
    """An argument's header has the same shape."""
    body = b"".join(parts)
    return _word(kind | (1 + len(body) // 8) << 4 | fields << 16) + body


def _inline(text: str) -> tuple[int, bytes]:
    raw = text.encode()[:LONGEST_STRING].decode(errors="ignore").encode()
    return INLINE | len(raw) if raw else 0, raw + bytes(-len(raw) % 8)


def _argument(name: str, value: Value) -> bytes:
    key, text = _inline(name)
    if isinstance(value, str):
        reference, padded = _inline(value)
        return _record(TEXT, key | reference << 16, text, padded)
    kind, layout = (DOUBLE, "<d") if isinstance(value, float) else (INT64, "<q")
    return _record(kind, key, text, struct.pack(layout, value))


def _kernel_object(kind: int, koid: int, name: str, *arguments: bytes) -> bytes:
    reference, text = _inline(name)
    fields = kind | reference << 8 | len(arguments) << 24
    return _record(KERNEL_OBJECT, fields, _word(koid), text, *arguments)
