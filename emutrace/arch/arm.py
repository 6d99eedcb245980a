"""32-bit Arm, with its two instruction sets: A32 and Thumb."""

from emutrace.arch.base import (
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
    Transfers,
    signed,
    split,
)
from emutrace.base.c import Counter, Exit, Leaves, PointKind, StackWrite, SyscallNumber

SP, LR, PC = 13, 14, 15


def classify_a32(instruction: bytes) -> Effect:
    word = int.from_bytes(instruction, "little")
    base, target = word >> 16 & 15, word >> 12 & 15
    if word >> 28 == 15:  # These have no condition; blx is the only transfer among them.
        return Effect(Exit.CALL if word >> 25 & 7 == 5 else Exit.PLAIN)
    if word >> 24 & 15 == 11 or word & 0x0FFFFFF0 == 0x012FFF30:  # bl and blx
        return Effect(Exit.CALL)
    if word & 0x0FFFFFF0 in (0x012FFF10, 0x01A0F000):  # bx, and mov pc
        return _jump_to(word & 15)
    if word >> 25 & 7 == 4:  # ldm and stm
        return _transfer_many(word)
    if word >> 26 & 3 == 1 and word & 0x02000010 != 0x02000010:  # ldr and str
        writes_back = not word & 1 << 25 and (word & 1 << 21 or not word & 1 << 24)
        return _transfer_one(word, _directed(word, word & 0xFFF) if writes_back else 0)
    if word & 0x0E4F0090 == 0x004D0090 and word & 0x60:  # ldrd, strd and the half-word forms
        writes_back = word & 1 << 21 or not word & 1 << 24
        return Effect(
            stack_delta=_directed(word, word >> 4 & 0xF0 | word & 15) if writes_back else 0
        )
    if word >> 26 & 3 == 0 and target == PC and word >> 23 & 3 != 2 and word & 0x02000090 != 0x90:
        return Effect(Exit.JUMP)
    if word & 0x0FE00000 in (0x02800000, 0x02400000) and base == target == SP:  # add or sub sp
        return Effect(stack_delta=_directed(word, _rotated(word & 0xFF, 2 * (word >> 8 & 15))))
    return Effect(stack_delta=_vector_delta(word))


def classify_thumb(instruction: bytes) -> Effect:
    first = int.from_bytes(instruction[:2], "little")
    if len(instruction) == 2:
        return _classify_narrow(first)
    word = first << 16 | int.from_bytes(instruction[2:], "little")
    if word & 0xF800C000 == 0xF000C000:  # bl and blx
        return Effect(Exit.CALL)
    if word & 0xFE400000 == 0xE8000000:  # ldm and stm
        return _transfer_many(word)
    if word & 0xFE6F0000 == 0xE86D0000:  # ldrd and strd on sp, with write-back
        return Effect(stack_delta=_directed(word, 4 * (word & 0xFF)))
    if word & 0xFE000000 == 0xF8000000:  # ldr and str
        step = (word & 0xFF) * (1 if word & 0x200 else -1) if word & 0x800900 == 0x900 else 0
        return _transfer_one(word, step) if word >> 21 & 3 == 2 else _on_sp(word, step)
    if word & 0xF80F8F00 == 0xF00D0D00:  # an operation on sp and a constant
        return Effect(stack_delta=_thumb_constant_added(word))
    return Effect(stack_delta=_vector_delta(word))


def links_a32(code: bytes, _end: int) -> bool:
    """Before blx, this was how to call through a register: mov lr, pc, or adr lr."""
    return code[-8:-4] in (b"\x0f\xe0\xa0\xe1", b"\0\xe0\x8f\xe2")


def _classify_narrow(half: int) -> Effect:
    if half & 0xFF80 == 0x4780:  # blx
        return Effect(Exit.CALL)
    if half & 0xFF80 == 0x4700 or half & 0xFF87 == 0x4687:  # bx, and mov pc
        return _jump_to(half >> 3 & 15)
    if half & 0xFF00 == 0xB000:  # add or sub sp
        return Effect(stack_delta=4 * (half & 0x7F) * (-1 if half & 0x80 else 1))
    if half & 0xF600 == 0xB400:  # push and pop
        size = 4 * (half & 0x1FF).bit_count()
        is_return = half & 0x900 == 0x900
        return Effect(Exit.RETURN if is_return else Exit.PLAIN, size if half & 0x800 else -size)
    return Effect()


