"""Our end of the remote protocol, against a real stub."""

from contextlib import ExitStack

import pytest

from emutrace import arch
from emutrace.errors import EmutraceError
from emutrace.guest.system_qemu import find_system_qemu
from emutrace.record.emulator import Emulator
from emutrace.record.gdb_stub import GdbStub


def test_a_refusal_is_not_taken_for_an_answer():
    with ExitStack() as resources:
        stub = GdbStub(resources)
        emulator = Emulator(find_system_qemu(arch.by_name("riscv64")), resources)
        board = ("-M", "virt", "-bios", "none", "-nodefaults", "-nic", "none", "-display", "none")
        emulator.start((*board, *stub.options), [stub.far_end.fileno()])
        stub.set_breakpoint(0x8000_0000)
        stub.rewrite(0x8000_0000, 8)
        with pytest.raises(EmutraceError, match="refused m80000000,100000"):
            stub.rewrite(0x8000_0000, 1 << 20)  # More than a packet holds.
