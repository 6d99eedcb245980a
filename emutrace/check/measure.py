"""Counts a program's instructions in surroundings that are the same on every machine."""

import os
import signal
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from emutrace.analysis.names.function_names import goes_by, no_such_function, source_name
from emutrace.analysis.names.runtime import SYSTEM_FOLDER, is_runtime
from emutrace.analysis.profile import call_tree, flat_profile
from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks import CRASH_SIGNALS
from emutrace.analysis.syscall_log import Syscall, syscall_log
from emutrace.arch import by_name
from emutrace.base.errors import EmutraceError, MachineFailed
from emutrace.base.text import Remark, from_guest, signal_name
from emutrace.check.baseline import Baseline
from emutrace.check.options import CheckOptions
from emutrace.check.stage import may_vary, staged
from emutrace.compare.own_code import OwnCode
from emutrace.engine.engine import WHOLE_RUN
from emutrace.symbols.elf import linkage_of
from emutrace.user.options import Launch, RunOptions
from emutrace.user.redirected import trace_redirected

ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/", "LC_ALL": "C", "TZ": "UTC0"}
LAST_BYTES, LAST_LINES, ANY_DEPTH = 2000, 8, 1 << 30


@dataclass(frozen=True)
class Measurement:
    result: Baseline  # With every function.
    notes: tuple[str, ...]
    last_lines: tuple[str, ...]  # Of its output.


def measure(options: CheckOptions, remark: Remark) -> Measurement:
    """Give the cheapest of the runs: what disturbs a program seldom saves it work."""
    variables = dict(sorted(options.added_variables().items()))
    pinned = RunOptions.of(options, environment=ENVIRONMENT, export=False)
    # An empty model is each architecture's steady one, whatever the default of `run` may be.
    launch = Launch(cpu=options.cpu or "", seed=1, heeds_requests=False)
    with ExitStack() as stack:
        if options.image is None:  # In an image, every path is fixed already.
            command, name, variables = stack.enter_context(staged(options.argv, variables))
            # What getenv costs depends on the order, and baselines were made with this one.
            fixed = dict(reversed({**ENVIRONMENT, **variables}.items()))
            pinned = replace(pinned, command=command, environment=fixed)
            launch = launch._replace(argv0=name)
        pinned = replace(pinned, env=[f"{name}={value}" for name, value in variables.items()])
        pinned = replace(pinned, output=f"{stack.enter_context(tempfile.TemporaryDirectory())}/")
        found = [_measure_once(options, pinned, launch, remark) for _ in range(options.runs)]
    if len({each.result.exit_status for each in found}) > 1:
        raise EmutraceError("the program's exit status changes from run to run: make it repeat")
    counts = [each.result.instructions for each in found]
    best = found[counts.index(min(counts))]
    words = [Path(word).name if word[:1] == "/" else word for word in options.argv[1:]]
    shown = [*(Path(word).name for word in options.argv[:1]), *words]
    return replace(
        best, result=replace(best.result, command=shown, spread=max(counts) - min(counts))
    )


def _measure_once(
    options: CheckOptions, pinned: RunOptions, launch: Launch, remark: Remark
) -> Measurement:
    function = options.function
    # The C library sizes its buffers by the kind of file, so the kind must not vary.
    with os.fdopen(os.memfd_create("output"), "w+b") as output:
        try:
            recording = trace_redirected(pinned, launch, options.stdin, output, output, remark)
        except EmutraceError as error:
            lines = _last_lines(output)
            if options.cpu and any("CPU model" in line for line in lines):
                raise EmutraceError(
                    f"QEMU has no CPU model {options.cpu!r}: correct --cpu, or the baseline's"
                ) from None
            if lines:
                raise MachineFailed(str(error).replace("above", "below"), lines) from None
            raise
        lines = _last_lines(output)
    outcome, head = recording.outcome, recording.reader.head
    if outcome.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if outcome.timed_out:
        raise MachineFailed("the program timed out: raise --timeout", lines)
    cpu = options.cpu or by_name(head["arch"]).steady_cpu
    if outcome.signal:
        remedy = "`emutrace run` shows where"
        if outcome.signal == signal.SIGILL:
            remedy = f"if it needs a later CPU than {cpu}, name one with --cpu"
        raise MachineFailed(f"the program died of {signal_name(outcome.signal)}: {remedy}", lines)
    if outcome.qemu_faults:  # Of a child, whose work is then missing from the count.
        raise MachineFailed(outcome.qemu_faults[0], lines)
    if not recording.complete:
        reasons = (
            *(outcome.untraced or outcome.losses),
            "a count without that work proves nothing",
        )
        raise EmutraceError(f"{'; '.join(reasons)}: check a command that runs wholly in the trace")
    costs = _costs_beneath(recording, function) if function else _costs(recording)
    result = Baseline(
        instructions=sum(costs.values()) if function else recording.overview.instructions,
        function=function,
        arch=head["arch"],
        cpu=cpu,
        qemu=head["qemu"],
        exit_status=outcome.exit_status,
        libraries=_libraries(recording),
        functions=dict(costs.most_common()),
    )
    return Measurement(result, tuple(_notes(recording, options)), lines)


