"""The lines that `run` and `info` have in common."""

from collections.abc import Iterable, Iterator

from emutrace.analysis.overview import Overview
from emutrace.analysis.recorded_run import Outcome, RecordedRun
from emutrace.base.text import signal_name
from emutrace.cli.render.text import labelled, percent, plural, table


def ending(outcome: Outcome) -> str:
    if outcome.panic:
        return f"ended in a kernel panic: {outcome.panic}"
    if outcome.timed_out:
        return "timed out"
    if outcome.deadlocked:
        return "deadlocked"
    if outcome.signal:
        return f"was killed by {signal_name(outcome.signal)}"
    if outcome.exit_status is None:
        return "was still running"
    return f"exited with status {outcome.exit_status}"


def population(recording: RecordedRun) -> str:
    processes = recording.overview.processes
    threads = plural(sum(len(process.threads) for process in processes), "thread")
    return f"{plural(len(processes), 'process', 'processes')}, {threads}"


def spaces(overview: Overview) -> Iterator[str]:
    """Say how a machine's instructions divide."""
    if overview.spaces.keys() - {"user"}:
        shares = (f"{percent(n, overview.instructions)} {s}" for s, n in overview.spaces.items())
        switches = plural(overview.context_switches, "context switch", "context switches")
        yield ", ".join(shares) + f"; {switches}" * bool(overview.context_switches)


def hottest(recording: RecordedRun) -> Iterator[str]:
    whole = recording.overview.instructions
    rows = [
        (percent(each.self, whole), f"{each.calls:,}", labelled(each.name, each.module))
        for each in recording.overview.hottest
    ]
    return table(("self", "calls", "function"), rows, 2) if rows else iter(())


def caveats(recording: RecordedRun) -> Iterator[str]:
    overview = recording.overview
    outcome = recording.outcome
    yield from outcome.qemu_faults
    if outcome.refused_by_qemu and outcome.exit_status != 0:
        yield (
            f"the failure may be QEMU's, which lacks {', '.join(outcome.refused_by_qemu)}; "
            "`emutrace vm` has a real kernel"
        )
    yield from outcome.losses
    yield from recording.access_gaps() if recording.has_accesses else ()
    if not overview.exact_stacks:
        yield "the stack pointer was not recorded, so stacks rest on return addresses alone"
    if overview.guessed_frames:
        yield f"{plural(overview.guessed_frames, 'frame')} had to be guessed (marked as such)"
    if overview.unbounded_instructions:
        count = plural(overview.unbounded_instructions, "instruction")
        yield f"{count} ran in code with no symbols or unwind records, so tail calls may be missed"
    if overview.unseen_joins:
        yield "a program has no symbols, so a join of a thread may seem to return too early"
    if overview.uncertain_instructions:
        count = plural(overview.uncertain_instructions, "instruction")
        yield f"threads were killed in mid-block: up to {count} of the count may not have run"


def unbounded(recording: RecordedRun, shown: Iterable[str]) -> Iterator[str]:
    """Say which of the functions in an answer may stand for others too."""
    code = recording.reader.code
    known = {code.function_name(each) for each in code.unbounded()}
    if names := [each for each in dict.fromkeys(shown) if each in known]:
        more = f" and {len(names) - 1:,} more" * (len(names) > 1)
        yield f"{names[0]}{more} may include tail calls: no symbol or unwind record gives an end"
