"""64-bit Arm."""

import struct
from collections.abc import Iterator

from emutrace.arch.base import (
    NO_EFFECT,
    AccessQuirks,
    Arch,
    ClassPatterns,
    DebianPackages,
    Effect,
    GdbFeature,
    GdbQuirks,
    InstructionSet,
    KernelQuirks,
    Narrow,
    NewerCode,
    Ordering,
    Pattern,
    SavedRegisters,
    Switches,
    SymbolQuirks,
    SyscallAbi,
    SystemAbi,
    Transfers,
    signed,
    split,
)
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

SP = 31
VECTOR = 1 << 26


def classify(instruction: bytes) -> Effect:
    word = int.from_bytes(instruction, "little")
    if word & 0xFC000000 == 0x94000000:  # bl
        return Effect(Exit.CALL)
    if word & 0xFE9F0000 == 0xD61F0000:  # br, blr and ret, with or without authentication
        return Effect((Exit.JUMP, Exit.CALL, Exit.RETURN, Exit.PLAIN)[word >> 21 & 3])
    return Effect(stack_delta=_stack_delta(word)) if word >> 5 & 31 == SP else NO_EFFECT


def _stack_delta(word: int) -> int:
    if word & 0x9F80001F == 0x9100001F and not word & 1 << 29:  # add or sub sp, sp, #n
        amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        return -amount if word & 1 << 30 else amount
    if word & 0x3A800000 == 0x28800000:  # ldp or stp with write-back
        size = word >> 30
        is_tag_store = size == 1 and not word & (VECTOR | 1 << 22)
        scale = 4 if is_tag_store else 2 + (size if word & VECTOR else size >> 1)
        return signed(word >> 15, 7) << scale
    if word & 0x3B200400 == 0x38000400:  # ldr or str with write-back
        return signed(word >> 12, 9)
    return 0


def links(code: bytes, _end: int) -> bool:
    return code[-8:-4] == b"\x5e\0\0\x10"  # adr x30, . + 8


STACK_WRITES = (
    Pattern(0xBF8003FF, 0x910003FF, StackWrite.NONE),  # add or sub sp, sp, #n
    Pattern(0xBF8003FF, 0x910003BF, StackWrite.ADJUST),  # add or sub sp, x29, #n
    Pattern(0xBF80001F, 0x9100001F, StackWrite.SWITCH),  # mov sp, xN
    Pattern(0xBFE003FF, 0x8B2003FF, StackWrite.ADJUST),  # add or sub sp, sp, xN
    Pattern(0xBFE0001F, 0x8B20001F, StackWrite.SWITCH),  # add or sub sp, xN, xM
    Pattern(0xFF80001F, 0xF200001F, StackWrite.NONE),  # tst, where 31 is the zero register
    Pattern(0x9F80001F, 0x9200001F, StackWrite.SWITCH),  # and, orr or eor sp, xN, #n
    Pattern(0xFFA0F81F, 0x0420501F, StackWrite.ADJUST),  # addvl or addpl sp
    Pattern(0xFF2007E0, 0xD92007E0, StackWrite.ADJUST),  # stg [sp]!
    Pattern(0xBE8003E0, 0x0C8003E0, StackWrite.ADJUST),  # ld1 or st1 {...}, [sp], step
)

MACHINE = SystemAbi(
    packages=DebianPackages("linux-image-cloud-arm64", "qemu-system-arm"),
    board="virt",
    cpu="cortex-a57",
    console="ttyAMA0",
    switch_function="cpu_switch_to",
    exit_code=bytes.fromhex("a80b80d2 010000d4"),  # mov x8, #93; svc #0
    crossings=(
        (0xFFE0001F, 0xD4000001, Crossing.SYSCALL),
        (0xFFFFF3E0, 0xD69F03E0, Crossing.TRAP_RETURN),  # eret, with or without authentication
    ),
    registers_offset=64,  # After those of 32-bit mode.
    register_count=32,
    call_registers=(0, 1),
    frame=SavedRegisters(pc=568, sp=560, result=312),
    narrow=Narrow("arm", (SavedRegisters(92, 84, 32), SavedRegisters(220, 212, 160)), 15),
    trampoline=rb"[\x20-\x3f]\x20\x18\xd5",  # msr ttbr1_el1
)

