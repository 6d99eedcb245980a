"""What emutrace needs to know about a guest architecture."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from emutrace.base.c import (
    Counter,
    Crossing,
    Exit,
    Leaves,
    PointKind,
    StackWrite,
    Stride,
    SyscallNumber,
)

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]
    Choice = NDArray[np.bool_]
Number = TypeVar("Number", int, "Numbers")

KERNEL_HALF = 1 << 63  # From this address on, on every machine.
HUGE_PAGE = 2 << 20  # Kernels are linked at a multiple of this.


class Effect(NamedTuple):
    """What one instruction does to the call stack."""

    exit: Exit = Exit.PLAIN
    stack_delta: int = 0  # The constant that it adds to the stack pointer.


NO_EFFECT = Effect()


class Pattern(NamedTuple):
    """Matches an instruction whose first four bytes, read as little-endian, fit mask and value."""

    mask: int
    value: int
    verdict: StackWrite


class ClassPatterns(NamedTuple):
    """A regular expression for each InstructionClass, in their order. It matches at the start of
    Capstone's "mnemonic operands", or of "? HEX" for what Capstone can't decode."""

    branch: str
    decision: str
    load: str
    store: str
    vector: str
    atomic: str


NO_TEXT = "(?!)"


class Ordering(NamedTuple):
    """The instructions that order threads' accesses, as in ClassPatterns."""

    updates: str  # Atomically, or as one half of a load-linked and a store-conditional.
    acquires: str = NO_TEXT  # Loads.
    releases: str = NO_TEXT  # Stores.
    acquire_fence: str = NO_TEXT
    release_fence: str = NO_TEXT
    compound: str = NO_TEXT  # Accesses that no compiler makes of an atomic variable.
    unseen: str = NO_TEXT  # QEMU carries them out for the kernel, and reports no access.
    is_kept: bool = False  # Any load acquires, and any store releases.


class InstructionSet(NamedTuple):
    classify: Callable[[bytes], Effect]
    stack_writes: tuple[Pattern, ...]  # For the plugin; the first match decides.
    capstone: str  # Its names for the family and the modes.
    classes: ClassPatterns
    # Whether a block that ends in a jump, at this address, first made that its return address.
    links: Callable[[bytes, int], bool] = lambda _code, _end: False
    # Where a seed may end a turn: at accesses that are atomic, or not on the stack. As a Pattern.
    points: tuple[tuple[int, int, PointKind], ...] = ()
    has_state: bool = False  # An instruction may change how Capstone reads the next ones.

    def disassembler(self) -> Any:
        import capstone  # type: ignore[import-untyped]

        family, *modes = self.capstone.split()
        mode = sum(getattr(capstone, f"CS_MODE_{each}") for each in modes)
        return capstone.Cs(getattr(capstone, f"CS_ARCH_{family}"), mode)


class SyscallAbi(NamedTuple):
    """How a program makes a syscall. A register is its index among the general ones."""

    instructions: tuple[tuple[int, int, SyscallNumber], ...]  # As a Pattern's three fields.
    stack_register: int
    number_register: int
    result_register: int
    syscall_registers: tuple[int, ...]
    ptrace_words: int  # In the general registers, as ptrace gives them.
    ptrace_stack_word: int
    general_registers: int
    code: bytes  # One such instruction.
    no_follow: int = 0x20000  # O_NOFOLLOW
    unreported: tuple[str, ...] = ()  # QEMU handles these without telling plugins.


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


class DebianPackages(NamedTuple):
    """What is fetched for a machine."""

    kernel: str  # The metapackage that depends on a suite's newest kernel.
    emulator: str
    firmware: tuple[str, ...] = ()  # Patterns for the names of the files to keep.
    bookworm_emulator: str | None = None
    suites_without_kernel: tuple[str, ...] = ()


