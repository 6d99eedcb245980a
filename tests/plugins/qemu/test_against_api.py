"""What the plugin finds outside QEMU's API is what newer QEMUs' API says, in the same run."""

import os
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import pytest

import emutrace
from emutrace.base import c
from emutrace.base.c import RecordKind as Kind
from emutrace.format import wire
from emutrace.format.reader import RecordingReader
from tests.support import cli
from tests.support.machines import system_qemu
from tests.vm.test_own_qemu import bare_metal

API_TRAPS = {1: c.TrapKind.INTERRUPT, 2: c.TrapKind.EXCEPTION}


class Step(NamedTuple):
    """An instruction, with the state before it. Only Arm's user mode gives more than `first`."""

    pc: int
    sp: int
    first: int  # Its first argument's register.
    number: int = 0
    others: tuple[int, ...] = ()  # The other five of a syscall.
    memory: bytes = b""  # What the second points to.


def read_log():
    steps, traps = [], []
    for word, *fields in map(str.split, Path("log").read_text().splitlines()):
        values = [int(each, 16) for each in fields]
        if word == "trap":
            traps.append((API_TRAPS[values[0]], values[1]))
        elif len(values) > 4:
            *plain, second, memory = values
            steps.append(Step(*plain[:4], (second, *plain[4:]), memory.to_bytes(8, "little")))
        else:
            steps.append(Step(*values[:3]))
    return steps, traps


def read_stream(reader):
    """Give each event, and each block as the addresses of its instructions."""
    for _, piece in reader.blocks(reader.divide(1)[0].events):
        words, at = piece.tolist(), 0
        while at < len(words):
            word, start, at = words[at], at, at + 1
            if word & c.RECORD_FLAG:
                at += word & c.RECORD_MAX_WORDS
                yield from wire.records(piece[start:at].tobytes())
            else:
                address, lengths, _ = reader.code.block_code(word)
                yield None, 0, list(accumulate(lengths[:-1], initial=address))


def read_recording(path):
    """Give the instructions that began, and each event with the number of those before it."""
    ran, events, block_start = [], [], 0
    for kind, detail, content in read_stream(RecordingReader(path)):
        if kind is None:
            block_start = len(ran) - (content[:1] == ran[-1:])  # The log leaves out repeats.
            ran[block_start:] = content
            continue
        if kind == Kind.LEFT:
            if events[-1][:2] == (len(ran), Kind.PAUSE):  # That was QEMU's own SIGSEGV handler.
                events.pop()
            if (pc := c.Place.unpack(content).pc) in ran[block_start:]:
                del ran[ran.index(pc, block_start) + 1 :]
        if kind != Kind.STAMP:
            events.append((len(ran), kind, detail, content))
    return ran, events


def compare(steps, path):
    """Check every register and every byte that the recording holds. Gives how many there were."""
    ran, events = read_recording(path)
    assert ran == [step.pc for step in steps]
    checked = Counter()
    for at, kind, detail, payload in events:
        last, coming = steps[at - 1], steps[min(at, len(steps) - 1)]
        if kind == Kind.STACK:
            stack = c.Stack.unpack(payload)
            assert stack.sp == coming.sp
            assert not detail & c.STACK_RESUMED or stack.signal == coming.first % 2**32
        elif kind == Kind.LEFT and (place := c.Place.unpack(payload)).pc == last.pc:
            assert place.sp == last.sp
        elif kind == Kind.PAUSE:  # A handler runs further down the stack, and returns.
            place = c.Place.unpack(payload)
            assert place.pc == next(each.pc for each in steps[at:] if each.sp == place.sp)
        elif kind == Kind.RESUME:
            resume = c.Resume.unpack(payload)
            assert (resume.place.pc, resume.place.sp) == coming[:2]
        elif kind == Kind.SYSCALL:
            call = c.SyscallEntry.unpack(payload)
            assert (call.number, *call.arguments) == (last.number, last.first, *last.others)
        elif kind == Kind.DATA and detail >> 4 == 1 and not detail & 1:
            size = min(int.from_bytes(payload[:4], "little"), len(last.memory))
            assert payload[4 : 4 + size] == last.memory[:size]
        else:
            continue
        checked[Kind(kind)] += 1
    return checked, events


def test_a_program(build, build_plugin, new_qemu):
    registers = "sp+x0+x8+x2+x3+x4+x5+x1"
    plugin = f"{build_plugin('api_log', '-DAPI=5')},log=log,registers={registers}"
    program = build("qemu/interruptions.c", "aarch64", "-O1", "-static")
    environment = {**os.environ, "QEMU_PLUGIN": plugin}
    recording = emutrace.run([program], qemu=new_qemu, environment=environment, export=False)
    assert recording.outcome.exit_status == 0
    checked, _ = compare(read_log()[0], recording.path)
    assert checked[Kind.LEFT] == 2 and checked[Kind.DATA] >= 1
    assert min(checked[kind] for kind in (Kind.STACK, Kind.PAUSE, Kind.SYSCALL)) >= 12


@pytest.mark.parametrize(("guest", "registers"), [("aarch64", "sp+x0"), ("riscv64", "sp+a0")])
def test_a_machine(build, build_plugin, guest, registers):
    """QEMU tells plugins of traps in system mode only."""
    program, board = bare_metal(build, guest)
    plugin = f"{build_plugin('api_log', '-DAPI=7')},log=log,registers={registers}"
    qemu = (system_qemu(guest, "11.1"), *board, "-icount", "shift=3", "-plugin", plugin)
    done = cli("qemu", "--no-export", "--timeout", "60", "--", *qemu, "-kernel", program)
    assert done.returncode == 0, done.stderr
    steps, told = read_log()
    checked, events = compare(steps, Path("trace.emutrace"))
    traps = [(detail, c.Place.unpack(it).pc) for _, kind, detail, it in events if kind == Kind.TRAP]
    assert traps == told and len(traps) == checked[Kind.RESUME] == 4
