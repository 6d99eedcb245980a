"""64-bit RISC-V."""

import struct
from collections.abc import Iterator

from emutrace.arch.base import (
    AccessQuirks,
    Arch,
    ClassPatterns,
    DebianPackages,
    Effect,
    GdbQuirks,
    InstructionSet,
    KernelQuirks,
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
    SyscallNumber,
    Trait,
)

RA, T0 = 1, 5  # The two link registers; t0 serves the save and restore millicode.


def classify(instruction: bytes) -> Effect:
    word = int.from_bytes(instruction, "little")
    return _compressed(word) if len(instruction) == 2 else _full(word)


def _full(word: int) -> Effect:
    opcode, link = word & 0x7F, word >> 7 & 31
    if opcode == 0x6F:  # jal
        return Effect(Exit.CALL if link in (RA, T0) else Exit.PLAIN)
    if opcode == 0x67:  # jalr
        return _jump_register(link, word >> 15 & 31)
    if word & 0xFFFFF == 0x10113:  # addi sp, sp, n
        return Effect(stack_delta=signed(word >> 20, 12))
    return Effect()


def _compressed(word: int) -> Effect:
    if word & 0xE07F == 0x8002 and word >> 7 & 31:  # c.jr and c.jalr
        return _jump_register(RA if word & 0x1000 else 0, word >> 7 & 31)
    if word & 0xEF83 == 0x0101:  # c.addi sp, n
        return Effect(stack_delta=signed(word >> 7 & 32 | word >> 2 & 31, 6))
    if word & 0xEF83 == 0x6101:  # c.addi16sp
        amount = word >> 3 & 512 | word << 4 & 384 | word << 1 & 64 | word << 3 & 32
        return Effect(stack_delta=signed(amount | word >> 2 & 16, 10))
    return Effect()


def _jump_register(link: int, target: int) -> Effect:
    if link in (RA, T0):
        return Effect(Exit.CALL)
    # A jump through t0 may be either; the engine knows a return by where it lands.
    return Effect(Exit.RETURN if target == RA else Exit.JUMP)


STACK_WRITES = (
    Pattern(0xFFFFF, 0x10113, StackWrite.NONE),  # addi sp, sp, n
    Pattern(0xF8FDF, 0x10113, StackWrite.ADJUST),  # any arithmetic from sp
    Pattern(0xF8FDF, 0x40113, StackWrite.ADJUST),  # any arithmetic from s0
    Pattern(0xFD7, 0x113, StackWrite.SWITCH),  # any other arithmetic
    Pattern(0xFDF, 0x117, StackWrite.SWITCH),  # lui or auipc sp
    Pattern(0xFFF, 0x103, StackWrite.SWITCH),  # any load
    Pattern(0xFFF, 0x173, StackWrite.SWITCH),  # csrrw sp
    Pattern(0xEFFF, 0x8102, StackWrite.NONE),  # c.jr or c.jalr sp
    Pattern(0xFF83, 0x9102, StackWrite.ADJUST),  # c.add sp, xN
    Pattern(0xFFFF, 0x8122, StackWrite.ADJUST),  # c.mv sp, s0
    Pattern(0xFF83, 0x8102, StackWrite.SWITCH),  # c.mv sp, xN
    Pattern(0xCF83, 0x4102, StackWrite.SWITCH),  # c.lwsp or c.ldsp sp
    Pattern(0xEF83, 0x4101, StackWrite.SWITCH),  # c.li sp
    Pattern(0xEF83, 0x0102, StackWrite.SWITCH),  # c.slli sp
)

