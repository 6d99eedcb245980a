"""64-bit IBM Z. The stack pointer is r15, and r14 holds the return address."""

from collections.abc import Iterator

from emutrace.arch.base import (
    AccessQuirks,
    Arch,
    ClassPatterns,
    Effect,
    GdbQuirks,
    InstructionSet,
    Ordering,
    Pattern,
    Switches,
    SymbolQuirks,
    SyscallAbi,
    signed,
)
from emutrace.base.c import (
    Counter,
    Exit,
    Leaves,
    PointKind,
    StackWrite,
    Stride,
    SyscallNumber,
    Trait,
)

LINK = 14


def classify(instruction: bytes) -> Effect:
    if len(instruction) < 2:
        return Effect()
    opcode, first, second = instruction[0], instruction[1] >> 4, instruction[1] & 15
    if opcode == 0x07 and first and second:  # bcr
        return Effect(Exit.RETURN if second == LINK else Exit.JUMP)
    if opcode == 0x0D and second:  # basr
        return Effect(Exit.CALL if first == LINK else Exit.JUMP)
    if opcode == 0x47 and first:  # bc, as in a jump table, or to 0(r14)
        is_return = not second and instruction[2:] == bytes((LINK << 4, 0))
        return Effect(Exit.RETURN if is_return else Exit.JUMP)
    if first == LINK and (opcode == 0x4D or (opcode in (0xA7, 0xC0) and second == 5)):
        return Effect(Exit.CALL)  # bas, bras and brasl
    return Effect(stack_delta=_stack_delta(instruction))


def _stack_delta(instruction: bytes) -> int:
    start, rest = instruction[:2], int.from_bytes(instruction[2:], "big")
    if start in (b"\xa7\xfb", b"\xc2\xf8"):  # aghi and agfi
        return signed(rest, 8 * len(instruction) - 16)
    if start == b"\x41\xf0" and rest >> 12 == 15:  # la r15, n(r15)
        return rest & 0xFFF
    if start == b"\xe3\xf0" and rest & 0xF00000FF == 0xF0000071:  # lay r15, n(r15)
        return signed(rest << 4 & 0xFF000 | rest >> 16 & 0xFFF, 20)
    return 0


def _bytes(mask: str, value: str, verdict: StackWrite) -> Pattern:
    """Take a pattern in the order of memory, as the manuals write it."""
    mask_word, value_word = (int.from_bytes(bytes.fromhex(x), "little") for x in (mask, value))
    return Pattern(mask_word, value_word, verdict)


# A six-byte instruction ends in half of its opcode, which patterns do not see. So a store may pass
# for a load here, which costs a needless look at the stack pointer and nothing else.
STACK_WRITES = (
    _bytes("FFFF", "C0F4", StackWrite.NONE),  # jg
    _bytes("FF0FB0", "EB0FB0", StackWrite.ADJUST),  # lmg rN, r15, n(r15 or r11)
    _bytes("FF0F", "EB0F", StackWrite.SWITCH),  # lmg rN, r15 from elsewhere
    _bytes("FFF0B0", "E3F0B0", StackWrite.ADJUST),  # lg or lay r15, n(r15 or r11)
    _bytes("FFF0", "E3F0", StackWrite.SWITCH),  # the same from elsewhere
    _bytes("FFF0B0", "41F0B0", StackWrite.ADJUST),  # la r15, n(r15 or r11)
    _bytes("FFF0", "41F0", StackWrite.SWITCH),
    _bytes("FFFF00F0", "B3CD00F0", StackWrite.ADJUST),  # lgdr r15, fN, in a leaf's epilogue
    _bytes("FFFF00FF", "B90400FB", StackWrite.ADJUST),  # lgr r15, r11
    _bytes("FFFC00F0", "B90800F0", StackWrite.ADJUST),  # agr, sgr and their logical kin
    _bytes("FF0000F0", "B90000F0", StackWrite.SWITCH),  # any other operation on registers
    _bytes("FFF8", "C4F8", StackWrite.SWITCH),  # lgrl
    _bytes("FFF0", "ECF0", StackWrite.SWITCH),  # aghik and risbg
    _bytes("FFF0", "A5F0", StackWrite.ADJUST),  # nill
    _bytes("FDF0", "C0F0", StackWrite.ADJUST),  # nilf and slgfi
)

# mvcl, mvcle, mvc, nc, oc and xc; mvst and mvpg
QUIRKS = AccessQuirks(
    unreported=(
        *((0xFF, opcode) for opcode in (0x0E, 0xA8)),  # mvcl, mvcle
        *((0xFFFF, opcode) for opcode in (0x55B2, 0x54B2)),  # mvst, mvpg
    ),
    has_storage_operands=True,
)

