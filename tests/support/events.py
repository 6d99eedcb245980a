"""Made-up recordings: a toy processor that writes the events that the plugin would."""

import struct
from collections import namedtuple
from dataclasses import dataclass, field

import numpy as np

from emutrace.base.c import EXIT_SPLIT, BlockFlag, Exit, RecordKind, SliceFlag
from emutrace.base.output import Output
from emutrace.engine.engine import WHOLE_RUN, Engine
from emutrace.engine.observers.slices import Slices
from emutrace.engine.observers.thread_ends import ThreadEnds
from emutrace.format.chunks import ChunkKind
from emutrace.format.code import BLOCK, PACK_BLOCK, Code, FunctionRecord, Module, Placement
from emutrace.format.processes import ProcessImage, ProcessTable
from emutrace.format.wire import header
from emutrace.format.writer import RecordingWriter
from tests.support import slice_tree

SLOT, FRAME = 8, 32  # What a call pushes, and what a function takes before it calls.
EXIT = 60
MARK_BYTES, SECTION, ENGINE, THREADS = 8, struct.Struct("<III"), 0, 5
SWITCHED, RESUMED, SIBLING = 2, 4, 2


def record(kind, detail=0, layout="", *values):
    payload = struct.pack(f"<{layout}", *values)
    return [header(kind, detail, len(payload) // 4), *np.frombuffer(payload, "<u4").tolist()]


def sections(state):
    """Give the rows of each section of a checkpoint, by its kind."""
    found, at = {}, MARK_BYTES
    while at < len(state):
        kind, size, count = SECTION.unpack_from(state, at)
        found[kind] = memoryview(state)[at + SECTION.size :][: size * count]
        at += SECTION.size + size * count
    return found


@dataclass
class Registers:
    function: str
    pc: int
    sp: int
    returns: list = field(default_factory=list)

    def copy(self):
        return Registers(self.function, self.pc, self.sp, list(self.returns))


Played = namedtuple("Played", "engine totals slices ends")


class Machine:
    """Every method runs one instruction unless it says otherwise, and returns the machine."""

    def __init__(self):
        self.code = Code([Module("toy", None, None, "x86_64")], [], [Placement(0, 0)])
        self.process_table, self.words, self.threads = ProcessTable(), [], {}
        self._blocks, self._functions = {}, {}

    def thread(self, tid, function=None, *, stream=None, process_image=1, registers=True):
        """Go on with a thread, on its own stream or another. A new one starts in `function`."""
        if process_image not in self.process_table.process_images:
            self.process_table.add_process_image(
                ProcessImage(
                    process_image, 100 * process_image, process_image, None, ("toy",), "x86_64"
                )
            )
        self._add(RecordKind.STREAM, 0, "I", tid if stream is None else stream)
        self._add(
            RecordKind.TASK, int(registers), "IIII", process_image, 100 * process_image, tid, SLOT
        )
        self.tid, self.has_registers = tid, registers
        if function:
            self.threads[tid] = Registers(function, self._entry(function), tid << 32)
            self.stamp(joins=True)._sample(RESUMED)
        return self

    @property
    def now(self):
        return self.threads[self.tid]

    def work(self, instructions):
        return self._run(instructions, Exit.PLAIN, 0)

    def call(self, function):
        self._run(1, Exit.CALL, -FRAME - SLOT).now.returns.append((self.now.function, self.now.pc))
        return self._go(function)

    def fall_into(self, function, head, tail):
        """Run one block, whose last `tail` instructions are another function's."""
        self.work(head + tail)._go(function).now.pc += tail
        block = np.frombuffer(self.code.block_rows, BLOCK)[self.words[-1]]
        block["exit"] |= EXIT_SPLIT
        block["tail_instructions"], block["tail_function"] = tail, self._functions[function]
        return self

    def tail_call(self, function):
        return self.work(1)._go(function)

    def back(self):
        """Return. The caller then runs one more instruction, which frees its frame."""
        self._run(1, Exit.RETURN, SLOT)
        self.now.function, self.now.pc = self.now.returns.pop()
        return self._run(1, Exit.PLAIN, FRAME)

    def save(self):
        """Give the registers, as setjmp or a fibre switch would. It runs nothing."""
        return self.now.copy()

    def load(self, registers):
        """Take other registers and jump."""
        self._run(1, Exit.JUMP, 0)
        self.threads[self.tid] = registers.copy()
        return self._sample(SWITCHED)

    def move_stack_pointer(self, sp, owner):
        """`owner` is what Go's register for the running goroutine holds."""
        self.work(1).now.sp = sp
        return self._sample(SWITCHED, owner=owner)

    def fibre(self, function, sp):
        return Registers(function, self._entry(function), sp)

    def fault(self, instructions, executed):
        """Begin a block, and leave it at its `executed`th instruction."""
        self.work(instructions).now.pc -= instructions - executed + 1
        return self._add(RecordKind.LEFT, 0, "QQ", self.now.pc, self.now.sp)

    def signal(self, handler, sp, number=10):
        """Start a handler, and give what sigreturn will need. It runs nothing."""
        interrupted = self._add(RecordKind.PAUSE, 0, "QQ", self.now.pc, self.now.sp).save()
        trampoline = [("trampoline", self._entry("trampoline"))]
        self.threads[self.tid] = Registers(handler, self._entry(handler), sp, trampoline)
        self._sample(RESUMED, number)
        return interrupted

    def sigreturn(self, interrupted):
        """Three instructions: the handler's return, and the trampoline."""
        self.back().syscall(15, -513)
        self.threads[self.tid] = interrupted.copy()
        return self._sample(RESUMED)

    def syscall(self, number, result=0):
        """With a result of None, it has yet to return."""
        self.work(1).stamp()._add(RecordKind.SYSCALL, number == EXIT, "I6Q", number, *range(6))
        return self if result is None else self.result(result)

    def result(self, result):
        return self.stamp(joins=True)._add(RecordKind.RESULT, 0, "q", result)

    def fork(self, process_image, tid):
        self.syscall(57, None)._add(RecordKind.FORK, 0, "I", process_image).result(tid)
        self.threads[tid] = self.now.copy()
        return self

    def stamp(self, joins=False):
        return self._add(
            RecordKind.STAMP, int(joins), "QQ", len(self.words), 1000 * len(self.words)
        )

    def hear_of_an_end(self):
        return self._add(RecordKind.STAMP, SIBLING, "QQ", len(self.words), 1000 * len(self.words))

    def gap(self):
        return self._add(RecordKind.GAP)

    def end(self, at_boundary=True):
        return self._add(RecordKind.END, int(at_boundary), "Q", 1000 * len(self.words))

    def engine(self, window=WHOLE_RUN):
        engine = Engine(self.code, window)
        engine.learn_code()
        return engine

    def array(self, start=0, end=None):
        return np.array(self.words[start:end], np.uint32)

    def play(self, engine=None):
        engine = engine or self.engine()
        slices, ends = Slices(engine), ThreadEnds(engine)
        assert engine.run(self.array()) == len(self.words)
        engine.finish()
        return Played(engine, engine.totals(), slices.take_rows(), ends.take()[0])

    def draw(self):
        """Give each stack's calls as indented text, with a blank line between two stacks."""

        def name(row):
            is_syscall = row["flags"] & SliceFlag.SYSCALL
            return f"sys_{row['name']}" if is_syscall else self.code.function_name(row["name"])

        trees = slice_tree(self.play().slices, name)
        return "\n\n".join("\n".join(lines) for lines in trees)

    def write(self, path, cuts=()):
        """Store the events, with a checkpoint at each of the given word counts."""
        engine = self.engine()
        with Output(path) as output:
            writer = RecordingWriter(output, self.code, self.process_table, False, None)
            head = {"mode": "user", "arch": "x86_64", "command": ["toy"], "qemu": "none"}
            writer.file.write_json(ChunkKind.HEAD, {**head, "accesses": False, "started_ns": 0})
            for start, end in zip([0, *cuts], [*cuts, None], strict=True):
                engine.run_phrases(writer.add_events(self.array(start, end)))
                totals = engine.totals()
                if end is not None:
                    writer.add_checkpoint(engine.save(), totals.time, totals.instructions)
            writer.finish_events(totals.time, totals.instructions)
            output.publish()
        return path

    def _add(self, *description):
        self.words += record(*description)
        return self

    def _sample(self, reason, signal=0, owner=0):
        if self.has_registers:
            self._add(RecordKind.STACK, reason, "QIQ", self.now.sp, signal, owner)
        return self

    def _entry(self, function):
        if function not in self._functions:
            self._functions[function] = len(self.code.functions)
            self.code.functions.append(FunctionRecord(0, len(self._functions) << 32, function))
        return self.code.functions[self._functions[function]].entry

    def _go(self, function):
        self.now.function, self.now.pc = function, self._entry(function)
        return self

    def _run(self, count, how, stack_delta):
        now, code = self.now, self.code
        key = (now.pc, count, how, stack_delta)
        if key not in self._blocks:
            self._blocks[key] = len(self._blocks)
            flags = BlockFlag.NAMED
            if now.pc == self._entry(now.function):
                flags |= BlockFlag.ENTRY | BlockFlag.JOINS * (now.function == "join")
            function = self._functions[now.function]
            code.block_rows += PACK_BLOCK(
                *(now.pc, function, stack_delta, count, count, how, flags),
                *(0, function, 0, len(code.pool), 0),
            )
            code.pool += bytes([1] * count) + bytes((now.pc + i) % 251 for i in range(count))
        self.words.append(self._blocks[key])
        now.pc += count
        now.sp += stack_delta
        return self


def random_run(choices, marks=None):
    """Let three threads call, return, unwind and wait as a list of numbers says.

    `marks` gets the word count after each step.
    """
    machine, saved = Machine(), {}
    for tid in (1, 2, 3):
        machine.thread(tid, "main").work(1)
    for choice in choices:
        action, detail = choice % 10, choice // 10
        depth, kept = len(machine.now.returns), saved.setdefault(machine.tid, [])
        if action < 4:
            machine.call("abc"[detail % 3]).work(1 + detail % 5)
            kept.append(machine.save())
        elif action < 7 and depth:
            machine.back()
            kept.pop()
        elif action == 7 and depth > 1:
            del kept[1 + detail % (depth - 1) :]
            machine.load(kept[-1]).work(1)
        elif action == 8:
            machine.syscall(detail % 4)
        elif action == 9:
            machine.thread(1 + detail % 3)
        if marks is not None:
            marks.append(len(machine.words))
    return machine