MACHINE = SystemAbi(
    packages=DebianPackages(
        "linux-image-riscv64",
        "qemu-system-riscv",
        firmware=("opensbi-riscv64-*.bin",),
        bookworm_emulator="qemu-system-misc",
        suites_without_kernel=("bookworm",),
    ),
    board="virt",
    cpu="rv64",
    console="ttyS0",
    switch_function="__switch_to",
    exit_code=bytes.fromhex("9308d005 73000000"),  # li a7, 93; ecall
    crossings=(
        (0xFFFFFFFF, 0x00000073, Crossing.SYSCALL),
        (0xDFFFFFFF, 0x10200073, Crossing.TRAP_RETURN),  # sret or mret
    ),
    registers_offset=0,
    register_count=32,
    call_registers=(10, 11),
    frame=SavedRegisters(pc=304, sp=320, result=384),
    cpu_flags=",sstc=off",  # Its other timer, which is forgotten too.
    timer_register=0x2004000,
    firmware_files=("opensbi-riscv64-generic-fw_dynamic.bin",),
    firmware=range(0x80000000, 0x80200000),
)

QUIRKS = AccessQuirks(
    unreported=(
        (0x705F, 0x0007),  # vector loads and stores of bytes,
        (0x505F, 0x5007),  # of half-words and double words,
        (0x705F, 0x6007),  # and of words
        (0xFFF07FFF, 0x0040200F),  # cbo.zero
    )
)

CLASSES = ClassPatterns(
    branch=r"(c\.)?(b(eq|ne|lt|ge|le|gt)|j|[ms]?ret)",
    decision=r"(c\.)?(b(eq|ne|lt|ge|le|gt)|(jr|jalr) (?!ra\b))",
    load=r"(c\.)?f?l[bhwd]|lr\.|amo|\? [08]7",
    store=r"(c\.)?f?s[bhwd](sp)? |sc\.|amo|\? [2a]7",
    vector=r"\? [5d082a]7",
    atomic=r"lr\.|sc\.|amo|fence",
)
ORDERING = Ordering(
    updates=r"lr\.|sc\.|amo|\? [2a]f",
    acquire_fence=r"fence(\.tso| $| i?o?r)",
    release_fence=r"fence(\.tso| $| \w+, i?o?r?w)",
    compound=r"\? [082a]7",
)

POINTS = (
    (0xF800007F, 0x1800002F, PointKind.NONE),  # sc
    (0x0000007F, 0x0000002F, PointKind.ATOMIC),  # lr, amo
    (0x000F805B, 0x00010003, PointKind.NONE),  # from sp
    (0x800F805B, 0x80040003, PointKind.NONE),  # below s0
    (0x0000005B, 0x00000003, PointKind.PLAIN),  # any other load or store
    (0x0000E003, 0x00000000, PointKind.NONE),  # c.addi4spn
    (0x00000003, 0x00000000, PointKind.PLAIN),  # a compressed one
)

SYSCALL_ABI = SyscallAbi(
    instructions=((0xFFFFFFFF, 0x73, SyscallNumber.IN_REGISTER),),
    stack_register=2,
    number_register=17,
    result_register=10,
    syscall_registers=(10, 11, 12, 13, 14, 15),
    ptrace_words=32,
    ptrace_stack_word=2,
    general_registers=32,
    code=bytes.fromhex("73000000"),
    unreported=("riscv_flush_icache",),
)

# A file lists its extensions as "rv64i2p1_m2p0". QEMU 7.2 has these, or they add no instruction.
OLD_EXTENSIONS = (
    b"[mafdcbh]|zicsr|zifencei|zicntr|zihpm|zihint[a-z]+|zicbop|zmmul|zaamo|zalrsc|zc[ad]|zb[abcs]"
    b"|zkt|zicc[a-z]+|zic64b|za64rs|s[a-z]+"
)
NEWER_CODE = NewerCode(".riscv.attributes", rb"rv64\w*_(?!(%b)\d+p\d)" % OLD_EXTENSIONS)
SWITCHES = Switches(
    exits=(
        (0xFF7, 0x0E7, Leaves.CALLS),
        (0xFFFFF07F, 0x9002, Leaves.CALLS),
        (0xFFF, 0x067, Leaves.LEAPS),
        (0xFFFFF07F, 0x8002, Leaves.LEAPS),
    ),
    shifts=(
        ("c3ff c3ff", "0291 0294"),
        ("e3ff f70f", "2291 e700"),
        ("e3ff ff0f", "2291 9700"),
    ),
)