def _thumb_constant_added(word: int) -> int:
    bits = word >> 15 & 0x800 | word >> 4 & 0x700 | word & 0xFF
    operation = word >> 21 & 31
    if operation in (16, 21):  # addw and subw
        return bits if operation == 16 else -bits
    amount = bits if bits < 0x100 else _rotated(0x80 | bits & 0x7F, bits >> 7)
    return {8: amount, 13: -amount}.get(operation, 0)


def _jump_to(register: int) -> Effect:
    return Effect(Exit.RETURN if register == LR else Exit.JUMP)


def _transfer_many(word: int) -> Effect:
    step = _directed(word, 4 * (word & 0xFFFF).bit_count()) if word & 1 << 21 else 0
    return _on_sp(word, step, loads_pc=word & 0x108000 == 0x108000)


def _transfer_one(word: int, step: int) -> Effect:
    return _on_sp(word, step, loads_pc=word & 0x10F000 == 0x10F000)


def _on_sp(word: int, step: int, loads_pc: bool = False) -> Effect:
    """Give the effect of a load or store that moves its base register by `step`."""
    is_on_sp = word >> 16 & 15 == SP
    how = Exit.RETURN if is_on_sp else Exit.JUMP
    return Effect(how if loads_pc else Exit.PLAIN, step if is_on_sp else 0)


def _vector_delta(word: int) -> int:
    is_push_or_pop = word & 0x0E2F0E00 == 0x0C2D0A00
    return _directed(word, 4 * (word & 0xFF)) if is_push_or_pop else 0


def _directed(word: int, amount: int) -> int:
    return amount if word & 1 << 23 else -amount


def _rotated(value: int, count: int) -> int:
    return (value >> count | value << 32 - count) & 0xFFFFFFFF


def _wide(mask: int, value: int, verdict: StackWrite) -> Pattern:
    """Take a 32-bit Thumb pattern as the manuals write it, first half-word first."""
    return Pattern(_rotated(mask, 16), _rotated(value, 16), verdict)


# What only sometimes adds a constant is no constant, so the unconditional forms come first.
A32_STACK_WRITES = (
    Pattern(0xFFEFF000, 0xE28DD000, StackWrite.NONE),  # add sp, sp, #n
    Pattern(0xFFEFF000, 0xE24DD000, StackWrite.NONE),  # sub sp, sp, #n
    Pattern(0x0E102000, 0x08102000, StackWrite.SWITCH),  # ldm {..., sp}
    Pattern(0x0C10F000, 0x0410D000, StackWrite.SWITCH),  # ldr sp
    Pattern(0xF80F0000, 0xE80D0000, StackWrite.NONE),  # push, pop, vpush and vpop
    Pattern(0xFE0F0000, 0xE40D0000, StackWrite.NONE),  # ldr or str on sp
    Pattern(0x0C0FF000, 0x000DD000, StackWrite.ADJUST),  # any arithmetic from sp
    Pattern(0x0C0FF000, 0x000BD000, StackWrite.ADJUST),  # any arithmetic from fp
    Pattern(0x0FEFFFFF, 0x01A0D00B, StackWrite.ADJUST),  # mov sp, fp
    Pattern(0x0C00F000, 0x0000D000, StackWrite.SWITCH),  # any other arithmetic
    Pattern(0x002F0000, 0x002D0000, StackWrite.ADJUST),  # write-back to sp
    Pattern(0x090F0000, 0x000D0000, StackWrite.ADJUST),  # post-indexing of sp
)

