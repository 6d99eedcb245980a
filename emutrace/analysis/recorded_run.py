"""An open recording and the facts of its run, for the layers beneath `Recording`."""

import operator
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from emutrace.analysis.memory.access_gaps import access_gaps, gaps_at
from emutrace.analysis.memory.counters import MemoryCounter, memory_counters, watched_targets
from emutrace.analysis.memory.places import Places
from emutrace.analysis.overview import Overview, OverviewBuilder, build_overview
from emutrace.analysis.stacks import StackNamer, ThreadStack
from emutrace.base.errors import BadRecording, EmutraceError
from emutrace.base.output import StrPath
from emutrace.engine.engine import END_OF_TIME, Window
from emutrace.engine.playback import Progress
from emutrace.format.chunks import ChunkKind
from emutrace.format.reader import RecordingReader


@dataclass(frozen=True)
class Outcome:
    """How the run ended. A recording that was cut off does not know."""

    exit_status: int | None = None  # As a shell gives it: 128 + N after signal N.
    signal: int | None = None
    timed_out: bool = False
    losses: tuple[str, ...] = ()  # What went untraced, and why.
    stopped_at: str | None = None  # The function at whose call the recording ended.
    panic: str | None = None  # What a guest's kernel said.
    icount: int | None = None  # QEMU's own count of a machine's instructions since its reset.
    ended_early: bool = False  # Tracing broke down while the guest ran on; `losses` says why.
    untraced: tuple[str, ...] = ()  # Those of `losses` that are programs which ran unseen.
    refused_by_qemu: tuple[str, ...] = ()  # Calls that Linux has; the program may have coped.
    qemu_faults: tuple[str, ...] = ()  # Deaths that are the emulator's doing.
    was_paused: bool = False  # The guest ran for a while with the recording off.
    deadlocked: bool = False  # Under a seed, every thread waited for another, so it was ended.


@dataclass(frozen=True)
class Summary:
    outcome: Outcome
    overview: Overview


