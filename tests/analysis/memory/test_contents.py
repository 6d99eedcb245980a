"""What the recording says that memory held, against what the guest itself printed."""

import os

import pytest

import emutrace
from tests.support import MAIN_ARCHES, MORE_ARCHES

SIZE = 3 * 8192


def check_snapshots(recording, printed):
    (program,) = (p for p in recording.overview.processes if "snapshots" in p.command[0])
    times = [each.time for each in recording.syscalls("write") if each.pid == program.pid]
    assert len(times) == 14
    for index, time in enumerate(times):
        found = recording.memory("buffer", at=time)
        assert all(found.known)
        assert found.data == printed[index * SIZE :][:SIZE]


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
def test_memset_and_memcpy_leave_no_gap(build, trace, capfdbinary, guest):
    recording = trace(build("memory/snapshots.c", guest, "-O1", "-static"), mem=True)
    check_snapshots(recording, capfdbinary.readouterr().out)
    assert recording.access_gaps() == []


def test_the_default_libraries_of_a_new_qemu(build, trace, capfdbinary, new_qemu):
    recording = trace(build("memory/snapshots.c", "aarch64", "-O1"), mem=True, qemu=new_qemu)
    check_snapshots(recording, capfdbinary.readouterr().out)
    assert recording.info(with_fingerprint=False)["cpu"] == "neoverse-n1"


def test_a_processor_that_clears_larger_blocks(build, trace, capfdbinary):
    program = build("memory/snapshots.c", "aarch64", "-O1", "-static")
    recording = trace(program, mem=True, environment={**os.environ, "QEMU_CPU": "max,sve=off"})
    check_snapshots(recording, capfdbinary.readouterr().out)


def test_instructions_that_hide_their_accesses_are_reported(build, trace, capfdbinary):
    program = build("memory/snapshots.c", "aarch64", "-O1", "-static")
    (gap,) = trace(program, mem=True, environment={**os.environ, "QEMU_CPU": "max"}).access_gaps()
    assert "some are missing" in gap


def test_risc_v_vectors_are_a_gap_and_scalar_floats_are_not(build, trace):
    flags = "-march=rv64gv", "-nostdlib", "-static", "-mno-relax"
    program = build("memory/vectors.S", "riscv64", *flags)
    model = {**os.environ, "QEMU_CPU": "rv64,v=true,vext_spec=v1.0"}
    recording = trace(program, mem=True, environment=model)
    assert recording.outcome.exit_status == 0
    (gap,) = recording.access_gaps()
    assert " in copy16, copy32, copy64, copy8, so " in gap
    *_, double, single = recording.who_wrote("target")
    assert (single.data, double.data) == (b"Z" * 4, b"Z" * 8)


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_in_a_machine(build, capfdbinary, guest):
    program = build("memory/snapshots.c", guest, "-O1", "-static")
    recording = emutrace.vm(program, mem=True, export=False)
    check_snapshots(recording, capfdbinary.readouterr().out)

    ticks = [each.value for each in recording.who_wrote("nr_threads")]
    assert ticks
    assert recording.memory("nr_threads:4").data == ticks[0].to_bytes(4, "little")
    assert recording.memory("vmlinux!buffer").pid is None
    write = next(recording.who_wrote("buffer+10000"))
    assert "memset" in write.frames[-1].function
    assert recording.stacks(write.time)[0].frames == write.frames


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_a_syscall_writes_as_much_as_the_c_library_expects(build, trace, guest):
    recording = trace(build("memory/filled.c", guest, "-static", "-w"), mem=True)
    calls = "socketpair wait4 read readv recvmsg newfstatat uname getrusage epoll_pwait getsockname"
    for name in calls.split():
        variable = recording.memory(f"by_{name}")
        writes = recording.who_wrote(variable.address, size=len(variable.data) + 1)
        (write,) = (each for each in writes if each.syscall == name)
        assert (write.address, write.size) == (variable.address, len(variable.data))
        assert write.frames[-1].function == f"sys_{name}"
    text = b"".join(recording.memory(f"by_{name}").data for name in ("read", "readv", "recvmsg"))
    assert text == b"hello, big wor"
    assert next(recording.who_wrote("by_wait4")).value == 3 << 8
    answer = next(recording.who_wrote("polled"))
    assert (answer.symbol, answer.size, answer.value) == ("polled+6", 2, 1)
    assert list(recording.who_wrote("untouched")) == []