THUMB_STACK_WRITES = (
    Pattern(0xFF0F, 0xBF00, StackWrite.NONE),  # hints
    Pattern(0xFF00, 0xBF00, StackWrite.SKIPS),  # it
    Pattern(0xFF00, 0xB000, StackWrite.CONSTANT),  # add or sub sp
    Pattern(0xF600, 0xB400, StackWrite.CONSTANT),  # push and pop
    Pattern(0xFFFF, 0x46BD, StackWrite.ADJUST),  # mov sp, r7
    Pattern(0xFF87, 0x4485, StackWrite.ADJUST),  # add sp, rN
    Pattern(0xFF87, 0x4685, StackWrite.SWITCH),  # mov sp, rN
    _wide(0xFF70F000, 0xF850D000, StackWrite.SWITCH),  # ldr sp
    _wide(0xFBEF8F00, 0xF10D0D00, StackWrite.CONSTANT),  # add sp, sp, #n
    _wide(0xFBEF8F00, 0xF1AD0D00, StackWrite.CONSTANT),  # sub sp, sp, #n
    _wide(0xFB5F8F00, 0xF20D0D00, StackWrite.CONSTANT),  # addw and subw
    _wide(0xFE0F0F00, 0xEA0D0D00, StackWrite.ADJUST),  # any arithmetic on sp and a register
    _wide(0xFE000F00, 0xEA000D00, StackWrite.SWITCH),  # any other on registers
    _wide(0xF8008F00, 0xF0000D00, StackWrite.SWITCH),  # any other with a constant
    _wide(0xFA2F0000, 0xE82D0000, StackWrite.CONSTANT),  # ldm, stm, ldrd, strd, vpush and vpop
    _wide(0xFF1F0000, 0xF90D0000, StackWrite.ADJUST),  # vld1 and vst1 on sp
    _wide(0xFE8F0900, 0xF80D0900, StackWrite.CONSTANT),  # ldr and str with write-back
)

IF = "(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
CLASSES = ClassPatterns(
    branch=rf"(b|bl|blx|bx){IF}?(\.w)? |cbn?z|tb[bh]|(pop|ldm).*pc|(ldr|mov|add)\S* pc,",
    decision=rf"(b|bl|bx){IF}(\.w)? |cbn?z|tb[bh]|bl?x (?!lr|#)"
    rf"|pop{IF}.*pc|(ldr|add)\S* pc, (?!\[sp)",
    load=r"v?(ld|pop)",
    store=r"v?(st|push)",
    vector=r"v(ld|st)[1-4]|v.*\bq\d|v\w+\.[isup]?\d+ d\d+, d",
    atomic=r"(ldr|lda|str|stl)ex|dmb",
)
BARRIER = r"d[ms]b|mcr p15, #0, \w+, c7, c10, #[45]"
ORDERING = Ordering(
    updates="(ldr|lda|str|stl)ex|swp",
    acquires="lda",
    releases="stl",
    acquire_fence=BARRIER,
    release_fence=BARRIER,
    compound="v?(ld|st)m|v(ld|st)[1-4]",
    unseen=r"\? $",  # The kernel's helpers for old processors, which have no bytes.
)

POINTS = (
    (0x0F900FF0, 0x01900F90, PointKind.ATOMIC),  # ldrex
    (0x0C0D0000, 0x040D0000, PointKind.NONE),  # from sp or pc
    (0x0C0F0000, 0x040B0000, PointKind.NONE),  # from fp
    (0x0C000000, 0x04000000, PointKind.PLAIN),  # ldr, str
)

THUMB_POINTS = (
    (0xE038, 0x6038, PointKind.NONE),  # from r7
    (0xE000, 0x6000, PointKind.PLAIN),  # ldr, str
    (0xF000, 0x5000, PointKind.PLAIN),  # with an index
    (0xF000, 0x8000, PointKind.PLAIN),  # ldrh, strh
    (0xFF70, 0xE850, PointKind.ATOMIC),  # ldrex
    (0xFF70, 0xE840, PointKind.NONE),  # strex
    (0xFE0D, 0xF80D, PointKind.NONE),  # from sp or pc
    (0xFE00, 0xF800, PointKind.PLAIN),  # a long ldr or str
    (0xFE4D, 0xE84D, PointKind.NONE),  # from sp or pc
    (0xFE40, 0xE840, PointKind.PLAIN),  # ldrd, strd
)

SYSCALL_ABI = SyscallAbi(
    instructions=(
        (0x0FFFFFFF, 0x0F000000, SyscallNumber.IN_REGISTER),
        (0xFFFFFF00, 0xDF00, SyscallNumber.IN_REGISTER),  # Thumb
    ),
    stack_register=SP,
    number_register=7,
    result_register=0,
    syscall_registers=(0, 1, 2, 3, 4, 5),
    ptrace_words=18,
    ptrace_stack_word=13,
    general_registers=15,
    code=bytes.fromhex("000000ef"),
    no_follow=0x8000,
    unreported=("cacheflush", "set_tls", "get_tls"),
)

