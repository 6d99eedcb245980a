"""The functions of `import emutrace`. Each imports its part of the package when it is called."""

import inspect
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from emutrace.base.options import declared, naming_arguments
from emutrace.base.output import StrPath
from emutrace.base.text import say_nothing
from emutrace.capture.live import Batch as Batch
from emutrace.capture.options import Command
from emutrace.check.options import CheckOptions
from emutrace.hunt.options import HuntOptions
from emutrace.options import Symbols
from emutrace.recording import Recording as Recording
from emutrace.replay.options import BundleOptions
from emutrace.user.options import RecordOptions, RunOptions
from emutrace.vm.options import QemuOptions, VmOptions

if TYPE_CHECKING:
    from emutrace.results import Comparison, Hunt, Replay, Verdict

Arguments = ParamSpec("Arguments")
Given = TypeVar("Given")
Result = TypeVar("Result")


def _takes(
    options: Callable[Arguments, Given],
) -> Callable[[Callable[[Given], Result]], Callable[Arguments, Result]]:
    """Give a function the arguments of a class of options, and their help."""

    def decorate(function: Callable[[Given], Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
            return function(options(*arguments, **named))

        helps = (f"    {each.name}: {option.help}" for each, option in declared(options))
        call.__doc__ = "\n".join([f"{function.__doc__}\n", *helps])
        result = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = inspect.signature(options).replace(return_annotation=result)
        return naming_arguments(call, [options])

    return decorate


def open(path: StrPath, symbols: Symbols = ()) -> Recording:
    """Open a recording or a bundle. `symbols` are files or folders with names that it lacks."""
    return Recording(path, symbols)


@_takes(RunOptions)
def run(options: RunOptions) -> Recording:
    """Trace a program, given alone or with its arguments. How it ended is in `outcome`."""
    from emutrace.user.run import trace

    return Recording(trace(options, say_nothing).recording.reader)


@_takes(VmOptions)
def vm(options: VmOptions) -> Recording:
    """Trace a Linux guest while it runs a program."""
    from emutrace.vm.trace import trace_vm

    return Recording(trace_vm(options, say_nothing).recording.reader)


def record(command: Command = (), *, system: bool = False, **options: Any) -> Recording:
    """Make a replayable recording. The options are those of `run`, or with `system` of `vm`."""
    return (_record_machine if system else _record_program)(command, **options)


@_takes(RecordOptions)
def _record_program(options: RecordOptions) -> Recording:
    from emutrace.user.run import record_program

    return Recording(record_program(options, say_nothing).recording.reader)


@_takes(VmOptions)
def _record_machine(options: VmOptions) -> Recording:
    from emutrace.replay.machine.record import record_machine

    return Recording(record_machine(options, say_nothing).recording.reader)


@_takes(QemuOptions)
def qemu(options: QemuOptions) -> Recording:
    """Trace a qemu-system command line of your own."""
    from emutrace.vm.own_qemu import trace_qemu

    return Recording(trace_qemu(options, say_nothing).recording.reader)


def diff(*recordings: Recording | StrPath) -> "Comparison":
    """Compare two or more recordings, given open or by their paths."""
    from emutrace.compare.result import compare

    opened = [open(each) if isinstance(each, str | os.PathLike) else each for each in recordings]
    return naming_arguments(compare, [open, RunOptions])(opened)


@_takes(CheckOptions)
def check(options: CheckOptions) -> "Verdict":
    """Hold a program's cost against a baseline."""
    from emutrace.check import verdict

    return verdict.check(options, say_nothing)


@_takes(HuntOptions)
def hunt(options: HuntOptions) -> "Hunt":
    """Search for a seed under which a program fails."""
    from emutrace.hunt import hunt as hunting
    from emutrace.results import Hunt

    return Hunt.of(hunting.hunt(options, say_nothing))


@_takes(BundleOptions)
def replay_bundle(options: BundleOptions) -> "Replay":
    """Trace a bundle's failure again."""
    from emutrace.replay.rerun import is_programs_bundle, replay, replay_program, unbundle
    from emutrace.results import Replay

    if is_programs_bundle(options.bundle):
        return Replay.of(replay_program(options, say_nothing))
    with ExitStack() as resources:
        opened = unbundle(options.bundle, options.qemu, resources)
        return Replay.of(replay(opened, options, say_nothing))
