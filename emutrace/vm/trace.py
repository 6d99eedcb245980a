"""Traces a Linux guest while it runs a program."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from signal import SIGPIPE

from emutrace.analysis.recorded_run import Outcome
from emutrace.base.errors import EmutraceError, MachineFailed
from emutrace.base.output import Output, StrPath
from emutrace.base.text import Remark
from emutrace.capture.options import TraceOptions
from emutrace.capture.session import RunResult
from emutrace.engine.engine import WHOLE_RUN
from emutrace.format.chunks import ChunkKind
from emutrace.vm import snapshots
from emutrace.vm.assembly import WILL_NOT_REPEAT, assemble_guest
from emutrace.vm.emulator import Emulator
from emutrace.vm.guest import Guest
from emutrace.vm.naming.hooks import can_see_reads
from emutrace.vm.options import VmOptions
from emutrace.vm.relay import PATIENCE_SECONDS, Relay, require_streams
from emutrace.vm.run import Behaviour, GuestRun
from emutrace.vm.stdin import Input
from emutrace.vm.tracer import MachineTracer
from emutrace.vm.variables import secrecy_of

SHUT_DOWN = "the guest shut down or restarted before the program had ended"


@dataclass(frozen=True)
class VmResult(RunResult):
    behaviour: Behaviour
    inodes_read: frozenset[str] = frozenset()  # Each a device and a number.

    def unless_interrupted(self) -> "VmResult":
        """A run that we were asked to end says nothing about the program."""
        if self.behaviour.outcome.signal:
            raise KeyboardInterrupt
        return self


class RunWatcher:
    """Takes part in a traced run. This one does nothing."""

    window = WHOLE_RUN  # What to store.
    facts: Mapping[str, object] = {}  # For the recording's head.
    samples_icount = False  # At each trap, record QEMU's own count of instructions.

    def begin(self, tracer: MachineTracer, run: GuestRun) -> None:
        """The guest is about to run."""

    def is_over(self) -> bool:
        return False

    def end(self, run: GuestRun, outcome: Outcome) -> Outcome:
        """QEMU has gone, and all events have come."""
        return outcome


Watching = Callable[[Guest, ExitStack], tuple[Guest, RunWatcher]]  # For each start of the guest.


class _StartAgain(Exception):
    """The guest wants input that has come since it started."""


def trace_vm(options: VmOptions, remark: Remark) -> VmResult:
    return trace_with_input(options, Input.open(options.stdin, options.timeout), remark)


def trace_with_input(
    options: VmOptions,
    stdin: Input,
    remark: Remark,
    is_silent: bool = False,
    watch: Watching = lambda guest, _: (guest, RunWatcher()),
    complete: Callable[[VmResult], VmResult] = lambda result: result,
) -> VmResult:
    """Start the guest as often as it takes for it to have all of `stdin` that it reads.

    `complete` is called while the last guest's resources are still there.
    """
    if options.on_batch and stdin.has_news():
        stdin.gather(math.inf)
    remark = cache(remark)  # Each is said once.
    while True:
        began = time.monotonic()
        with ExitStack() as resources, suppress(_StartAgain):
            guest, watcher = watch(assemble_guest(options, resources, remark, stdin), resources)
            if guest.hardware.shift is None:
                remark(WILL_NOT_REPEAT)
            result = trace_guest(
                guest,
                options,
                remark,
                boot=options.boot,
                paused=options.paused,
                log=options.console,
                is_silent=is_silent,
                stdin=stdin,
                watcher=watcher,
            )
            return complete(result)
        if options.on_batch:
            raise EmutraceError('on_batch cannot follow input that comes late: give stdin="-"')
        stdin.gather(time.monotonic() - began)


def trace_guest(
    guest: Guest,
    options: TraceOptions,
    remark: Remark,
    *,
    boot: bool = False,
    paused: bool = False,
    log: StrPath | None = None,
    is_silent: bool = False,
    stdin: Input | None = None,
    watcher: RunWatcher | None = None,
) -> VmResult:
    """Unless `is_silent`, the program's output becomes ours. `log` gets the console's."""
    if not is_silent:
        require_streams()
    stdin, kernel, watcher = stdin or Input(), guest.software.kernel, watcher or RunWatcher()
    with ExitStack() as resources:
        tracer = MachineTracer(
            options, guest.hardware.arch, guest.software, resources, remark, watcher.window
        )
        tracer.system.wants_tracing, tracer.system.ignores_guest = boot, paused
        tracer.starts_paused = paused
        tracer.session.keep_out(secrecy_of(guest.variables))
        log_file = resources.enter_context(Output(Path(log))) if log else None
        drain, icount = tracer.session.drain, str(int(watcher.samples_icount))
        plugin = partial(tracer.plugin_options, guest.qemu, icount=icount)
        run = GuestRun(
            guest, drain, plugin, resources, timeout=options.timeout, remark=remark, is_boot=boot
        )
        watcher.begin(tracer, run)
        _write_head(tracer, guest, watcher.facts)
        relay = Relay(run.emulator, log_file, is_silent, stdin.shown, remark)
        sees_reads = bool(kernel and can_see_reads(kernel, guest.hardware.machine))
        stdin.begin(tracer.notes.messages, sees_reads)

        def heed_the_input(patience: float = 0) -> None:
            if stdin.is_awaited and not run.emulator.interrupted_by and stdin.has_news(patience):
                relay.give_up()
                tracer.session.files.withdraw()
                raise _StartAgain

        def pump() -> int:
            words = tracer.pump(run.monitor)
            heed_the_input()
            if not stdin.holds_up_output:
                relay.pass_on()
            return words

        run.complete(pump, lambda: relay.is_cut or watcher.is_over())
        until = time.monotonic() + stdin.grace
        while stdin.is_awaited and time.monotonic() < until and not run.emulator.interrupted_by:
            heed_the_input(PATIENCE_SECONDS)
            run.emulator.poll()
        relay.finish()
        return _conclude(tracer, run, watcher, relay.is_cut, stdin.losses())


def dry_run(options: VmOptions, remark: Remark) -> tuple[str, ...]:
    """Give the command line of a cold boot."""
    with ExitStack() as resources:
        guest = assemble_guest(options, resources, remark)
        plugin = ("-plugin", guest.qemu.plugin_option(arena="ID", guest="0", feed="FD"))
        cold = snapshots.cold_options(guest, "INITRAMFS")
        return Emulator(guest.qemu, resources).command((*cold, *plugin))


def _write_head(tracer: MachineTracer, guest: Guest, facts: Mapping[str, object]) -> None:
    hardware, kernel = guest.hardware, guest.software.kernel
    tracer.session.write_head(
        mode="system",
        arch=hardware.arch.name,
        command=guest.command,
        qemu=guest.qemu.version,
        machine={
            "kernel": kernel and kernel.release,
            "cpus": hardware.cpus,
            "seed": guest.seed,
            "shift": hardware.shift,
        },
        **facts,
    )


def _conclude(
    tracer: MachineTracer, run: GuestRun, watcher: RunWatcher, is_cut: bool, losses: tuple[str, ...]
) -> VmResult:
    session, messages = tracer.session, tracer.notes.messages
    behaviour, failure = run.behaviour(messages), run.failure(messages)
    if failure and not session.code.block_rows:
        raise failure
    assert session.process_table.machine
    outcome = replace(behaviour.outcome, losses=behaviour.outcome.losses + losses)
    signal = tracer.notes.signal_that_ended(session.process_table.machine.program)
    if signal and outcome.exit_status == 128 + signal:
        outcome = replace(outcome, signal=signal)
    elif outcome.exit_status is None and not (outcome.timed_out or outcome.panic or failure):
        if is_cut:  # Under `run`, the program would have got the signal.
            outcome = replace(outcome, exit_status=128 + SIGPIPE, signal=SIGPIPE.value)
        else:
            outcome = replace(outcome, losses=(*outcome.losses, SHUT_DOWN))
    if failure:
        outcome = replace(outcome, losses=(*outcome.losses, str(failure)))
    session.writer.file.write_json(ChunkKind.CONSOLE, session.drain.secrecy.hide(behaviour.console))
    result = tracer.finish(watcher.end(run, outcome))
    if failure:
        message = f"{failure}; {result.recording.path} holds the run until then"
        raise MachineFailed(message, failure.last_lines)
    read = frozenset(inode for inode, was_read in tracer.notes.files.items() if was_read)
    return VmResult(**vars(result), behaviour=behaviour, inodes_read=read)