SWITCHES = Switches(
    exits=(
        (0xFF000000, 0xEB000000, Leaves.CALLS),
        (0xFFFFFFF0, 0xE12FFF30, Leaves.CALLS),
        (0xFFFFFF87, 0x4780, Leaves.CALLS),  # Thumb's, as are the last two
        (0xFFFFFFF0, 0xE12FFF10, Leaves.LEAPS),
        (0xFE108000, 0xE8108000, Leaves.LEAPS),
        (0xFFFFFF87, 0x4700, Leaves.LEAPS),
        (0xFFFFFF00, 0xBD00, Leaves.LEAPS),
    ),
    shifts=(
        ("f0ffffff f0ffffff", "00d08de0 00b08be0"),
        ("87ff 87ff 00f8", "8544 0744 00f0"),
    ),
)


def _transfers(code: bytes) -> Transfers:
    offsets, word, _ = split(code)
    if (word >> 28 == 14).mean() > 0.5:  # Most of A32 has no condition.
        calls, jumps = word >> 24 == 0xEB, word >> 24 == 0xEA
        frees = word & 0xFFFFC000 == 0xE8BD4000  # pop {..., lr}
        return Transfers(offsets, 8 + 4 * signed(word, 24), calls, jumps, frees)
    offsets, word, _ = split(code, lambda half: half >= ARCH.long_prefix)
    first, second = word & 0xFFFF, word >> 16
    # No function is so far that the second half's two bits of the distance matter.
    far = signed(first << 12 & 0x7FF000 | second << 1 & 0xFFE, 23)
    is_far, is_near = first >> 11 == 0x1E, first >> 11 == 0x1C
    return Transfers(
        offsets,
        4 + is_near * signed(first << 1, 12) + ~is_near * far,
        is_far & (second >> 11 == 0x1F),
        is_far & (second >> 11 == 0x17) | is_near,
        (first == 0xE8BD) & (second >> 14 == 1),
    )


SYMBOLS = SymbolQuirks(
    mode_bits=1,
    stub_names=(rb"__.+_from_(thumb|arm)", rb"__(ARM|Thumb)\w{1,20}Thunk_.*"),  # GNU ld's, lld's
    stubs=(
        (0, rb"\x04\xf0\x1f\xe5"),  # ldr pc, [pc, #-4]
        (0, rb"\x5f\xf8\x00\xf0"),  # The same in Thumb.
        (0, rb"\x78\x47(\xc0\x46|\xfd\xe7)(...\xea)?"),  # bx pc, and perhaps a branch
        (1, rb"\xc0\x9f\xe5(\x0c\xf0\x8f\xe0|(\x0c\xc0\x8f\xe0)?\x1c\xff\x2f\xe1)"),  # Through ip.
    ),
    linkage=((2, rb"\x8f\xe2..\x8c\xe2..\xbc\xe5"),),
    transfers=_transfers,
    unwind_index=0x70000001,
)

GDB = GdbQuirks("sp", ("TPIDRURO",), 8)

ARCH = Arch(
    name="arm",
    aliases=("armhf", "armv7", "armv7l", "arm32", "arm/v7", "thumb"),
    qemu="arm",
    debian="armhf",
    docker="arm",
    triplet="arm-linux-gnueabihf",
    steady_cpu="cortex-a15",
    elf_machine=40,
    bits=32,
    byte_order="little",
    instruction_sets=(
        InstructionSet(classify_a32, A32_STACK_WRITES, "ARM ARM", CLASSES, links_a32, POINTS),
        InstructionSet(
            classify_thumb,
            THUMB_STACK_WRITES,
            "ARM THUMB",
            CLASSES,
            points=THUMB_POINTS,
            has_state=True,
        ),
    ),
    syscall_abi=SYSCALL_ABI,
    trap=rb".\xde|[\xf0-\xff](..\xe7|\xf7.[\xa0-\xaf])",
    exchange="st[rl]ex",
    ordering=ORDERING,
    switches=SWITCHES,
    symbols=SYMBOLS,
    gdb=GDB,
    return_slot=0,
    counters=(
        (0x0FF00F0F, 0x0C500F0E, Counter.OTHER),
        (0x0F0F0FF0, 0x0F0E0C50, Counter.OTHER),
    ),  # mrrc of the timer
    elf_flags=0x05000000,
    signal_register=-13,
    goroutine_register=-3,
    aligns_pairs=True,
    long_prefix=0xE800,
    docker_variant="v7",
)