QUIRKS = AccessQuirks(
    unreported=(
        (0x9E000000, 0x84000000),  # SVE's loads and stores
        (0xFE000000, 0xE0000000),  # SME's
        (0xFB200C00, 0x19000400),  # cpy and set
        (0xFFFFFFE0, 0xD50B7480),  # dc gzva
    ),
    predicated=((0xBE00E000, 0xA4004000), (0xFE10E000, 0xA400A000), (0xFE10E000, 0xE400E000)),
    predicate_probe=0x2518E3E0,  # ptrue p0.b
    plain_cpus=("neoverse-n1", "cortex-a72"),
    zeroing=(0xFFFFFFE0, 0xD50B7420),  # dc zva
    zeroed_bytes=64,
    zeroed_bytes_by_cpu=(("max", 512), ("any", 512), ("a64fx", 256)),
)

UPDATES = r"cas|swp|(ld|st)(add|clr|eor|set|[su]m(ax|in))"
CLASSES = ClassPatterns(
    branch=r"b[ .]|bl |bl?r(a[ab]z?)? |e?ret|[ct]bn?z",
    decision=r"b\.|bl?r(a[ab]z?)? |[ct]bn?z",
    load=rf"ld|{UPDATES}",
    store=rf"st|dc zva|{UPDATES}",
    vector=r".*\b([vzp]\d+\.|q\d+\b)",
    atomic=rf"lda?x[rp]|stl?x[rp]|ldap?r|stlr|dmb|{UPDATES}",
)
ORDERING = Ordering(
    updates=rf"lda?x[rp]|stl?x[rp]|{UPDATES}",
    acquires="ld(l?a|apu?)r",
    releases="stl[lu]?r",
    acquire_fence=r"d[ms]b (?!\w*st)",
    release_fence="d[ms]b",
    compound=r"(ld|st)(n?p|[1-4]|n[ft]|ff|r [qz])|dc zva|cpy|set[pme]",
)

POINTS = (
    (0x3FC00000, 0x08000000, PointKind.NONE),  # stxr
    (0x3F000000, 0x08000000, PointKind.ATOMIC),  # ldxr, ldar, stlr, cas
    (0x3B200C00, 0x38200000, PointKind.ATOMIC),  # ldadd, swp, ldapr
    (0x3B000000, 0x18000000, PointKind.NONE),  # a literal
    (0x0A0003A0, 0x080003A0, PointKind.NONE),  # from sp or x29
    (0x0A000000, 0x08000000, PointKind.PLAIN),  # any other load or store
)

SYSCALL_ABI = SyscallAbi(
    instructions=((0xFFE0001F, 0xD4000001, SyscallNumber.IN_REGISTER),),
    stack_register=SP,
    number_register=8,
    result_register=0,
    syscall_registers=(0, 1, 2, 3, 4, 5),
    ptrace_words=34,
    ptrace_stack_word=31,
    general_registers=32,
    code=bytes.fromhex("010000d4"),
    no_follow=0x8000,
)

# Armv8.8 copies and fills memory with three instructions in a row. A static glibc has them with
# one choice of registers, whose low byte is 0x43, and asks the processor first.
NEWER_CODE = NewerCode(".text", rb"[\x19\x1d]([^\x43])..[\x19\x1d]\1..[\x19\x1d]", alignment=4)
SWITCHES = Switches(
    exits=(
        (0xFC000000, 0x94000000, Leaves.CALLS),
        (0xFEFF0000, 0xD63F0000, Leaves.CALLS),
        (0xFEBF0000, 0xD61F0000, Leaves.LEAPS),
    ),
    shifts=(
        ("ffffe0ff ffffe0ff", "ff63208b bd03008b"),
        ("ffffe0ff 000000fc", "ff63208b 00000094"),
    ),
)