CLASSES = ClassPatterns(
    branch=r"[jb]|cl?g?[ir][jb]",
    decision=r"j(?!g? )|b(?!r %r14|rasl? )|cl?g?[ir][jb]",
    load=r"(?!st|la[ey]? |[jb]|mvi|mvg?hi|vst|s[lr][lad]|rll|pfd)\w+ .*\(|l(?!arl)\w*rl ",
    store=r"v?st|mv|[xon][ci] |al?g?si |cs[gy]? |cds|la[anox]",
    vector=r"v",
    atomic=r"cs[gy]? |cds|la[anox]",
)
ORDERING = Ordering(
    updates="cs[gy]? |cds|la[anox]|ts ",
    acquire_fence="b(no)?r %r0",
    compound="(mv|cl|[xon])c|mvst|srst|(l|st)m[ghy]? |v(l|st)[lm]? ",
    is_kept=True,
)

POINTS = (
    (0xB00000, 0xB00000, PointKind.NONE),  # from r11 or r15
    (0x0000FE, 0x0000BA, PointKind.ATOMIC),  # cs, cds
    (0xF000FF, 0x0000EB, PointKind.NONE),  # a shift
    (0x0000FF, 0x0000EB, PointKind.ATOMIC),  # csg, laa
    (0x0000F9, 0x0000E1, PointKind.PLAIN),  # long loads and stores
    (0x0000F0, 0x000050, PointKind.PLAIN),  # l, st and arithmetic
    (0x0000F8, 0x000090, PointKind.PLAIN),  # mvi, cli, tm
    (0x0000FF, 0x0000D2, PointKind.PLAIN),  # mvc
    (0x0000FF, 0x0000C4, PointKind.PLAIN),  # relative to the code
)

SYSCALL_ABI = SyscallAbi(
    instructions=((0xFF, 0x0A, SyscallNumber.IN_SECOND_BYTE),),
    stack_register=15,
    number_register=1,
    result_register=2,
    syscall_registers=(2, 3, 4, 5, 6, 7),
    ptrace_words=27,
    ptrace_stack_word=17,
    general_registers=16,
    code=bytes.fromhex("0a00"),
)

SWITCHES = Switches(
    exits=(
        (0xFFFF, 0xE5C0, Leaves.CALLS),
        (0xF0FF, 0xE00D, Leaves.CALLS),
        (0xF0FF, 0xF007, Leaves.LEAPS),
    ),
    shifts=(
        ("fffffff0 fffffff0", "b90a00f0 b90a00b0"),
        ("fffffff0 fffffff0", "b90a00b0 b90a00f0"),
    ),
    scratch=160,
)


def _addresses_taken(code: bytes, address: int) -> Iterator[int]:
    for at in range(0, len(code) - 5, 2):
        if code[at] == 0xC0 and not code[at + 1] & 0xF:  # larl
            yield address + at + 2 * int.from_bytes(code[at + 2 : at + 6], "big", signed=True)


SYMBOLS = SymbolQuirks(
    stub_names=(rb"__s390_indirect_jump\w*",),
    linkage=((6, rb"\xe3\x10\x10\x00\x00\x04\x07\xf1(\x0d\x10.{12})?"),),
    addresses_taken=_addresses_taken,
)

GDB = GdbQuirks("r15", ("acr0", "acr1"))

ARCH = Arch(
    name="s390x",
    aliases=("zarch",),
    qemu="s390x",
    debian="s390x",
    docker="s390x",
    triplet="s390x-linux-gnu",
    steady_cpu="qemu",
    elf_machine=22,
    bits=64,
    byte_order="big",
    instruction_sets=(
        InstructionSet(classify, STACK_WRITES, "SYSZ BIG_ENDIAN", CLASSES, points=POINTS),
    ),
    syscall_abi=SYSCALL_ABI,
    trap=rb"\0",
    traits=Trait.CLONE_STACK_FIRST,
    exchange="cd?s[gy]? ",
    ordering=ORDERING,
    switches=SWITCHES,
    symbols=SYMBOLS,
    gdb=GDB,
    stops_after_access=True,
    return_slot=0,
    counters=(
        *(
            (0xFFFF, each, Counter.OTHER) for each in (0x05B2, 0x78B2, 0x7CB2, 0x3CB9)
        ),  # stck, stcke, stckf, prno
        (0x0FFF, 0x01C8, Counter.OTHER),  # ectg
    ),
    strides=((0xFF, 0x0E, Stride.BY_ADDRESS),),  # mvcl
    signal_register=-13,
    goroutine_register=-2,
    mmap_is_indirect=True,
    quirks=QUIRKS,
)
