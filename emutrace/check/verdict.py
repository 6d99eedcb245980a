"""Holds a measurement against a baseline."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from emutrace.analysis.names.function_names import source_name
from emutrace.arch import by_name
from emutrace.base.errors import EmutraceError, MachineFailed
from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.check.baseline import Baseline, read_baseline, write_baseline
from emutrace.check.measure import Measurement, measure
from emutrace.check.options import CheckOptions

LISTED_FUNCTIONS = 100  # Keeps a baseline small enough to review.


@dataclass(frozen=True)
class Growth:
    name: str
    baseline: int | None  # None if the baseline does not list it.
    self: int
    change: int  # The least that it grew by.


@dataclass(frozen=True)
class Verdict:
    passed: bool
    updated: bool
    instructions: int
    baseline: int
    change_percent: float
    tolerance: float
    function: str | None
    repeats: bool
    functions: tuple[Growth, ...]  # Those that grew, the most first.
    notes: tuple[str, ...]


def check(options: CheckOptions, remark: Remark) -> Verdict:
    """`function` and the CPU model are by default the baseline's, also for an update."""
    path, update, function = Path(options.baseline), options.update, options.function
    old = _replaceable(path) if update else read_baseline(path)
    if old and not update and function not in (None, old.function or ""):
        measured = old.function or "the whole program"
        raise EmutraceError(f"{path} measures {measured}: leave out --function, or give --update")
    if old:
        options = _on_machine_of(old, options)
        function = old.function if function is None else function
    found = measure(replace(options, function=function or None), remark)
    new = found.result
    if update or old is None:
        listed = dict(sorted(islice(new.functions.items(), LISTED_FUNCTIONS)))
        write_baseline(path, replace(new, functions=listed))
        old = new
    _require_same_run(old, found, path)
    change = 100 * (new.instructions - old.instructions) / old.instructions
    return Verdict(
        passed=change <= options.tolerance,
        updated=update,
        instructions=new.instructions,
        baseline=old.instructions,
        change_percent=change,
        tolerance=options.tolerance,
        function=new.function,
        repeats=not new.spread,
        functions=_growth(old, new),
        notes=(*_notes(old, new, change, options.tolerance), *found.notes),
    )


def _replaceable(path: Path) -> Baseline | None:
    """A damaged baseline may be written again, but a mistyped name must not cost another file."""
    with suppress(OSError):  # Writing there fails next, and says why.
        path.parent.mkdir(parents=True, exist_ok=True)
    with Output(path):
        if not path.is_file() or not path.stat().st_size:
            return None
    try:
        return read_baseline(path)
    except EmutraceError:
        with path.open("rb") as file:
            start = file.read(1 << 12).replace(b"\0", b"")
        if re.search(rb'"emutrace_baseline"\s*:', start):
            return None
        raise EmutraceError(f"{path} is no baseline: remove it, or correct --baseline") from None


def _on_machine_of(old: Baseline, options: CheckOptions) -> CheckOptions:
    from emutrace.provision.program import find_program

    if options.image:  # It may hold several architectures.
        options = replace(options, arch=options.arch or old.arch)
        arch = options.arch and by_name(options.arch).name
    else:
        arch = find_program(options.argv, options.arch).arch.name
    if old.arch in (None, arch):
        return replace(options, cpu=options.cpu or old.cpu)
    if options.update:
        return options
    raise EmutraceError(
        f"{options.baseline} is for {old.arch}, not {arch}: keep one for each architecture"
    )


def _require_same_run(old: Baseline, found: Measurement, path: Path) -> None:
    """A program that fails early would otherwise pass as a fast one."""
    status = found.result.exit_status
    if status != (old.exit_status or 0):
        raise MachineFailed(
            f"the program exited with status {status}, and with {old.exit_status or 0} for {path}: "
            "fix it, or give --update",
            found.last_lines,
        )


def _growth(old: Baseline, new: Baseline) -> tuple[Growth, ...]:
    is_cut = len(old.functions) >= LISTED_FUNCTIONS
    unlisted = min(old.functions.values()) if is_cut else 0
    before = Counter[str]()
    for name, count in old.functions.items():  # Another release may have spelled them otherwise.
        before[source_name(name)] += count
    changes = (
        Growth(name, before.get(name), count, count - before.get(name, unlisted))
        for name, count in (new.functions.items() if old.functions else ())
    )
    return tuple(sorted((each for each in changes if each.change > 0), key=lambda e: -e.change))


def _notes(old: Baseline, new: Baseline, change: float, tolerance: float) -> Iterator[str]:
    if new.spread:
        yield (
            f"the program does not repeat: its runs were {new.spread:,} instructions apart "
            f"({new.spread / new.instructions:.2%}), and the lowest counts; threads and clocks do "
            "that, and --function can leave them out"
        )
    elif old.spread:
        yield f"the program did not repeat for the baseline, by {old.spread:,} instructions"
    for what, before, now in (("QEMU", old.qemu, new.qemu), ("CPU model", old.cpu, new.cpu)):
        if before not in (None, now):
            yield f"the {what} differs from the baseline's ({now}, not {before}), and so may counts"
    if changed := [n for n, build in new.libraries.items() if old.libraries.get(n, build) != build]:
        yield f"{', '.join(changed)} changed since the baseline: --image or -static pins libraries"
    if old.command and new.command and old.command[1:] != new.command[1:]:
        yield f"the baseline was made with other arguments: {' '.join(old.command)}"
    if new.exit_status:
        yield f"the program exits with status {new.exit_status}"
    if old.unknown_keys:
        yield f"these keys of the baseline have no effect: {', '.join(old.unknown_keys)}"
    if sum(old.functions.values()) > old.instructions:
        yield "the baseline's functions cost more than its total, so it was edited"
    if change < -tolerance:
        yield "the program has become cheaper: keep that gain with --update"
