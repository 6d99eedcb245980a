"""Traces a system emulator whose command line is the user's."""

import os
import re
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from emutrace.analysis.recorded_run import Outcome
from emutrace.arch import Arch, require_vm_arch
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark, shown_words
from emutrace.capture.child import Child
from emutrace.capture.command import Command
from emutrace.capture.drain import Drain
from emutrace.capture.session import RunResult
from emutrace.provision.qemu.search import Qemu
from emutrace.provision.qemu.system import arch_of, probe_system
from emutrace.symbols.elf import Elf
from emutrace.symbols.kernel import Kernel
from emutrace.vm.monitor import Monitor, monitor_options
from emutrace.vm.naming.known_files import FileSet
from emutrace.vm.naming.moved_code import Firmware
from emutrace.vm.naming.software import Software
from emutrace.vm.options import QemuOptions
from emutrace.vm.supervisor import MachineSupervisor
from emutrace.vm.tracer import MachineTracer

MONITOR_OPTIONS = {"nodefaults", "monitor", "mon", "qmp", "qmp-pretty"}
WAKE_SECONDS = 1.0


class _WakingSupervisor(MachineSupervisor):
    """If a guest powers off while QMP is at work, as a short one may while we connect, QEMU 7.2 can
    wait for ever in its clean-up. A signal that it handles makes it look again."""

    def __init__(self, child: Child, monitor: Monitor, drain: Drain, timeout: float | None) -> None:
        super().__init__(child, monitor, drain, timeout)
        self._child, self._was_awake = child, time.monotonic()

    def tend(self, words: int, is_late: bool) -> None:
        super().tend(words, is_late)
        if words:
            self._was_awake = time.monotonic()
        elif time.monotonic() - self._was_awake > WAKE_SECONDS:
            self._was_awake = time.monotonic()
            self._child.kill(signal.SIGURG)


def trace_qemu(options: QemuOptions, remark: Remark) -> RunResult:
    qemu, arch = _find(options)
    with ExitStack() as resources:
        software = _software(options, arch, resources)
        tracer = MachineTracer(options, arch, software, resources, remark)
        tracer.system.wants_tracing, tracer.starts_paused = not options.paused, options.paused
        shown = shown_words(options.argv)
        tracer.session.write_head(mode="system", arch=arch.name, command=shown, qemu=qemu.version)
        qmp, far_qmp = map(resources.enter_context, socket.socketpair())
        far_qmp.set_inheritable(True)
        argv = _argv(qemu, options, tracer.plugin_options(qemu), far_qmp.fileno())
        variables = {**os.environ, **qemu.environment}
        running = resources.enter_context(ExitStack())
        child = running.enter_context(
            Child(Command(argv, tuple(f"{name}={value}" for name, value in variables.items())))
        )
        far_qmp.close()
        monitor = running.enter_context(Monitor(qmp))
        supervisor = _WakingSupervisor(child, monitor, tracer.session.drain, options.timeout)
        supervisor.run(lambda: tracer.pump(monitor), instead=tracer.let_run)
        running.close()  # Signals are ours again.
        if child.status and not tracer.session.code.block_rows and not options.paused:
            child.raise_if_interrupted()
            raise EmutraceError(f"{qemu.path} ended before it ran anything: see its message above")
        has_panicked = "panic" in tracer.notes.messages or "GUEST_PANICKED" in monitor.events
        panic = "see its console" if has_panicked else None
        return tracer.finish(Outcome(*child.ending, supervisor.timed_out, panic=panic))


def dry_run(options: QemuOptions) -> tuple[str, ...]:
    qemu, _ = _find(options)
    return _argv(qemu, options, ("-plugin", qemu.plugin_option(arena="ID", guest="0")), 3)


def _find(options: QemuOptions) -> tuple[Qemu, Arch]:
    given = _options(options.argv)
    if (accelerator := _accelerator(options.argv)) != "tcg":
        raise EmutraceError(
            f"only emulated code can be traced: drop {accelerator.upper()} from QEMU's options, "
            "and give -accel tcg"
        )
    if "daemonize" in given:
        raise EmutraceError("QEMU must stay in the foreground: drop -daemonize, and end with &")
    qemu = probe_system(options.argv[0])
    return qemu, require_vm_arch(arch_of(qemu))


def _accelerator(command: Sequence[str]) -> str:
    """Give the one that QEMU would try first."""
    given = _options(command)
    machine = ",".join((*given.get("machine", ()), *given.get("M", ())))
    choices = [
        *["kvm"] * ("enable-kvm" in given),
        *re.findall(r"(?:^|,)accel=(\w+)", machine)[-1:],
        *(re.findall(r"(?:^|,)(?:accel=)?(\w+)(?=,|$)", ",".join(given.get("accel", ())))),
        "kvm" if command[0].endswith("kvm") else "tcg",
    ]
    return str(choices[0])


def _options(command: Sequence[str]) -> dict[str, list[str]]:
    """Give the word after each use of each option, which is its value if it takes one."""
    found: dict[str, list[str]] = {}
    for word, following in zip(command[1:], (*command[2:], ""), strict=False):
        if word.startswith("-"):
            found.setdefault(word.lstrip("-"), []).append(following)
    return found


def _argv(qemu: Qemu, options: QemuOptions, plugin: Sequence[str], qmp: int) -> tuple[str, ...]:
    """The plugin looks for its API version in the first -plugin, and the user may have others."""
    ours = (*qemu.options, *_default_monitor(options.argv), *monitor_options(qmp))
    return (*qemu.command, *plugin, *options.argv[1:], *ours)


def _default_monitor(command: Sequence[str]) -> tuple[str, ...]:
    """Our monitor makes QEMU drop the one on the terminal, and with it the keys of Ctrl-A."""
    given = _options(command)

    def has(option: str, start: str) -> bool:
        return any(each.startswith(start) for each in given.get(option, ()))

    is_replaced = given.keys() & MONITOR_OPTIONS or has("object", "monitor-")
    is_terminal_taken = any(re.search(r"^mon:|^stdio\b", word) for word in command)
    if "nographic" not in given or is_replaced or is_terminal_taken:
        return ()
    has_serial = "serial" in given or has("device", "isa-serial")
    return ("-monitor", "stdio") if has_serial else ("-serial", "mon:stdio")


def _software(options: QemuOptions, arch: Arch, resources: ExitStack) -> Software:
    """A Linux may be QEMU's -kernel, or among the symbols. Other ELF files name their own code."""
    given = _options(options.argv)
    booted = [Path(each) for option in ("kernel", "bios") for each in given.get(option, ())[-1:]]
    symbols = [Path(each) for each in options.symbols]
    kernels, programs, firmware = [], [], []
    for path in dict.fromkeys((*booted, *symbols)):
        if path in symbols and path.is_dir():
            programs += [Path(top, name) for top, _, names in os.walk(path) for name in names]
            continue
        with suppress(EmutraceError), closing(Kernel.open(path)) as found:
            if found.release and found.machine == arch.elf_machine:
                kernels.append(path)
                continue
        if elf := Elf.open(path):
            firmware.append(Firmware(path, resources.enter_context(elf), path in booted))
            programs.append(path)
        elif path in symbols:
            raise EmutraceError(f"{path} is no ELF file, Linux kernel or folder: correct --symbols")
    kernel = resources.enter_context(closing(Kernel.open(*kernels[:2]))) if kernels else None
    return Software(kernel, [FileSet(programs)], firmware)