class SystemAbi(NamedTuple):
    """The privileged side of an architecture. A register is its index among the general ones."""

    packages: DebianPackages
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

    unreported: tuple[tuple[int, int], ...] = ()
    # Those of them that a replay works out, and an instruction that shows it where predicates lie.
    predicated: tuple[tuple[int, int], ...] = ()
    predicate_probe: int = 0
    plain_cpus: tuple[str, ...] = ()  # Models on which libraries avoid those, best first.
    zeroing: tuple[int, int] = (0, 0)  # Clears an aligned block; its low bits name the register.
    zeroed_bytes: int = 0
    zeroed_bytes_by_cpu: tuple[tuple[str, int], ...] = ()  # In user mode, where they differ.
    has_storage_operands: bool = False  # See plugins/common/storage_operands.c.
    red_zone: int = 0  # What a signal's frame spares below the stack pointer.


class NewerCode(NamedTuple):
    """How to tell from a program's file that it has instructions that QEMU 7.2 lacks."""

    section: str
    pattern: bytes  # A regular expression, in which a dot is any byte.
    alignment: int = 1  # Of the end of a match.


class Switches(NamedTuple):
    """What the plugin must know of the code that switches between fibres."""

    exits: tuple[tuple[int, int, Leaves], ...]  # As a Pattern's mask, value and verdict.
    # A mask and a value, in hex and in the order of memory, for what greenlet does and no compiler:
    # adding a register to the stack pointer, and then to the frame pointer or making a call.
    shifts: tuple[tuple[str, str], ...]
    scratch: int = 0  # Bytes above the stack pointer that belong to the next callee.
    goroutine_offset: int = 0  # If not 0, the goroutine is so far from where its register points.


class Transfers(NamedTuple):
    """The direct calls and jumps in some code, as arrays with a row for each instruction."""

    offsets: "Numbers"
    distances: "Numbers"
    calls: "Choice"
    jumps: "Choice"  # Those without a condition.
    frees_frame: "Choice"


class SymbolQuirks(NamedTuple):
    """What naming a file's code needs to know."""

    mode_bits: int = 0  # Bits of a function's address that select its instruction set.
    stub_names: tuple[bytes, ...] = ()  # Regular expressions.
    # Patterns for stubs that lost their names, and for linkage tables that lost their sections.
    # Each starts with fixed bytes, which makes it quick to find, so many bytes into the stub.
    stubs: tuple[tuple[int, bytes], ...] = ()
    linkage: tuple[tuple[int, bytes], ...] = ()
    has_records_in_stubs: bool = False  # An unwind record may begin within one of those patterns.
    # The addresses that some code at an address loads into registers; a few may be false.
    addresses_taken: Callable[[bytes, int], Iterator[int]] | None = None
    # Likewise the targets of its conditional branches that can reach a cold part.
    far_branches: Callable[[bytes, int], Iterator[int]] | None = None
    # For code without unwind records, which compilers for some machines leave out by default.
    transfers: Callable[[bytes], Transfers] | None = None
    unwind_index: int | None = None  # The type of the segment that holds a table like .ARM.exidx.


class KernelQuirks(NamedTuple):
    """What reading a Linux kernel's file needs to know."""

    image_magic: bytes | None = None  # In the header of a flat Image.
    needs_pvh: bool = False  # QEMU boots a vmlinux only if it has that entry point.
    relative_relocation: int | None = None
    usual_base: int = KERNEL_HALF  # Assumed when the file does not tell.
    lowest_address: int = KERNEL_HALF  # At which the kernel runs once its mappings are set up.
    slide_step: int = HUGE_PAGE
    module_plt: bytes | None = None  # A pattern for one entry.


class GdbFeature(NamedTuple):
    """A group of registers that gdb needs, and QEMU may have under another name or not at all."""

    name: str
    registers: tuple[str, ...]
    value: int | None = None  # Of each, if they are words that QEMU lacks.