def _addresses_taken(code: bytes, address: int) -> Iterator[int]:
    pages = {}
    for index, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        if word & 0x9F000000 == 0x90000000:  # adrp
            distance = signed(word >> 3 & 0x1FFFFC | word >> 29 & 3, 21)
            pages[word & 31] = ((address + 4 * index >> 12) + distance) << 12
        elif word & 0xFFC00000 == 0x91000000 and word >> 5 & 31 in pages:  # add xN, xM, #n
            yield pages[word >> 5 & 31] + (word >> 10 & 0xFFF)


def _transfers(code: bytes) -> Transfers:
    offsets, word, _ = split(code)
    frees = (word & 0xFFE003E0 == 0xA8C003E0) | (word & 0xFF8003FF == 0x910003FF)  # ldp, add sp
    return Transfers(offsets, 4 * signed(word, 26), word >> 26 == 37, word >> 26 == 5, frees)


SYMBOLS = SymbolQuirks(
    stub_names=(
        rb"__erratum_\d+_veneer_\d+|e843419@.+",  # GNU ld
        rb"__AArch64\w{1,20}Thunk_.*|__CortexA\d+_[0-9A-F]+",  # lld
    ),
    stubs=(
        (8, rb"\x00\x02\x1f\xd6(?<=[\x90\xb0\xd0\xf0]\x10..\x91....)"),  # adrp, add, br x16
        (0, rb"\x90\0\0\x58\x11\0\0\x10\x10\x02\x11\x8b\x00\x02\x1f\xd6"),  # ldr, adr, add, br x16
        (0, rb"\x50\0\0\x58\x00\x02\x1f\xd6"),  # ldr, br x16
    ),
    linkage=((12, rb"\x20\x02\x1f\xd6(?<=\xf9\x10..\x91....)"),),
    addresses_taken=_addresses_taken,
    transfers=_transfers,
)
KERNEL = KernelQuirks(
    image_magic=b"ARM\x64",
    relative_relocation=1027,
    usual_base=0xFFFF_8000_8000_0000,
    slide_step=64 << 10,  # The low bits follow where the firmware put the kernel.
    module_plt=rb"...[\x90\xb0\xd0\xf0]\x10..\x91\x00\x02\x1f\xd6",  # adrp, add, br x16
)

GDB = GdbQuirks(
    "sp",
    ("TPIDR_EL0",),
    16,
    (GdbFeature("org.gnu.gdb.aarch64.pauth", ("pauth_dmask", "pauth_cmask"), 0x7F << 48),),
    2**56 - 1,
)

ARCH = Arch(
    name="aarch64",
    aliases=("arm64", "armv8"),
    qemu="aarch64",
    debian="arm64",
    docker="arm64",
    triplet="aarch64-linux-gnu",
    steady_cpu="cortex-a57",
    elf_machine=183,
    bits=64,
    byte_order="little",
    instruction_sets=(InstructionSet(classify, STACK_WRITES, "ARM64", CLASSES, links, POINTS),),
    syscall_abi=SYSCALL_ABI,
    trap=rb"..\0\0",
    exchange="cas|stl?x[rp]",
    ordering=ORDERING,
    switches=SWITCHES,
    symbols=SYMBOLS,
    gdb=GDB,
    return_slot=0,
    counters=(
        (0xFFFFFF00, 0xD53BE000, Counter.OTHER),  # mrs of the timer
        (0xFFFFFFC0, 0xD53B2400, Counter.OTHER),  # mrs of rndr
        (0xFFE0FC00, 0x9AC01000, Counter.OTHER),  # irg
    ),
    strides=((0xFB200C00, 0x19000400, Stride.FROM_BASE),),  # cpy and set
    signal_register=-31,
    goroutine_register=-3,
    # Before QEMU 10, pointer authentication is a real cipher unless this is asked for.
    quick_cpu="max,pauth-impdef=on",
    asan_base=1 << 46,  # Since GCC 13, its heap takes more than QEMU's 39 bits.
    tsan_base=0x3F0_0000_0000,  # What it leaves to libraries out of 42 bits.
    newer_code=NEWER_CODE,
    machine=MACHINE,
    quirks=QUIRKS,
    kernel=KERNEL,
    docker_variant="v8",
)