def _last_lines(output: IO[bytes]) -> tuple[str, ...]:
    size = os.fstat(output.fileno()).st_size
    end = os.pread(output.fileno(), LAST_BYTES, max(0, size - LAST_BYTES))
    return tuple(from_guest(end).splitlines()[-LAST_LINES:])


def _costs(recording: RecordedRun) -> Counter[str]:
    costs = Counter[str]()
    for each in flat_profile(recording.reader, None):
        costs[source_name(each.name)] += each.self
    return costs


def _meant_by(recording: RecordedRun, function: str) -> set[tuple[str, str]]:
    code = recording.reader.code
    found = (each for each in range(len(code.functions)) if goes_by(code, each, function))
    return {(code.function_name(each), code.module_name(each)) for each in found}


def _costs_beneath(recording: RecordedRun, function: str) -> Counter[str]:
    costs, code = Counter[str](), recording.reader.code
    wanted = _meant_by(recording, function)
    waiting = [(each, False) for each in call_tree(recording.reader, 0, ANY_DEPTH, None)]
    while waiting:
        node, is_inside = waiting.pop()
        if is_inside := is_inside or (node.name, node.module) in wanted:
            costs[source_name(node.name)] += node.self
        waiting += [(each, is_inside) for each in node.children]
    if not costs and source_name(function) in OwnCode(recording.reader).inlined:
        raise EmutraceError(f"{function} was inlined: mark it noinline, or measure its caller")
    if not costs:
        raise EmutraceError(f"--function: {no_such_function(code, function)}")
    return costs


def _libraries(recording: RecordedRun) -> dict[str, str]:
    """Those that come with the machine, and so may differ on the next."""
    return {
        each.name: each.build_id[:12]
        for each in sorted(recording.reader.code.modules, key=lambda each: each.name)
        if each.build_id and (is_runtime(each) or SYSTEM_FOLDER.search(each.path or ""))
    }


def _syscalls(recording: RecordedRun, only: str, stacks: bool = False) -> Iterator[Syscall]:
    return syscall_log(recording.reader, WHOLE_RUN, stacks, only, None)


def _notes(recording: RecordedRun, options: CheckOptions) -> Iterator[str]:
    function = options.function
    yield from recording.outcome.losses
    for module in () if options.image else recording.reader.code.modules:
        with suppress(OSError, ValueError):
            header = linkage_of(Path(module.path or ""))
            if folders := ":".join(filter(may_vary, (*header.rpath, *header.runpath))):
                yield f"{module.name}'s run path {folders} may move the count: link with $ORIGIN"
    if function and source_name(function) in OwnCode(recording.reader).inlined:
        yield f"{function} is also inlined, and those copies are not counted: mark it noinline"
    calls = _syscalls(recording, "%process", stacks=True) if function else ()
    starts = (call for call in calls if call.name.startswith(("clone", "fork", "vfork", "exec")))
    callers = {frame.function for call in starts for frame in call.frames or ()}
    if function and any(name in callers for name, _ in _meant_by(recording, function)):
        yield f"{function} starts threads or programs, whose work counts only without --function"
    stacks = recording.final_stacks() if len(recording.overview.processes) > 1 else ()
    for each in stacks:
        if each.took_fatal_signal and each.signal in CRASH_SIGNALS:
            yield f"a child ({each.name}) died of {signal_name(each.signal)}, so it did less work"
    if not function and next(_syscalls(recording, "getcwd"), None):
        yield "the program asks for its working folder, whose length may move the count a little"
