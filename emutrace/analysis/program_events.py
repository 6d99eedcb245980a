"""The spans, marks and counters that a guest announces by looking for files under /.emutrace/."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote

import numpy as np

from emutrace import syscalls
from emutrace.analysis.memory.values import syscall_name
from emutrace.base.text import from_guest
from emutrace.engine.engine import Window
from emutrace.engine.observers.syscalls import SyscallBatch, Syscalls
from emutrace.engine.playback import Playback, Progress
from emutrace.format.processes import ProcessTable
from emutrace.format.reader import RecordingReader

PREFIX = b"/.emutrace/"
MOST_OPEN_SPANS = 400  # On one stack. Perfetto corrupts a track that is more than 512 deep.
UNNAMED = "(unnamed)"
_PREFIX_WORDS = np.frombuffer(PREFIX[:8], "<u4")
_PATH_AT = 2  # In a syscall's data, the path follows its record's header and its length.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+|(\.[0-9]+)?e[-+][0-9]+)")

Value = int | float | str


@dataclass(frozen=True, slots=True)
class Event:
    """For a mark or a counter, `end` equals `time`. A counter's value is `args["value"]`."""

    kind: Literal["span", "mark", "counter"]
    name: str
    time: int
    end: int
    pid: int
    tid: int
    fibre: int | None = None
    args: Mapping[str, Value] = field(default_factory=dict)
    missing: Literal["begin", "end"] | None = None  # What was not seen of a span.

    def from_time(self, earliest: int) -> "Event":
        return self if self.time >= earliest else replace(self, time=min(earliest, self.end))

    @property
    def shown_args(self) -> Mapping[str, Value]:
        return {**self.args, "missing": self.missing} if self.missing else self.args


class Message(NamedTuple):
    verb: str
    name: str
    args: Mapping[str, Value]


@lru_cache(1 << 12)
def parse_message(path: bytes) -> Message:
    """From /.emutrace/VERB/NAME?KEY=VALUE&KEY=VALUE, in which %XX is a byte."""
    head, _, query = from_guest(path.removeprefix(PREFIX)).partition("?")
    verb, _, name = head.partition("/")
    pairs = (each.partition("=") for each in query.split("&") if each)
    return Message(verb, _text(name), {_text(key): _value(value) for key, _, value in pairs})


def _text(spelled: str) -> str:
    return unquote(spelled, errors="backslashreplace")


def _value(spelled: str) -> Value:
    if _INTEGER.fullmatch(spelled) and -(2**63) <= int(spelled) < 2**63:
        return int(spelled)
    if _DECIMAL.fullmatch(spelled) and math.isfinite(float(spelled)):
        return float(spelled)
    return _text(spelled)


class EventReader:
    """Gives each event when it is over. A span whose begin was not seen has the time 0."""

    def __init__(self, process_table: ProcessTable) -> None:
        self._process_table = process_table
        self._open: dict[tuple[int, ...], list[Event]] = defaultdict(list)  # By stack.

    def read(self, batch: SyscallBatch) -> list[Event]:
        if not len(batch.rows):
            return []
        return [event for each in self._messages(batch) for event in self._act_on(*each)]

    def finish(self, time: int) -> list[Event]:
        spans = [span for stack in self._open.values() for span in reversed(stack)]
        self._open.clear()
        return [replace(each, end=max(time, each.time), missing="end") for each in spans]

    def _messages(self, batch: SyscallBatch) -> Iterator[tuple[str, Event]]:
        rows = batch.rows[batch.rows["data_words"] > _PATH_AT + len(_PREFIX_WORDS)]
        for index, word in enumerate(_PREFIX_WORDS):
            rows = rows[batch.data[rows["data"] + _PATH_AT + index] == word]
        wanted = rows[
            ["start", "number", "process_image", "pid", "tid", "data", "data_words", "fibre"]
        ]
        for time, number, process_image, pid, tid, at, words, fibre in wanted.tolist():
            path = batch.data[at + _PATH_AT : at + words].tobytes()[: batch.data[at + 1]]
            called = syscall_name(self._process_table, process_image, number)
            if path.startswith(PREFIX) and called in syscalls.LOOK_UPS:
                verb, name, args = parse_message(path)
                yield verb, Event("mark", name, time, time, pid, tid, fibre or None, dict(args))

    def _act_on(self, verb: str, event: Event) -> Iterator[Event]:
        stack = self._open[(event.fibre,) if event.fibre else (event.pid, event.tid)]
        if verb == "end":
            yield from _end_span(stack, event)
            return
        event = event if event.name else replace(event, name=UNNAMED)
        if verb == "begin":
            if len(stack) == MOST_OPEN_SPANS:
                yield replace(stack.pop(), end=event.time, missing="end")
            stack.append(replace(event, kind="span"))
        elif verb == "counter" and isinstance(event.args.get("value"), int | float):
            yield replace(event, kind="counter")
        elif verb in ("mark", "counter"):
            yield event


def _end_span(stack: list[Event], end: Event) -> Iterator[Event]:
    """Spans nest, so those that were left open inside this one end with it."""
    while stack:
        span = stack.pop()
        if end.name in ("", span.name):
            yield replace(span, end=max(end.time, span.time), args={**span.args, **end.args})
            return
        yield replace(span, end=max(end.time, span.time), missing="end")
    yield replace(end, kind="span", name=end.name or UNNAMED, time=0, missing="begin")


def program_events(
    reader: RecordingReader, window: Window, progress: Progress | None
) -> Iterator[Event]:
    playback = Playback(reader, window)
    observer = Syscalls(playback.engine)
    events, earliest = EventReader(reader.process_table), max(window.start, reader.seek(0).time)
    for _ in playback.batches(progress):
        for event in events.read(observer.take()):
            yield event.from_time(earliest)
    yield from events.finish(min(playback.engine.totals().time, window.end))
