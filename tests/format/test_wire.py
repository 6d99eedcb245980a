"""C and Python each spell out the layouts that they share. The compiler says whether they agree."""

import ctypes
import subprocess

import numpy as np

from emutrace import syscalls
from emutrace.arch import Exit, StackWrite
from emutrace.arch.base import Crossing, Leaves, SyscallNumber, Trait
from emutrace.engine import layouts
from emutrace.engine.engine import Totals
from emutrace.format import code, wire
from emutrace.syscalls.effects import EffectKind
from emutrace.syscalls.waits import Wait
from emutrace.user import mailbox
from tests.support import CHECKOUT

RENAMED = {"block": "position.block", "instruction": "position.instruction"}
RENAMED |= {f"a{index}": f"arguments[{index}]" for index in range(6)}
RENAMED |= {f"v{index}": f"values[{index}]" for index in range(4)}


def constants(prefix, enum):
    return {f"{prefix}{each.name}": each.value for each in enum}


def array_layout(name, dtype):
    renamed = {} if name.startswith("way") else RENAMED
    offsets = {
        f"offsetof(struct {name}, {renamed.get(field, field)})": dtype.fields[field][1]
        for field in dtype.names
    }
    return {f"sizeof(struct {name})": dtype.itemsize, **offsets}


def struct_layout(name, structure, **renamed):
    offsets = {
        f"offsetof(struct {name}, {renamed.get(field, field)})": getattr(structure, field).offset
        for field, _ in structure._fields_
    }
    return {f"sizeof(struct {name})": ctypes.sizeof(structure), **offsets}


def test_c_and_python_agree():
    expected = {
        **constants("REC_", wire.RecordKind),
        **constants("SHORTFALL_", wire.Shortfall),
        **constants("TRAIT_", Trait),
        **constants("ROLE_", wire.Role),
        **constants("WAIT_", Wait),
        **struct_layout("syscall_rule", wire.SyscallRule),
        "HEADER(REC_AWAIT, 5, 2)": wire.header(wire.RecordKind.AWAIT, 5, 2),
        **constants("FILES_", wire.FileRole),
        **constants("FILE_", wire.FileStep),
        **constants("JIT_", wire.JitStep),
        **constants("REPLY_", wire.Reply),
        **{name: getattr(wire, name) for name in ("MAP_MOVED", "FILE_PIECE_BYTES", "PAGE_MARGIN")},
        **constants("SIZE_", syscalls.Size),
        **constants("FRAME_", layouts.FrameFlag),
        **constants("FUNCTION_", layouts.FunctionFlag),
        **constants("WAY_", layouts.Way),
        **constants("", layouts.Ending),
        **constants("BLOCK_", code.BlockFlag),
        **constants("EVENT_", layouts.EventKind),
        **constants("PROCESS_IMAGE_", wire.Origin),
        **constants("HOOK_", wire.HookRole),
        **constants("KERNEL_", wire.KernelState),
        **constants("VERDICT_", Crossing),
        **constants("EFFECT_", EffectKind),
        **constants("MEMORY_", layouts.MemoryChange),
        **constants("INSPECT_", layouts.Inspect),
        **{name: getattr(layouts, name) for name in ("NOTE_PLACEMENT", "NOTE_FORK")},
        **struct_layout("memory_rules", wire.MemoryRules),
        **struct_layout("memory_effect", wire.MemoryEffect),
        **struct_layout("condition", wire.Condition),
        **struct_layout("operand", wire.Operand),
        **struct_layout("secrets", wire.Secrets),
        **struct_layout("secret", wire.Secret),
        "DATA_WITHHELD": wire.DATA_WITHHELD,
        **{name: getattr(wire, name) for name in ("SWITCH_ENDS", "WAKE_IS_NEW")},
        **{name: getattr(wire, name) for name in ("GAP_RESTORES", "DATA_OF_STATE")},
        "HEADER(REC_GAP, GAP_ASKS_START, 0)": wire.ASKS_START,
        "HEADER(REC_GAP, GAP_ASKS_STOP, 0)": wire.ASKS_STOP,
        "STAND_INS": code.STAND_INS,
        "STAND_IN_SYSCALLS": len(code.STAND_IN_NAMES),
        "EXIT_CALL": Exit.CALL,
        "EXIT_RETURN": Exit.RETURN,
        "EXIT_JUMP": Exit.INDIRECT_JUMP,
        "EXIT_SPLIT": code.EXIT_SPLIT,
        "STACK_ADJUSTED": StackWrite.ADJUST,
        "STACK_SWITCHED": StackWrite.SWITCH,
        "VERDICT_CONSTANT": StackWrite.CONSTANT,
        "VERDICT_SKIPS": StackWrite.SKIPS,
        **constants("EXEC_", mailbox.News),
        **constants("OBSTACLE_", mailbox.Obstacle),
        "LAUNCH_BYTES": mailbox.LAUNCH_BYTES,
        "sizeof(struct exec_note)": mailbox.NOTE.size,
        "sizeof(struct exec_request)": mailbox.REQUEST.size,
        **{
            f"sizeof(struct {name}_note)": getattr(wire, f"{name.upper()}_NOTE").size
            for name in ("process_image", "map", "block", "name", "alias", "page", "file", "jit")
        },
        **struct_layout("guest", wire.Guest),
        **struct_layout("syscall_abi", wire.SyscallAbi),
        **constants("NUMBER_", SyscallNumber),
        **struct_layout("switches", wire.Switches),
        **constants("VERDICT_", Leaves),
        **struct_layout("system", wire.System),
        **struct_layout("machine", wire.MachineTable),
        **struct_layout("narrow", wire.Narrow),
        **{name: getattr(wire, name) for name in ("BLOCK_IS_NARROW", "PROCESS_IMAGE_IS_NARROW")},
        "NARROW_NUMBER_BITS": syscalls.tables.NARROW_NUMBER_BITS,
        **struct_layout("kernel", wire.Kernel),
        **struct_layout("hook", wire.Hook),
        **struct_layout("field", wire.Field),
        **struct_layout("question", wire.Question),
        **struct_layout("capture", wire.Capture),
        **struct_layout("pattern", wire.Pattern),
        **struct_layout("options", layouts.OptionsStruct, start="from", end="to"),
        **{f"offsetof(struct totals, {name})": 8 * i for i, name in enumerate(Totals._fields)},
        "sizeof(struct totals)": 8 * len(Totals._fields),
        **array_layout("block", code.BLOCK),
    }
    for name, value in vars(layouts).items():
        if isinstance(value, np.dtype):
            expected |= array_layout(name.lower(), value)

    checks = (f'_Static_assert({c} == {int(value)}, "{c}");' for c, value in expected.items())
    source = "\n".join(['#include "arena.h"', '#include "engine/engine.h"', *checks])
    includes = [f"-I{CHECKOUT / folder}" for folder in ("plugins", "emutrace")]
    command = ["gcc", "-D_GNU_SOURCE", *includes, "-fsyntax-only", "-xc", "-"]
    compiled = subprocess.run(command, input=source, text=True, capture_output=True)
    assert (compiled.returncode, compiled.stderr) == (0, "")