def _addresses_taken(code: bytes, address: int) -> Iterator[int]:
    for at in range(0, len(code) - 7, 2):
        high, low = struct.unpack_from("<II", code, at)
        if high & 0x7F == 0x17 and low & 0xF807F == 0x13 | (high >> 7 & 31) << 15:  # auipc, addi
            yield address + at + signed(high & 0xFFFFF000, 32) + signed(low >> 20, 12)


def _transfers(code: bytes) -> Transfers:
    offsets, word, following = split(code, lambda half: half & 3 == 3)
    low, after = word & 0xFFFF, following & 0xFFFFF
    jal = word >> 11 & 0x100000 | word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE
    c_j = low >> 1 & 0xB40 | low << 2 & 0x400 | low << 1 & 0x80 | low << 3 & 0x20
    c_j |= low >> 7 & 0x10 | low >> 2 & 0xE
    pair = signed(word & 0xFFFFF000, 32) + signed(following >> 20, 12)  # auipc, jalr
    is_jal, is_c_j = low & 0x7F == 0x6F, low & 0xE003 == 0xA001
    far_call = (low & 0xFFF == 0x097) & (after == 0x080E7)
    far_jump = (low & 0xFFF == 0x317) & (after == 0x30067)
    return Transfers(
        offsets,
        is_jal * signed(jal, 21) + is_c_j * signed(c_j, 12) + (far_call | far_jump) * pair,
        (low & 0xFFF == 0x0EF) | far_call,
        (low & 0xFFF == 0x06F) | is_c_j | far_jump,
        (low & 0xFF83 == 0x6101) | (low & 0xFF83 == 0x0101) | (word & 0x800FFFFF == 0x10113),
    )


SYMBOLS = SymbolQuirks(
    stub_names=(rb"__riscv_(save|restore)_\d+",),
    # libgcc's routines that save registers end in `jr t0`, and those that restore follow them.
    stubs=((0, rb"\x59\x71\x01\x43\x6e\xe4.{20,120}\x82\x82\xa2\x6d.{20,60}?\x82\x80"),),
    has_records_in_stubs=True,
    linkage=((4, rb"\x03\x3e..\x67\x03\x0e\x00"),),
    addresses_taken=_addresses_taken,
    transfers=_transfers,
)
KERNEL = KernelQuirks(
    image_magic=b"RSC\x05",
    relative_relocation=3,
    usual_base=0xFFFF_FFFF_8000_0000,
    module_plt=rb"\x97...\x03\xb3..\x67\x00\x03\x00",  # auipc t0; ld t1, (t0); jr t1
)

GDB = GdbQuirks("sp", ("tp",), 0)

ARCH = Arch(
    name="riscv64",
    aliases=("rv64", "riscv", "riscv64gc"),
    qemu="riscv64",
    debian="riscv64",
    docker="riscv64",
    triplet="riscv64-linux-gnu",
    steady_cpu="sifive-u54",
    elf_machine=243,
    bits=64,
    byte_order="little",
    instruction_sets=(
        InstructionSet(classify, STACK_WRITES, "RISCV RISCV64 RISCVC", CLASSES, points=POINTS),
    ),
    syscall_abi=SYSCALL_ABI,
    trap=rb"\0\0|\x73\x10\0\xc0",
    traits=Trait.NO_RESTORER,
    exchange=r"sc\.|amocas",
    ordering=ORDERING,
    switches=SWITCHES,
    symbols=SYMBOLS,
    gdb=GDB,
    return_slot=0,
    counters=((0xFE00007F, 0xC0000073, Counter.IN_RD), (0xFFF0007F, 0x01500073, Counter.OTHER)),
    signal_register=8,
    goroutine_register=25,
    asan_base=0x36_0000_0000,  # Within 38 bits, past the shadow and a heap of 128 GiB.
    newer_code=NEWER_CODE,
    machine=MACHINE,
    quirks=QUIRKS,
    kernel=KERNEL,
)
