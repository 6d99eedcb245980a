"""32-bit x86."""

from emutrace.arch.base import Arch, GdbFeature, GdbQuirks, Switches, SymbolQuirks, SyscallAbi
from emutrace.arch.x86_64 import COUNTERS, ORDERING, RETPOLINE, SET_32, STRIDES, far_branches
from emutrace.base.c import Leaves, SyscallNumber, Trait

SYSCALL_ABI = SyscallAbi(
    instructions=((0xFFFFFFFF, 0x80CD, SyscallNumber.IN_REGISTER),),
    stack_register=4,
    number_register=0,
    result_register=0,
    syscall_registers=(3, 1, 2, 6, 7, 5),
    ptrace_words=17,
    ptrace_stack_word=15,
    general_registers=8,
    code=bytes.fromhex("cd80"),
)

SWITCHES = Switches(
    exits=(
        (0xFF, 0xE8, Leaves.CALLS),
        (0x38FF, 0x10FF, Leaves.CALLS),
        (0xFE, 0xC2, Leaves.LEAPS),
        (0x38FF, 0x20FF, Leaves.LEAPS),
    ),
    shifts=(("ffc7 ffc7 ff", "01c4 01c5 e8"),),
    goroutine_offset=-4,
)

PC_THUNK = 2, rb"\x24\xc3(?<=\x8b[\x04\x0c\x14\x1c\x2c\x34\x3c]..)"
SYMBOLS = SymbolQuirks(
    stub_names=(rb"__(x86|i686)\.get_pc_thunk\.\w+",),
    stubs=(RETPOLINE, PC_THUNK),
    linkage=((0, rb"\xff[\x35\xb3]....\xff[\x25\xa3]...."),),
    far_branches=far_branches,
)

GDB = GdbQuirks(
    "esp",
    ("gs_base",),
    features=(
        GdbFeature("org.gnu.gdb.i386.sse", (*(f"xmm{each}" for each in range(8)), "mxcsr")),
        GdbFeature("org.gnu.gdb.i386.linux", ("orig_eax",), 2**32 - 1),
    ),
)

ARCH = Arch(
    name="i386",
    aliases=("i686", "x86", "386", "i586", "ia32"),
    qemu="i386",
    debian="i386",
    docker="386",
    triplet="i686-linux-gnu",
    steady_cpu="Nehalem",
    elf_machine=3,
    bits=32,
    byte_order="little",
    instruction_sets=(SET_32,),
    syscall_abi=SYSCALL_ABI,
    trap=rb"\x67?\x0f[\x0b\xb9\xff]",
    traits=Trait.X86_HANDLERS | Trait.X87 | Trait.SEGMENTS,
    exchange="(lock )?cmpxchg",
    ordering=ORDERING,
    switches=SWITCHES,
    symbols=SYMBOLS,
    gdb=GDB,
    stops_after_access=True,
    return_slot=4,
    counters=COUNTERS,
    strides=STRIDES,
    signal_register=-4,
    goroutine_register=-3,
    mmap_is_indirect=True,
    multiarch="i386-linux-gnu",
)
