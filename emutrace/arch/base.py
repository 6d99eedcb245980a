"""What emutrace needs to know about a guest architecture."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Any, Literal, NamedTuple

KERNEL_HALF = 1 << 63  # From this address on, on every machine.


class Exit(IntEnum):
    """How an instruction passes control on. Direct jumps and branches count as PLAIN."""

    PLAIN = 0
    CALL = 1
    RETURN = 2
    INDIRECT_JUMP = 3


class Effect(NamedTuple):
    """What one instruction does to the call stack."""

    exit: Exit = Exit.PLAIN
    stack_delta: int = 0  # The constant that it adds to the stack pointer.


NO_EFFECT = Effect()


class StackWrite(IntEnum):
    """How an instruction sets the stack pointer to a value that its bytes do not reveal."""

    NONE = 0
    ADJUST = 1  # From the stack or frame pointer, so it stays on this stack.
    SWITCH = 2  # From anywhere else.
    # A block with both of these counts as ADJUST.
    CONSTANT = 4  # By a constant, unless it is skipped.
    SKIPS = 8  # Not at all, but it may skip the next instructions.


class Pattern(NamedTuple):
    """Matches an instruction whose first four bytes, read as little-endian, fit mask and value."""

    mask: int
    value: int
    verdict: StackWrite


class Grammar(NamedTuple):
    """A regular expression for each kinds.Kind, in their order. It matches at the start of
    Capstone's "mnemonic operands", or of "? HEX" for what Capstone can't decode."""

    branch: str
    decision: str
    load: str
    store: str
    vector: str
    atomic: str


class InstructionSet(NamedTuple):
    classify: Callable[[bytes], Effect]
    stack_writes: tuple[Pattern, ...]  # For the plugin; the first match decides.
    capstone: str  # Its names for the family and the modes.
    grammar: Grammar
    # Whether a block that ends in a jump, at this address, first made that its return address.
    links: Callable[[bytes, int], bool] = lambda _code, _end: False
    has_state: bool = False  # An instruction may change how Capstone reads the next ones.

    def disassembler(self) -> Any:
        import capstone  # type: ignore[import-untyped]

        family, *modes = self.capstone.split()
        mode = sum(getattr(capstone, f"CS_MODE_{each}") for each in modes)
        return capstone.Cs(getattr(capstone, f"CS_ARCH_{family}"), mode)


class SyscallNumber(IntEnum):
    """Where a syscall instruction has its number."""

    IN_REGISTER = 1
    IN_SECOND_BYTE = 2  # Unless that is zero.


class SyscallAbi(NamedTuple):
    """How a program makes a syscall. A register is its index among the general ones."""

    instructions: tuple[tuple[int, int, SyscallNumber], ...]  # As a Pattern's three fields.
    stack_register: int
    number_register: int
    result_register: int
    syscall_registers: tuple[int, ...]
    ptrace_words: int  # In the general registers, as ptrace gives them.
    ptrace_stack_word: int
    unreported: tuple[str, ...] = ()  # QEMU handles these without telling plugins.


class Trait(IntFlag):
    """What else the plugin must know of an architecture."""

    NONE = 0
    X86_HANDLERS = 1  # Signal frames are x86's.
    SEGMENTS = 2  # Threads find their storage through a table of descriptors.
    NO_RESTORER = 4  # A signal's action has no such field.
    CLONE_STACK_FIRST = 8  # It comes before clone's flags.
    CODE_MODES = 16  # A machine's code segment chooses among its three instruction sets.


class Crossing(IntEnum):
    """How an instruction passes between a processor's modes."""

    SYSCALL = 1
    TRAP_RETURN = 2


class SavedRegisters(NamedTuple):
    """Where Linux saves these for a signal handler, from the handler's stack pointer."""

    pc: int
    sp: int
    result: int


class Narrow(NamedTuple):
    """The 32-bit programs that a machine's kernel runs too."""

    arch: str
    frames: tuple[SavedRegisters, SavedRegisters]  # Without and with SA_SIGINFO.
    pc_register: int = 0  # If they have registers of their own, at the start of QEMU's file.