class GdbQuirks(NamedTuple):
    """What debugging a program needs to know. Registers have the names that QEMU gives gdb."""

    stack_pointer: str
    thread_pointer: tuple[str, ...]  # Its parts, the most significant first.
    # How far above that the program's thread-local variables start, unless they lie below it.
    locals_above: int | None = None
    features: tuple[GdbFeature, ...] = ()
    address_mask: int = -1  # The bits that are no tag.


NO_ACCESS_QUIRKS, NO_KERNEL_QUIRKS = AccessQuirks(), KernelQuirks()


@dataclass(frozen=True, repr=False)
class Arch:
    """All that emutrace knows about one architecture."""

    name: str
    aliases: tuple[str, ...]
    qemu: str  # The suffix of its emulators: qemu-aarch64.
    debian: str  # Debian's name for it.
    docker: str  # The name in a container image, which is Go's.
    triplet: str  # The GNU triplet of its cross toolchain.
    steady_cpu: str  # A model whose features don't change with the release of QEMU.
    elf_machine: int
    bits: Literal[32, 64]
    byte_order: Literal["little", "big"]
    instruction_sets: tuple[InstructionSet, ...]
    syscall_abi: SyscallAbi
    trap: bytes  # A regular expression for the instructions that are meant to be illegal.
    exchange: str  # Likewise for the text of those that store only if a comparison holds.
    ordering: Ordering
    switches: Switches
    symbols: SymbolQuirks
    gdb: GdbQuirks
    return_slot: int  # The bytes that a call pushes.
    signal_register: int  # Where a handler gets its signal number, in registers from the SP.
    goroutine_register: int = 0  # Where Go keeps the running one, likewise.
    docker_variant: str = ""  # The one that a plain `docker pull` gets.
    multiarch: str | None = None  # Debian's folder for its files, if that is not the triplet.
    traits: int = 0  # Of c.Trait.
    mmap_is_indirect: bool = False  # Its arguments are in memory.
    stops_after_access: bool = False  # At a watchpoint. Elsewhere gdb steps over the access itself.
    aligns_pairs: bool = False  # A syscall's 64-bit argument starts at an even register.
    # A second instruction set has 2-byte instructions, and 4-byte ones that start this high.
    long_prefix: int = 0
    quick_cpu: str | None = None  # QEMU's default model, at less cost.
    asan_base: int = 0  # Where AddressSanitizer needs a program, if not where QEMU 7.2 puts it.
    tsan_base: int = 0  # The same for ThreadSanitizer and MemorySanitizer.
    newer_code: NewerCode | None = None
    # Instructions that read a clock, a counter or randomness, as a Pattern's three fields.
    counters: tuple[tuple[int, int, Counter], ...] = ()
    strides: tuple[tuple[int, int, Stride], ...] = ()  # Fills and copies that may stop midway.
    elf_flags: int = 0  # What a program's header must have.
    machine: SystemAbi | None = None  # Without one, only its programs can be traced.
    quirks: AccessQuirks = NO_ACCESS_QUIRKS
    kernel: KernelQuirks = NO_KERNEL_QUIRKS


def signed(value: Number, bits: int) -> Number:
    """Read the low bits of value as a two's complement number."""
    sign = 1 << bits - 1
    return (value & sign - 1) - (value & sign)


def split(
    code: bytes, is_long: "Callable[[Numbers], Choice] | None" = None
) -> tuple["Numbers", "Numbers", "Numbers"]:
    """Give each instruction's offset, its first four bytes as little-endian, and the next one's.

    All have four bytes, unless `is_long` tells by a first half which do: the others have two."""
    import numpy as np

    size = 2 if is_long else 4
    words = np.frombuffer(code, f"<u{size}", len(code) // size).astype(np.int64)
    index = np.arange(len(words))
    if is_long:  # Any half that does not look like the start of a long one ends an instruction.
        run = np.maximum.accumulate(np.where(np.roll(is_long(words), 1) & (index > 0), 0, index))
        index = index[(index - run) % 2 == 0]
        words = (words | np.roll(words, -1) << 16)[index]
    return size * index, words, np.roll(words, -1)
