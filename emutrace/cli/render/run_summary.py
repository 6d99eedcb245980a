"""The summary at the end of a run."""

from collections.abc import Iterator

from emutrace.analysis.recorded_run import Outcome, RecordedRun
from emutrace.analysis.stacks import CRASH_SIGNALS, ThreadStack
from emutrace.base.text import printable
from emutrace.capture.session import RunResult
from emutrace.cli.render import facts
from emutrace.cli.render.text import (
    export_notes,
    plural,
    quoted,
    stack_lines,
    thread_heading,
)

MOST_STACKS, MOST_FRAMES, CONSOLE_LINES = 3, 24, 8


def summary_lines(name: str, result: RunResult) -> Iterator[str]:
    recording = result.recording
    yield printable(f"emutrace: {quoted(name)} {facts.ending(recording.outcome)}")
    if recording.outcome.stopped_at:
        yield printable(f"  the recording stopped at a call of {recording.outcome.stopped_at}")
    yield from last_stacks(recording)
    if recording.outcome.exit_status is None and (lines := recording.console.splitlines()):
        yield f"  the console's end (more: emutrace info --console {quoted(recording.path)}):"
        yield from (f"    {printable(line)}" for line in lines[-CONSOLE_LINES:])
    count = plural(recording.overview.instructions, "instruction")
    yield f"  {count} in {facts.population(recording)}"
    yield from (f"  {line}" for line in facts.spaces(recording.overview))
    yield from (f"    {line}" for line in facts.hottest(recording))
    yield from written(result)


def written(result: RunResult) -> Iterator[str]:
    recording = result.recording
    yield f"  wrote {quoted(recording.path)} ({_size(recording.reader.file.size)})"
    if recording.replayable:
        yield "    it holds all that the program read, so share it as you would those files"
    if result.trace and result.exported:
        slices = plural(result.exported.slices, "slice")
        yield f"  wrote {quoted(result.trace)} ({_size(result.trace_size)}, {slices})"
        yield from (f"    {note}" for note in export_notes(result.exported, recording))
    if result.previous:
        yield f"  kept the recording before it as {quoted(result.previous)}"
    yield f"  view it with: emutrace view {quoted(result.trace or recording.path)}"


def last_stacks(recording: RecordedRun) -> Iterator[str]:
    if recording.outcome == Outcome(exit_status=0) and len(recording.overview.processes) == 1:
        return  # Nothing crashed, so there is no need to read the source positions.
    stacks = recording.final_stacks()
    shown = _worth_showing(recording, stacks)
    for stack in shown:
        yield f"  {thread_heading(stack)}:"
        yield from (f"    {line}" for line in stack_lines(stack.frames, MOST_FRAMES))
    if shown and len(stacks) > len(shown):
        yield f"  for the other threads: emutrace stack {quoted(recording.path)}"


def _worth_showing(recording: RecordedRun, stacks: list[ThreadStack]) -> list[ThreadStack]:
    outcome = recording.outcome
    signals = (*CRASH_SIGNALS, outcome.signal or 0)
    crashed = [each for each in stacks if each.took_fatal_signal and each.signal in signals]
    is_cut_short = outcome.timed_out or outcome.stopped_at or outcome.panic
    if crashed and not outcome.panic:
        return crashed[:MOST_STACKS]
    if not (is_cut_short or outcome.signal or outcome.exit_status is None):
        return []
    on_cpus = [each for each in stacks if each.cpu is not None]
    others = [each for each in stacks if each.cpu is None]
    if on_cpus and outcome.panic:
        return on_cpus
    if on_cpus and outcome.signal in CRASH_SIGNALS and not is_cut_short:
        return []  # Tracing was off at the crash, so these are the stacks of another moment.
    if on_cpus:  # After a hang, they are likely idle, and it is the program that waits.
        waiting = [each for each in others[:MOST_STACKS] if each.pid == others[0].pid > 0]
        if outcome.timed_out and recording.info(with_fingerprint=False).get("seed") is not None:
            on_cpus = [each for each in on_cpus if each.name != "init"]  # It only kept the time.
        return on_cpus + waiting
    return others[:MOST_STACKS]


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.{size < 10_000:d}f} kB"