class SystemAbi(NamedTuple):
    """The privileged side of an architecture. A register is its index among the general ones."""

    board: str
    cpu: str
    console: str
    switch_function: str  # Linux's, which takes the two tasks.
    exit_code: bytes  # A whole Linux program that does nothing.
    crossings: tuple[tuple[int, int, Crossing], ...]  # As a Pattern's mask, value and verdict.
    registers_offset: int  # In QEMU's register file.
    register_count: int
    call_registers: tuple[int, int]
    frame: SavedRegisters
    narrow: Narrow | None = None
    syscall_jumps: bool = False  # QEMU does not treat a syscall as an exception.
    options: tuple[str, ...] = ()  # Any more for QEMU.
    cpu_flags: str = ""  # To follow any model's name.
    # The first CPU's timer register, if QEMU's snapshots forget that the timers were running.
    timer_register: int | None = None
    # With page-table isolation, traps pass through pages outside the kernel's code, which have no
    # symbols. This pattern of bytes, which switches the tables, gives them away.
    trampoline: bytes | None = None
    kernel_adds_devices: bool = False  # QEMU needs -kernel even to restore a snapshot.
    firmware_files: tuple[str, ...] = ()  # What QEMU loads for the board.
    firmware: range = range(0)  # Where code runs that stays beneath the kernel.


class AccessQuirks(NamedTuple):
    """Where QEMU touches memory and tells no plugin. A pair is a Pattern's mask and value."""

    unseen: tuple[tuple[int, int], ...] = ()
    plain_cpus: tuple[str, ...] = ()  # Models on which libraries avoid those, best first.
    zeroing: tuple[int, int] = (0, 0)  # Clears an aligned block; its low bits name the register.
    zeroed_bytes: int = 0
    zeroed_bytes_by_cpu: tuple[tuple[str, int], ...] = ()  # In user mode, where they differ.
    has_storage_operands: bool = False  # See plugins/storage_operands.c.
    red_zone: int = 0  # What a signal's frame spares below the stack pointer.


NO_QUIRKS = AccessQuirks()


class NewerCode(NamedTuple):
    """How to tell from a program's file that it has instructions that QEMU 7.2 lacks."""

    section: str
    pattern: bytes  # A regular expression, in which a dot is any byte.
    alignment: int = 1  # Of the end of a match.


class Leaves(IntEnum):
    """How a block that switches stacks ends, unless by a direct jump or a branch."""

    CALLS = 1
    LEAPS = 2  # By a return, or a jump through a register.


class Switches(NamedTuple):
    """What the plugin must know of the code that switches between fibres."""

    exits: tuple[tuple[int, int, Leaves], ...]  # As a Pattern's mask, value and verdict.
    # A mask and a value, in hex and in the order of memory, for what greenlet does and no compiler:
    # adding a register to the stack pointer, and then to the frame pointer or making a call.
    shifts: tuple[tuple[str, str], ...]
    scratch: int = 0  # Bytes above the stack pointer that belong to the next callee.
    goroutine_offset: int = 0  # If not 0, the goroutine is so far from where its register points.


@dataclass(frozen=True)
class Arch:
    name: str
    aliases: tuple[str, ...]
    qemu: str  # The suffix of its emulators: qemu-aarch64.
    debian: str  # Debian's name for it.
    triplet: str  # The GNU triplet of its cross toolchain.
    steady_cpu: str  # A model whose features don't change with the release of QEMU.
    elf_machine: int
    bits: Literal[32, 64]
    byte_order: Literal["little", "big"]
    instruction_sets: tuple[InstructionSet, ...]
    syscall_abi: SyscallAbi
    trap: bytes  # A regular expression for the instructions that are meant to be illegal.
    switches: Switches
    return_slot: int  # The bytes that a call pushes.
    signal_register: int  # Where a handler gets its signal number, in registers from the SP.
    goroutine_register: int = 0  # Where Go keeps the running one, likewise.
    traits: Trait = Trait.NONE
    mmap_is_indirect: bool = False  # Its arguments are in memory.
    aligns_pairs: bool = False  # A syscall's 64-bit argument starts at an even register.
    # A second instruction set has 2-byte instructions, and 4-byte ones that start this high.
    long_prefix: int = 0
    quick_cpu: str | None = None  # QEMU's default model, at less cost.
    asan_base: int = 0  # Where AddressSanitizer needs a program, if not where QEMU 7.2 puts it.
    tsan_base: int = 0  # The same for ThreadSanitizer and MemorySanitizer.
    newer_code: NewerCode | None = None
    machine: SystemAbi | None = None  # Without one, only its programs can be traced.
    quirks: AccessQuirks = NO_QUIRKS


def signed(value: int, bits: int) -> int:
    """Read the low bits of value as a two's complement number."""
    sign = 1 << bits - 1
    return (value & sign - 1) - (value & sign)