class RecordedRun:
    def __init__(
        self, source: StrPath | RecordingReader, symbols: StrPath | Sequence[StrPath] = ()
    ) -> None:
        self.reader = source if isinstance(source, RecordingReader) else _open(Path(source))
        self.path: Path = self.reader.file.path
        self.progress: Progress | None = None
        self._summary: Summary | None = self.reader.last_json(ChunkKind.SUMMARY, Summary)
        places = [symbols] if isinstance(symbols, str | os.PathLike) else symbols
        self.symbols = tuple(map(Path, places))
        for place in self.symbols:
            from emutrace.analysis.names.resymbolize import add_symbols  # It is slow to import.

            add_symbols(self.reader, place)

    @property
    def complete(self) -> bool:
        """False if the file was cut off, tracing broke down, or a program ran untraced."""
        return self.reaches_end and not self.outcome.untraced

    @property
    def reaches_end(self) -> bool:
        """Say whether what was traced was recorded to its end."""
        return self._summary is not None and not self.outcome.ended_early

    @property
    def has_accesses(self) -> bool:
        return bool(self.reader.head["accesses"])

    @property
    def replayable(self) -> bool:
        """Whether it holds all that is needed to execute it again."""
        return bool(self.reader.head.get("replayable"))

    @property
    def withheld(self) -> dict[str, int]:
        """The sizes of the variables whose values a replay takes from our environment."""
        return dict(self.reader.head.get("withheld", {}))

    def how_to_record(self) -> str:
        head = self.reader.head
        if head["mode"] == "system" and "seed" not in head.get("machine", {}):
            return "only what `emutrace record` or `emutrace hunt` wrote is"
        words = ["emutrace", "record", *["--system"] * (head["mode"] == "system")]
        if (seed := head.get("machine", {}).get("seed")) is not None:
            words += ["--seed", str(seed)]
        return f"make it with `{shlex.join([*words, *head['command']])}`"

    @property
    def outcome(self) -> Outcome:
        return self._summary.outcome if self._summary else Outcome()

    @cached_property
    def overview(self) -> Overview:
        return self._summary.overview if self._summary else self._overview_builder.overview()

    @cached_property
    def fingerprint(self) -> str:
        """Equal for runs whose threads ran the same instructions. It takes a playback."""
        from emutrace.analysis.fingerprint import fingerprint  # It is slow to import.

        return fingerprint(self.reader, self.progress)

    @property
    def console(self) -> str:
        """The last of what a machine wrote to its console."""
        return self.reader.last_json(ChunkKind.CONSOLE, str) or ""

    def info(self, with_fingerprint: bool = True) -> dict[str, Any]:
        """Give what `emutrace info --json` prints."""
        head = self.reader.head
        return {
            "format_version": self.reader.file.version,
            "mode": head["mode"],
            "arch": head["arch"],
            "command": head["command"],
            "qemu": head["qemu"],
            **head.get("machine", {}),
            "has_accesses": self.has_accesses,
            "replayable": self.replayable,
            **({"cpu": head["cpu"]} if head.get("cpu") else {}),
            "complete": self.complete,
            **asdict(self.outcome),
            **asdict(self.overview),
            **({"fingerprint": self.fingerprint} if with_fingerprint else {}),
            "modules": [module._asdict() for module in self.reader.code.modules],
        }

    def final_stacks(self) -> list[ThreadStack]:
        """Give the stacks at the crash or at the end. A thread that crashed is first."""
        stored = self.reader.final_stacks if self.reaches_end else None
        ends = self._overview_builder.final_stacks({}) if stored is None else stored
        return list(map(StackNamer(self.reader).thread, ends))

    def access_gaps(
        self, place: str | None = None, *, size: int | None = None, pid: int | None = None
    ) -> list[str]:
        """Say which accesses the recording is known to lack, and which it may lack at a place."""
        found = list(access_gaps(self.reader, self.overview.gaps)) if self.has_accesses else []
        for target in self.places.find(place, size, pid) if place else ():
            found += gaps_at(self.reader, self.places, target)
        return list(dict.fromkeys(found))

    def memory_counters(
        self, watch: Sequence[str] = (), *, start: int | None = None, end: int | None = None
    ) -> Iterator[MemoryCounter]:
        """Give mapped memory, memory traffic and the watched variables over time."""
        if isinstance(watch, str):
            raise EmutraceError("`watch` takes a list, even of one")
        if watch:
            self.require_accesses()
        watched = watched_targets(self.places, watch) if watch else {}
        first, last, _ = self.window(start, end)
        first = max(first, self.overview.start) if self.reaches_end else first
        return memory_counters(self.reader, first, last, watched, self.progress)

    def holds_all(self, window: Window) -> bool:
        outcome = self.outcome  # That of `ctl snapshot` is blank.
        if not self.complete or outcome.stopped_at or outcome.was_paused or outcome == Outcome():
            return False
        known = self.overview
        return not (known.start or known.gaps or window.start) and window.end >= known.end

    @cached_property
    def _overview_builder(self) -> OverviewBuilder:
        return build_overview(self.reader, self.progress)

    @cached_property
    def places(self) -> Places:
        return Places(self.reader)

    def require_accesses(self) -> None:
        if not self.has_accesses:
            remedy = self.how_to_record()
            other = f"{remedy}, or " if remedy.startswith("make") else ""
            raise EmutraceError(f"{self.path} has no memory accesses: {other}record it with --mem")

    def moment(self, time: int) -> int:
        """The end stands for the last instruction."""
        known, time = self.overview, operator.index(time)
        if not known.start <= time <= known.end:
            raise EmutraceError(
                f"{self.path} covers the times {known.start} to {known.end}: "
                "choose --at within them"
            )
        return max(min(time, known.end - 1), 0)

    def window(self, start: int | None, end: int | None) -> Window:
        """A time may be NumPy's, from a batch, and a window may reach past the recording."""
        first = 0 if start is None else max(operator.index(start), 0)
        last = END_OF_TIME if end is None else min(operator.index(end), END_OF_TIME)
        if first >= last:
            raise EmutraceError(f"the window from {first} to {last} is empty: give a later --to")
        if self.reaches_end and (start, end) != (None, None):
            known = self.overview
            if first >= known.end or last <= known.start:
                raise EmutraceError(
                    f"{self.path} covers the times {known.start} to {known.end}: "
                    "choose --from and --to within them"
                )
        return Window(first, last)


def _open(path: Path) -> RecordingReader:
    if path.is_fifo():  # Opening one may block, and it cannot seek.
        raise BadRecording(f"{path} is a pipe: save the recording to a file first")
    return RecordingReader(path)
