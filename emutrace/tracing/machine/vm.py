"""Boots a Linux guest, or restores a booted one, and traces it while it runs a program."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

from emutrace.files import Output
from emutrace.record.emulator import Emulator, Stream, scratch_file
from emutrace.recording import Outcome
from emutrace.store.chunks import Kind
from emutrace.tracing.machine import console, snapshots
from emutrace.tracing.machine.guest import WILL_NOT_REPEAT, Guest, prepare_guest
from emutrace.tracing.machine.pilot import Pilot
from emutrace.tracing.machine.request import VmRequest
from emutrace.tracing.machine.start_up import StartUp
from emutrace.tracing.machine.tracer import MachineTracer
from emutrace.tracing.session import Remark, RunResult

NO_PORTS = (
    "the kernel lacks virtio-console, so the program's output went to the console: build it with "
    "CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_CONSOLE, or see it with --console"
)


def trace_vm(request: VmRequest, remark: Remark = lambda text: None) -> RunResult:
    with ExitStack() as resources:
        guest = prepare_guest(request, resources, remark)
        if guest.hardware.shift is None:
            remark(WILL_NOT_REPEAT)
        tracer = MachineTracer(request, guest.hardware.arch, guest.software, resources)
        log = resources.enter_context(Output(Path(request.console))) if request.console else None
        if request.boot:
            options = snapshots.boot_options(guest, resources)
        else:
            snapshot = snapshots.open_snapshot(guest, resources, request.timeout, remark)
            options = snapshots.restore_options(guest, snapshot)
        feed = scratch_file(resources)
        guest.launch.write(cast(BinaryIO, feed), traces_to_the_end=request.boot)
        feed.seek(0)
        tracer.system.wants_tracing, tracer.system.ignores_guest = request.boot, request.paused
        _write_head(tracer, request, guest)

        plugin = tracer.plugin_options(guest.qemu, feed=str(feed.fileno()))
        machine = StartUp(guest, (*options, *plugin), [feed.fileno()], resources)
        emulator, monitor = machine.emulator, machine.monitor
        if not request.boot:
            machine.restart_timers()
        monitor.ask("cont")
        relay = _Relay(emulator, log)

        def pump() -> int:
            relay.pass_on()
            return tracer.pump(monitor)

        pilot = Pilot(emulator, monitor, tracer.session.drain)
        pilot.fly(
            pump,
            lambda: "SHUTDOWN" in monitor.events or bool(emulator.interrupted_by) or relay.is_cut,
            request.timeout,
        )
        relay.pass_on()
        return _conclude(tracer, emulator, pilot)


def dry_run(request: VmRequest, remark: Remark) -> tuple[str, ...]:
    """Give the command line of a cold boot."""
    with ExitStack() as resources:
        guest = prepare_guest(request, resources, remark)
        files = ("-kernel", str(guest.kernel_file), "-initrd", "INITRAMFS")
        plugin = ("-plugin", guest.qemu.plugin_option(arena="ID", guest="0", feed="FD"))
        options = (*guest.hardware.options(snapshots.BOOT_SEED), *files, *plugin)
        return Emulator(guest.qemu, resources).command(options)


class _Relay:
    """Passes the program's output on to ours, and the console's to its file."""

    def __init__(self, emulator: Emulator, log: Output | None) -> None:
        self._emulator, self._log = emulator, log
        self.is_cut = False  # Nobody reads it any more.
        if log:
            log.publish()

    def pass_on(self) -> None:
        try:
            self._copy(self._emulator.out, 1)
            self._copy(self._emulator.errors, 2)
            while self._log and (more := self._emulator.console.take()):
                self._log.write(more)
        except BrokenPipeError:
            self.is_cut = True

    def _copy(self, stream: Stream, descriptor: int) -> None:
        while more := stream.take():
            with open(descriptor, "wb", closefd=False) as file:
                file.write(more)


def _write_head(tracer: MachineTracer, request: VmRequest, guest: Guest) -> None:
    hardware, kernel = guest.hardware, guest.software.kernel
    tracer.session.write_head(
        mode="system",
        arch=hardware.arch.name,
        command=[each.encode(errors="backslashreplace").decode() for each in request.command],
        qemu=guest.qemu.version,
        machine={
            "kernel": kernel and kernel.release,
            "cpus": hardware.cpus,
            "seed": request.seed,
            "shift": hardware.shift,
        },
    )


def _conclude(tracer: MachineTracer, emulator: Emulator, pilot: Pilot) -> RunResult:
    text, messages = emulator.console.tail(console.KEPT_BYTES), tracer.notes.messages
    machine = tracer.session.roster.machine
    assert machine
    outcome = Outcome(
        timed_out=pilot.timed_out,
        losses=(NO_PORTS,) * ("no-ports" in messages),
        panic=console.panic_in(text) or ("no message" if "panic" in messages else None),
        icount=pilot.icount,
    )
    statuses = [int(each[5:]) for each in messages if each[:5] == "exit/" and each[5:].isdecimal()]
    if statuses:
        signal = tracer.notes.signal_that_ended(machine.program)
        outcome = replace(outcome, exit_status=statuses[-1], signal=signal, panic=None)
    elif signal := emulator.interrupted_by:
        outcome = replace(outcome, exit_status=128 + signal, signal=signal)

    failure = ""
    if "no-room" in messages:
        failure = "the guest had no room for its files: give it more with --memory"
    elif not pilot.has_quit and emulator.status:
        failure = emulator.death
    if failure and not tracer.session.code.block_table:
        raise emulator.failure(failure)
    tracer.session.writer.file.write_json(Kind.CONSOLE, text)
    result = tracer.finish(replace(outcome, losses=outcome.losses + (failure,) * bool(failure)))
    if failure:
        raise emulator.failure(f"{failure}; {result.recording.path} holds the run until then")
    return result
