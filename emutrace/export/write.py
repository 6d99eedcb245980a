"""Writes a recording in one of the formats."""

from collections.abc import Sequence
from pathlib import Path

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output, StrPath
from emutrace.export import choose_format
from emutrace.export.job import Job
from emutrace.export.timeline import Clock, Exported


def refuse_taken_name(path: Path, recording: Path | None = None) -> None:
    """Nothing replaces what can't be made again, or the trace of another `recording`."""
    if path.name.removesuffix(".old").endswith((".emutrace", ".bundle")):
        raise EmutraceError(f"{path} is a name for a recording or a bundle: choose another")
    owner = path.with_suffix(".emutrace") if path.suffix == ".pftrace" else None
    if owner and owner.exists() and not (recording and owner.resolve() == recording.resolve()):
        raise EmutraceError(f"{path} goes with {owner}: choose another name")


def export_run(
    run: RecordedRun,
    path: StrPath,
    format: str | None = None,
    start: int | None = None,
    end: int | None = None,
    max_slices: int | None = None,
    clock: Clock = "instructions",
    watch: Sequence[str] = (),
) -> Exported:
    target, window = Path(path), run.window(start, end)
    refuse_taken_name(target, run.path)
    chosen = choose_format(format, target, clock)
    if target.exists() and run.path.exists() and target.samefile(run.path):
        raise EmutraceError(f"{target} is the recording itself: choose another name")
    if max_slices is not None and max_slices < 0:
        raise EmutraceError("--max-slices takes a count, or 0 for no limit")
    if max_slices is None and start is None and end is None:
        max_slices = chosen.limit
    if watch and chosen.name != "perfetto":
        raise EmutraceError("--watch draws in a Perfetto trace: end the file in .pftrace")
    counters = run.memory_counters(watch, start=start, end=end)
    with Output(target) as output:
        given = (run.reader, output, window, max_slices, clock, run.symbols, run.progress)
        exported = chosen.write(Job(*given, counters, lambda: run.holds_all(window)))
        if target == run.path.with_suffix(".pftrace") and run.reader.file.was_replaced:
            raise EmutraceError(
                f"{run.path} is now another run's, and {target} must go with it: "
                "choose another name"
            )
        output.publish()
    return exported
