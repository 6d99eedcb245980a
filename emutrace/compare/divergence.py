"""The first divergence: where the own code of two runs first took different paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks import Frame, StackNamer
from emutrace.base.c import NO_BLOCK, BlockFlag
from emutrace.compare.diverging_line import PathSection, find_diverging_line
from emutrace.compare.effects import effect_of, writes_to_stream
from emutrace.compare.lockstep import FirstDifference, find_difference, sure_pairs, unequal_pairs
from emutrace.compare.own_code import OwnCode
from emutrace.compare.survey import RunPaths, ThreadPath, survey_all
from emutrace.compare.suspects import Suspect, find_suspects
from emutrace.compare.sync_points import (
    Evidence,
    SyncPoints,
    SyncPointSearch,
    has_same_lines,
    moved_functions,
    searches,
    sync_points,
)
from emutrace.engine.engine import END_OF_TIME

# Compilers evaluate arguments, and calls with no effects, in any order.
SLACK = 4096
MOST_PAIRS = 32  # Of threads. Each takes a playback.
MOST_SUSPECTED_PAIRS = 4


@dataclass(frozen=True)
class Side:
    """What one run did first that the other did not."""

    recording: str
    pid: int
    tid: int
    time: int
    action: str  # Such as "calls f".
    frames: tuple[Frame, ...]  # Outermost first.


@dataclass(frozen=True)
class Divergence:
    """With a `precision` of "line", that line decided. With "function", the line is only the
    first at which the runs are seen apart, or None."""

    function: str
    file: str | None
    line: int | None
    sides: tuple[Side, Side]
    precision: Literal["line", "function"]
    certain: bool  # If not, the runs do differ, but a compiler may have caused this difference.
    concurrent: bool  # Other threads were alive, so their timing may have caused it.
    evidence: str  # An Evidence, or "order" if only the order of its steps differs.

    @property
    def place(self) -> str:
        if self.line is None:
            return f"in {self.function}"
        near = "at" if self.precision == "line" else "at or before"
        return f"in {self.function}, {near} {self.file}:{self.line}"


def first_divergence(a: RecordedRun, b: RecordedRun) -> Divergence | None:
    return Pairing((a, b), (OwnCode(a.reader), OwnCode(b.reader))).first_divergence()


class Pairing:
    """Two runs, each played once with the sync points whose findings are certain."""

    def __init__(self, recordings: tuple[RecordedRun, RecordedRun], sides: tuple[OwnCode, OwnCode]):
        self._recordings, self._sides = recordings, sides
        self._searches = searches(sides)
        self._points = sync_points(sides, self._searches[0])
        self.surveys = survey_all(sides, self._points, recordings[0].progress)
        self.evidence = self._searches[0].evidence
        self.limits = list(self._limits())

    def first_divergence(self) -> Divergence | None:
        if not self._start_alike():
            self.limits.append(
                "the recordings start at different places, so no divergence was sought: "
                "record both whole, or with the same --start-at"
            )
            return None
        certain, *keen = self._searches
        results_differ = self._results_differ()
        found = self._search(certain, self._points, self.surveys, results_differ)
        if found and found.concurrent and self._are_run_alike():
            return self._despite_timing(found, results_differ)
        if found and not results_differ and self._may_print_nothing(found):
            self.limits.append(
                f"one build makes a call for output that the other lacks {found.place}; that is "
                "put down to its compiler, since the output is the same, and the search ends there"
            )
            return None
        if found or not results_differ:
            return found
        for search in keen:
            points = sync_points(self._sides, search)
            surveys = survey_all(self._sides, points, self._recordings[0].progress)
            if found := self._search(search, points, surveys, True):
                return found
        if found := self._search(certain, self._points, self.surveys, True, last_resort=True):
            return found
        self.limits.append(
            "the results differ though the steps that were compared agree: a value, a library or "
            "a decision between two steps made the difference"
        )
        return None

    def _despite_timing(self, found: Divergence, results_differ: bool) -> Divergence | None:
        """Correct threads also take other paths in each run, as when they wait for one another."""
        if results_differ and self.evidence is Evidence.BRANCHES:
            return found  # One build, run alike: timing is what is sought.
        alone = self._search(
            self._searches[0], self._points, self.surveys, results_differ, alone=True
        )
        if not results_differ:
            self.limits.append(
                f"threads take different paths {found.place}; that is put down to their timing, "
                "since the results are the same, and they were followed no further"
            )
            return alone
        if alone:
            self.limits.append(
                f"while no other thread is alive, the runs also diverge {alone.place}"
            )
        return found

    def _may_print_nothing(self, found: Divergence) -> bool:
        """Only some compilers drop a call such as printf("")."""
        a, b = self._sides
        callees = (effect_of(each.action.removeprefix("calls ")) for each in found.sides)
        is_unexplained = found.precision != "line" and "output" in callees
        return is_unexplained and a.compilers != b.compilers and self._are_run_alike()

    def _are_run_alike(self) -> bool:
        ours, theirs = (each.reader.head["command"][1:] for each in self._recordings)
        return bool(ours == theirs) and all(map(has_ending, self._recordings))

    def suspects(self, found: Divergence | None) -> list[Suspect]:
        """Decisions that may have gone differently before it, or before the results differed."""
        if self.evidence in (Evidence.BRANCHES, Evidence.LINES) or not has_same_lines(self._sides):
            return []
        if found and (found.certain or found.precision == "line"):
            ends = [each.time for each in found.sides]
            searched = [(list(map(_thread_of, self.surveys, found.sides)), ends)]
        elif self._results_differ() and self._start_alike():
            pairs = sure_pairs(*self.surveys)[:MOST_SUSPECTED_PAIRS]
            searched = [(list(pair), [each.end for each in pair]) for pair in pairs]
        else:
            return []
        calls = sync_points(self._sides, SyncPointSearch(Evidence.CALLS))
        names = [str(each.path) for each in self._recordings]
        return [
            each
            for threads, ends in searched
            for each in find_suspects(self._sides, calls, threads, ends, names)
            if not (found and _tells_no_more(each, found))
        ]

    def _search(
        self,
        search: SyncPointSearch,
        points: list[SyncPoints],
        surveys: Sequence[RunPaths],
        results_differ: bool,
        last_resort: bool = False,
        alone: bool = False,
    ) -> Divergence | None:
        """As a last resort, another order of steps counts, and so does a thread that is stuck.

        With `alone`, only a difference in a process's one living thread counts.
        """
        is_exact = search.evidence is Evidence.BRANCHES
        slack = 1 if is_exact or last_resort else SLACK
        pairs = [
            (a, b)
            for a, b in unequal_pairs(*surveys)
            if is_exact or results_differ or a.sum != b.sum
        ]
        if len(pairs) > MOST_PAIRS and search is self._searches[0] and not (last_resort or alone):
            self.limits.append(f"of {len(pairs)} threads that differ, {MOST_PAIRS} were followed")
        first: tuple[tuple[ThreadPath, ThreadPath], FirstDifference] | None = None
        deadline = END_OF_TIME
        may_be_stuck = [last_resort and each.outcome.timed_out for each in self._recordings]
        for pair in pairs[:MOST_PAIRS]:
            if pair[0].start > deadline:
                break
            if difference := find_difference(surveys, points, pair, slack, deadline, may_be_stuck):
                time = (
                    pair[0].end if difference.next[0] is None else int(difference.next[0]["time"])
                )
                if time < deadline and not (alone and _has_company(surveys[0], pair[0], time)):
                    first, deadline = (pair, difference), time
        is_certain = is_exact or not (search.keen or last_resort)
        if first is None:
            return None
        pair, difference = first
        if last_resort and not is_exact and pair[0].sum == pair[1].sum:
            return replace(self._describe(pair, difference, search, False), evidence="order")
        # What passed for another order of steps may have been the start of this very divergence.
        earlier = (
            find_difference(surveys, points, pair, 1, deadline, may_be_stuck) if slack > 1 else None
        )
        if earlier and _are_lines_apart(self._sides, earlier):
            found = self._describe(pair, earlier, search, is_certain)
            if found.precision == "line":
                return found
        return self._describe(pair, difference, search, is_certain)

    def _describe(
        self,
        pair: tuple[ThreadPath, ThreadPath],
        difference: FirstDifference,
        search: SyncPointSearch,
        is_certain: bool,
    ) -> Divergence:
        a, b = map(PathSection, self._sides, pair, difference.last, difference.next)
        moved = moved_functions(self._sides) if search.evidence is not Evidence.BRANCHES else set()
        diverging = find_diverging_line(
            a, b, not any(each.function in moved for each in a.stack[-1:])
        )
        level = diverging.level
        sides = (_side(self._recordings[0], a), _side(self._recordings[1], b))
        if search.evidence is Evidence.SITES and self.evidence is not Evidence.EFFECTS:
            # One compiler spells a call alike everywhere, and merges only calls of one function.
            is_stream = any(writes_to_stream(each.action.removeprefix("calls ")) for each in sides)
            is_alike = a.own.compilers == b.own.compilers and not is_stream
            is_certain |= is_alike and sides[0].action != sides[1].action
        start = a.own.names[a.own.blocks["function"][pair[0].first_block]]
        return Divergence(
            level.function if level else start,
            level.file if level else None,
            (level.line or None) if level else None,
            sides,
            "line" if diverging.is_deciding_line else "function",
            is_certain,
            any(map(_has_company, self.surveys, pair, (a.time, b.time))),
            search.evidence.value,
        )

    def _results_differ(self) -> bool:
        a, b = (each.outcome for each in self._recordings)
        if not all(map(has_ending, self._recordings)):
            return False
        ours, theirs = (each.behaviour.streams for each in self.surveys)
        endings = {(e.exit_status, e.signal, e.timed_out, bool(e.panic)) for e in (a, b)}
        return len(endings) > 1 or any(ours[name].differs_from(theirs[name]) for name in ours)

    def _start_alike(self) -> bool:
        """A recording that starts late begins with a checkpoint."""
        late = [each.reader.seek(0).checkpoint is not None for each in self._recordings]
        if not any(late):
            return True
        starts = {
            (own.names[own.blocks["function"][block]], own.has_flag(BlockFlag.ENTRY)[block])
            for own, survey in zip(self._sides, self.surveys, strict=True)
            for block in [each.first_block for each in survey.threads[:1]]
        }
        return all(late) and len(starts) == 1 and all(is_entry for _, is_entry in starts)

    def _limits(self) -> Iterator[str]:
        ours, theirs = (each.written - {"main"} for each in self._sides)
        if ours and theirs and ours.isdisjoint(theirs):
            yield "the programs share no function but main, and look unrelated"
        if any(
            each.reader.process_table.machine and not each.process_images for each in self._sides
        ):
            yield "a machine ran no program of yours, so its kernel and firmware count as own code"
        if self.evidence is Evidence.BRANCHES:
            return
        if moved_functions(self._sides):
            yield "the source seems to have been edited between the builds, so lines don't match"
        if self.evidence is not Evidence.LINES:
            steps = "calls" if self.evidence is Evidence.CALLS else "library calls with effects"
            yield (
                f"the builds are compared by their {steps}, so they may have diverged unseen at a "
                "decision that changes none (to be sure, build both with one compiler and -O0 -g)"
            )


def has_ending(recording: RecordedRun) -> bool:
    return recording.reaches_end and not recording.outcome.stopped_at


def _tells_no_more(suspect: Suspect, found: Divergence) -> bool:
    """It is the decision that was found, or led to the very call that shows it."""
    calls = {(frame.file, frame.line) for side in found.sides for frame in side.frames}
    is_explained = found.certain and found.precision == "line"
    return (suspect.function, suspect.line) == (found.function, found.line) or (
        is_explained and (suspect.next_file, suspect.next_line) in calls
    )


def _has_company(survey: RunPaths, thread: ThreadPath, time: int) -> bool:
    """Threads that wait may fall behind on the axis of time, so an overlap is enough for them."""
    if "runtime.sysmon" in survey.own.names:  # Go's thread that preempts runs no own code.
        return True
    others = (
        e for e in survey.threads if e.process_image == thread.process_image and e.tid != thread.tid
    )
    if thread.tid != thread.pid:
        return any(each.start <= time and thread.start <= each.end for each in others)
    return any(each.start <= time <= each.end for each in others)


def _thread_of(survey: RunPaths, side: Side) -> ThreadPath:
    threads = (each for each in survey.threads if (each.pid, each.tid) == (side.pid, side.tid))
    return next(each for each in threads if each.start <= side.time <= each.end)


def _are_lines_apart(sides: Sequence[OwnCode], difference: FirstDifference) -> bool:
    """Calls that one line makes may come in any order."""
    spots = set()
    for own, step in zip(sides, difference.next, strict=True):
        if step is None or (step["is_arrival"] and step["source"] == NO_BLOCK):
            return False
        at = own.firsts[step["block"]] + step["instruction"]
        levels = own.levels_at(own.lasts[step["source"]] if step["is_arrival"] else at)
        spots.add(levels[-1].spot if levels else None)
    return len(spots - {None}) == 2


def _side(recording: RecordedRun, trail: PathSection) -> Side:
    thread, frames = trail.thread, StackNamer(recording.reader).frames(trail.frames)
    if trail.is_call:
        action = f"calls {trail.own.names[trail.frames[-1][2]]}"
    elif trail.step is not None:
        line = trail.stack[-1].line if trail.stack else 0
        action = f"goes on to line {line}" if line else f"goes on at {frames[-1].address:#x}"
    elif thread.crashed:
        action = "crashes"
    else:
        action = "ends" if thread.has_finished else f"is stuck in {thread.syscall}"
    return Side(str(recording.path), thread.pid, thread.tid, trail.time, action, frames)
