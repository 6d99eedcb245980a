"""Compares two or more recordings. The first is the one that the others are measured against."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from string import ascii_uppercase
from typing import Any

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.errors import EmutraceError
from emutrace.base.text import signal_name
from emutrace.compare.behaviour import Written
from emutrace.compare.costs import FunctionRow, code_facts, fold_unmatched, function_rows
from emutrace.compare.divergence import Divergence, Pairing, has_ending
from emutrace.compare.own_code import OwnCode
from emutrace.compare.survey import RunPaths
from emutrace.compare.suspects import Suspect

LABELS = ascii_uppercase


@dataclass(frozen=True)
class Run:
    label: str
    recording: str
    command: tuple[str, ...]
    arch: str
    compilers: tuple[str, ...]
    exit_status: int | None
    signal: int | None
    timed_out: bool
    whole: bool  # The recording goes from the run's start to its end.
    complete: bool  # It finished, and nothing is missing that was not left out on purpose.
    instructions: int
    mix: dict[str, int]
    code_bytes: int
    own_code_bytes: int
    syscalls: dict[str, int]
    streams: Mapping[str, Written]

    @property
    def ending(self) -> str:
        if self.timed_out or self.signal:
            return "timed out" if self.timed_out else signal_name(self.signal or 0)
        return "unknown" if self.exit_status is None else str(self.exit_status)


@dataclass(frozen=True)
class Comparison:
    runs: tuple[Run, ...]
    functions: list[FunctionRow]
    divergences: tuple[Divergence | None, ...]  # Between the first run and each other.
    suspects: tuple[tuple[Suspect, ...], ...]  # Likewise, the likeliest first.
    limits: tuple[str, ...]  # What the result cannot show, and why.

    @property
    def first_divergence(self) -> Divergence | None:
        found = (each for each in self.divergences if each)
        return min(found, key=lambda each: (not each.certain, each.sides[0].time), default=None)

    @property
    def has_finding(self) -> bool:
        endings = {each.ending for each in self.runs} - {"unknown"}
        return self.first_divergence is not None or len(endings) > 1 or self.output_differs

    @property
    def is_inconclusive(self) -> bool:
        """The runs may have diverged in work that a recording lacks."""
        return not self.has_finding and not all(each.complete for each in self.runs)

    @property
    def output_differs(self) -> bool:
        return bool(self.differing_streams())

    def differing_streams(self) -> list[str]:
        """A part of a run does not tell its output."""
        known = [each.streams for each in self.runs if each.whole]
        return [
            name
            for name in self.runs[0].streams
            if any(known[0][name].differs_from(each[name]) for each in known[1:])
        ]

    def syscall_rows(self) -> list[tuple[str, list[int]]]:
        names = sorted({name for each in self.runs for name in each.syscalls})
        rows = [(name, [each.syscalls.get(name, 0) for each in self.runs]) for name in names]
        return sorted(rows, key=lambda row: min(row[1]) - max(row[1]))

    def totals(self) -> list[tuple[str, list[int]]]:
        runs = self.runs
        return [
            ("instructions", [each.instructions for each in runs]),
            *((name, [each.mix[name] for each in runs]) for name in runs[0].mix),
            ("code that ran, bytes", [each.code_bytes for each in runs]),
            ("own code that ran, bytes", [each.own_code_bytes for each in runs]),
            ("syscalls", [sum(each.syscalls.values()) for each in runs]),
            *((f"{s}, bytes", [each.streams[s].size for each in runs]) for s in runs[0].streams),
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "runs": [_run_json(each) for each in self.runs],
            "first_divergence": divergence_json(self.first_divergence),
            "divergences": [divergence_json(each) for each in self.divergences],
            "suspects": [list(map(asdict, each)) for each in self.suspects],
            "output_differs": self.output_differs,
            "inconclusive": self.is_inconclusive,
            "limits": self.limits,
            "functions": [
                {**vars(row), "sides": [vars(each) for each in row.sides]} for row in self.functions
            ],
        }


def divergence_json(divergence: Divergence | None) -> dict[str, Any] | None:
    if divergence is None:
        return None
    plain = asdict(divergence)
    for frame in (frame for side in plain["sides"] for frame in side["frames"]):
        frame["address"] = None if frame["address"] is None else f"{frame['address']:#x}"
    return plain


def _run_json(run: Run) -> dict[str, Any]:
    plain = dict(vars(run))
    for name, each in plain.pop("streams").items():
        plain[name] = {"size": each.size, "text": each.text()}
    return plain


def compare(
    recordings: Sequence[RecordedRun], captured: Sequence[Mapping[str, Written]] = ()
) -> Comparison:
    """`captured` is each run's whole output, where it is known better than from the recording."""
    if not 2 <= len(recordings) <= len(LABELS):
        raise EmutraceError(f"a comparison takes 2 to {len(LABELS)} runs, not {len(recordings)}")
    sides = [OwnCode(each.reader) for each in recordings]
    fold_unmatched(sides)
    surveys: dict[int, RunPaths] = {}
    divergences, suspects, limits = [], [], []
    for other in range(1, len(recordings)):
        pairing = Pairing((recordings[0], recordings[other]), (sides[0], sides[other]))
        for index, survey in zip((0, other), pairing.surveys, strict=True):
            surveys[index] = survey
            survey.behaviour.streams.update(captured[index] if captured else {})
        divergences.append(pairing.first_divergence())
        suspects.append(tuple(pairing.suspects(divergences[-1])))
        pair = f"A and {LABELS[other]}: " if len(recordings) > 2 else ""
        limits += [pair + each for each in pairing.limits]
    runs = tuple(map(_run, LABELS, recordings, surveys.values()))
    rows = function_rows(list(surveys.values()))
    changed = [row.name for row in rows if row.change]
    each_run = zip(runs, recordings, sides, strict=True)
    own_limits = [text for each in each_run for text in _limits(*each, changed)]
    all_limits = tuple(dict.fromkeys(own_limits + limits))
    return Comparison(runs, rows, tuple(divergences), tuple(suspects), all_limits)


