"""Our end of the remote protocol, against a real stub."""

import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from emutrace import arch
from emutrace.base.errors import EmutraceError
from emutrace.provision.qemu.system import find_system_qemu
from emutrace.vm.emulator import Emulator
from emutrace.vm.gdb_stub import GdbStub
from emutrace.vm.monitor import Monitor
from emutrace.vm.start_up import StartUp

BOARD = ("-M", "virt", "-bios", "none", "-nodefaults", "-nic", "none", "-display", "none")


def paused_board(resources):
    stub = GdbStub(resources)
    emulator = Emulator(find_system_qemu(arch.by_name("riscv64")), resources)
    emulator.start((*BOARD, *stub.options), [stub.far_end.fileno()])
    return stub, emulator


def test_a_refusal_is_not_taken_for_an_answer():
    with ExitStack() as resources:
        stub, _ = paused_board(resources)
        stub.set_breakpoint(0x8000_0000)
        stub.rewrite(0x8000_0000, 8)
        with pytest.raises(EmutraceError, match="refused m80000000,100000"):
            stub.rewrite(0x8000_0000, 1 << 20)  # More than a packet holds.


def test_reports_of_stops_that_nobody_reads_do_not_hold_qemu_up():
    with ExitStack() as resources:
        stub, emulator = paused_board(resources)
        monitor = resources.enter_context(Monitor(emulator.qmp))
        stub.rewrite(0x8000_0000, 8)
        stub.hang_up()
        for command in ("cont", "stop") * 400:
            assert monitor.ask(command).result(timeout=120) == {}


def test_the_report_of_an_exit_is_no_answer():
    with ExitStack() as resources:
        stub = GdbStub(resources)
        stub.far_end.sendall(b"$W00#b7")
        stub.far_end.shutdown(socket.SHUT_WR)
        with pytest.raises(ConnectionResetError):
            stub.set_breakpoint(0)


def test_a_stub_that_does_not_start_is_noticed():
    guest = SimpleNamespace(
        qemu=find_system_qemu(arch.by_name("riscv64")), image=None, is_confined=False
    )
    with ExitStack() as resources:
        machine = StartUp(guest, BOARD, [], resources)
        with pytest.raises(EmutraceError, match="refused gdbserver"):
            machine.monitor_command("gdbserver chardev:absent", success="Waiting for gdb")