def _run(label: str, recording: RecordedRun, survey: RunPaths) -> Run:
    head, outcome, facts = recording.reader.head, recording.outcome, code_facts(survey)
    return Run(
        label=label,
        recording=str(recording.path),
        command=tuple(head["command"]),
        arch=head["arch"],
        compilers=tuple(sorted(survey.own.compilers)),
        exit_status=outcome.exit_status,
        signal=outcome.signal,
        timed_out=outcome.timed_out,
        whole=has_ending(recording) and recording.reader.seek(0).checkpoint is None,
        complete=recording.complete and not outcome.timed_out,
        instructions=int(survey.counts.sum()),
        mix=facts.mix,
        code_bytes=facts.code_bytes,
        own_code_bytes=facts.own_code_bytes,
        syscalls=dict(survey.behaviour.syscalls.most_common()),
        streams=survey.behaviour.streams,
    )


def _limits(run: Run, recording: RecordedRun, own: OwnCode, changed: list[str]) -> Iterator[str]:
    outcome = recording.outcome
    if not recording.reaches_end:
        yield f"{run.label} is cut off: it has no source lines, and is compared as far as it goes"
    elif own.is_stripped:
        yield (
            f"{run.label} is stripped, or none of its own code ran: its functions match no other "
            "build's (give --symbols, or build it with -g)"
        )
    elif not own.has_sources:
        yield f"{run.label} has no source lines, and its inlining is unknown: build it with -g"
    names = Counter(own.names[each] for each in set(own.blocks["function"][own.is_own].tolist()))
    if merged := [name for name in changed if names[name] > 1]:
        yield f"several functions of one name share the row of {', '.join(merged[:5])}"
    is_part = outcome.stopped_at or recording.overview.gaps or recording.reader.seek(0).checkpoint
    if outcome.timed_out or is_part:
        yield f"{run.label} holds only a part of its run, and so do its counts"
    yield from (f"{run.label}: {loss}" for loss in outcome.losses)
