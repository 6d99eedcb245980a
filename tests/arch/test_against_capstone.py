"""Each classifier and its stack-write patterns against Capstone, over all of the guest's libc."""

import re
import subprocess
from collections import Counter

import capstone
import pytest

from emutrace import arch
from emutrace.base.c import Exit, StackWrite

NUMBER = r"#?(-?(?:0x[0-9a-f]+|\d+))"
CONDITION = "(?:eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
UNKNOWN = None  # It writes the stack pointer, and not by a constant.


def verdict_on(instruction, instruction_set):
    word = int.from_bytes(instruction[:4], "little")
    matches = (p.verdict for p in instruction_set.stack_writes if word & p.mask == p.value)
    return next(matches, StackWrite.NONE)


def number(text):
    return int(text, 0)


def x86(text, sp, slot):
    """Each of these reads a disassembly, and gives the exit and the stack pointer's change."""
    text = re.sub(r"^(notrack|bnd|repz|lock) ", "", text)
    name = text.split()[0]
    if name == "call":
        return Exit.CALL, -slot
    if found := re.fullmatch(rf"ret(?: {NUMBER})?", text):
        return Exit.RETURN, slot + number(found[1] or "0")
    if name == "jmp" and not re.fullmatch(rf"jmp {NUMBER}", text):
        return Exit.JUMP, 0
    if found := re.fullmatch(rf"(add|sub) {sp}, {NUMBER}", text):
        amount = arch.base.signed(number(found[2]), 32)
        return Exit.PLAIN, amount if found[1] == "add" else -amount
    if found := re.fullmatch(rf"lea {sp}, \[{sp}(?: ([-+]) {NUMBER})?\]", text):
        return Exit.PLAIN, number(found[1] + found[2]) if found[1] else 0
    if name not in ("cmp", "test", "push") and re.match(rf"leave|\w+ {sp}\b|xchg .*, {sp}$", text):
        return Exit.PLAIN, UNKNOWN
    if found := re.fullmatch("(push|pop)(f[dq]|al)?", name):
        return Exit.PLAIN, (slot if found[1] == "pop" else -slot) * (8 if found[2] == "al" else 1)
    return Exit.PLAIN, 0


def aarch64(text):
    if found := re.match(r"(blr?|br|ret)(a[ab]z?)?\b", text):
        return {"br": Exit.JUMP, "ret": Exit.RETURN}.get(found[1], Exit.CALL), 0
    if found := re.fullmatch(rf"(add|sub) sp, sp, {NUMBER}(, lsl #12)?", text):
        amount = number(found[2]) << (12 if found[3] else 0)
        return Exit.PLAIN, amount if found[1] == "add" else -amount
    if found := re.search(rf"\[sp, {NUMBER}\]!|\[sp\], {NUMBER}", text):
        return Exit.PLAIN, number(found[1] or found[2])
    return Exit.PLAIN, UNKNOWN if re.match(r"(?!cm[pn]|st)\w+ w?sp,|.*\[sp\], ", text) else 0


def riscv64(text):
    text = text.removeprefix("c.")
    if re.match(rf"jalr? (?!zero)|jal {NUMBER}", text):
        return Exit.CALL, 0
    if re.match(r"ret|jr ra|jalr zero, ra", text):
        return Exit.RETURN, 0
    if re.match(r"jr |jalr ", text):
        return Exit.JUMP, 0
    if found := re.fullmatch(rf"addi(?:16sp)? sp, (?:sp, )?{NUMBER}", text):
        return Exit.PLAIN, number(found[1])
    return Exit.PLAIN, UNKNOWN if re.match(r"(?!s[bhwd](sp)? |b)\S+ sp,", text) else 0


def arm(text):
    name, _, operands = text.partition(" ")
    name = re.sub(r"\.w$", "", name)

    def is_a(names):
        return re.fullmatch(f"({names}){CONDITION}?", name)

    how, delta = Exit.PLAIN, 0
    listed = re.findall(r"\w+", operands.partition("{")[2])
    if is_a("blx?"):
        how = Exit.CALL
    elif is_a("bx") or (is_a("mov") and operands.startswith("pc,")):
        how = Exit.RETURN if operands.endswith("lr") else Exit.JUMP
    elif (operands.startswith("pc,") and is_a("ldr|add|sub")) or (
        "pc" in listed and name.startswith(("pop", "ldm"))
    ):
        is_from_stack = is_a("pop") or re.match(r"sp|pc, \[sp", operands)
        how = Exit.RETURN if is_from_stack else Exit.JUMP

    size = sum(8 if each[0] == "d" else 4 for each in listed)
    if "sp" in listed and name.startswith(("pop", "ldm")):
        delta = UNKNOWN
    elif is_a("v?push|v?pop") or operands.startswith("sp!"):
        delta = -size if re.match("v?push|...d[ab]", name) else size
    elif is_a("addw?|subw?") and (found := re.fullmatch(rf"sp, (?:sp, )?{NUMBER}", operands)):
        delta = number(found[1]) * (1 if name.startswith("add") else -1)
    elif found := re.search(rf"\[sp, {NUMBER}\]!|\[sp\], {NUMBER}", operands):
        delta = number(found[1] or found[2])
    elif re.match(r"(?!cm[pn]|tst|teq|v?st|v?ldm)\S+ sp,|.*\[sp(\], |[^\]]*\]!)", text):
        delta = UNKNOWN
    return how, delta


def s390x(text):
    if re.match(r"bra?sl? %r14|brasl %r14|basr? %r14, (?!%r0)", text):
        return Exit.CALL, 0
    branch = "b(?:n?[ehlo]|n?lh|n?he|n?le)?"
    if re.fullmatch(rf"{branch} 0\(%r14\)", text):
        return Exit.RETURN, 0
    if found := re.fullmatch(rf"{branch}r %r([1-9]\d?)", text):
        return Exit.RETURN if found[1] == "14" else Exit.JUMP, 0
    if re.match(rf"{branch} {NUMBER}\(|basr %r\d+, %r[1-9]", text):
        return Exit.JUMP, 0
    if found := re.fullmatch(rf"ag[hf]i %r15, {NUMBER}|lay? %r15, {NUMBER}\(%r15\)", text):
        return Exit.PLAIN, number(found[1] or found[2])
    writes = re.match(r"(?!st|c|tm)\w+ %r15,|lmg? %r\d+, %r15,", text)
    return Exit.PLAIN, UNKNOWN if writes else 0


RISCV = capstone.CS_MODE_RISCV64 | capstone.CS_MODE_RISCVC
SETS = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64, lambda text: x86(text, "rsp", 8)),
    "i386": (capstone.CS_ARCH_X86, capstone.CS_MODE_32, lambda text: x86(text, "esp", 4)),
    "aarch64": (capstone.CS_ARCH_ARM64, 0, aarch64),
    "riscv64": (capstone.CS_ARCH_RISCV, RISCV, riscv64),
    "s390x": (capstone.CS_ARCH_SYSZ, capstone.CS_MODE_BIG_ENDIAN, s390x),
    "arm": (capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM, arm),
    "arm-thumb": (capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB, arm),
}
# Not in every release's libc: a conditional branch to 0(%r14), and one to 4(%r14).
RARE = {"s390x": (b"\x47\x40\xe0\x00", b"\x47\x40\xe0\x04")}


def libc_instructions(guest, wants_thumb):
    """The static libc has the marks that tell A32, Thumb and data apart."""
    tool = f"{guest.triplet}-"
    asked = subprocess.check_output([tool + "gcc", "-print-file-name=libc.a"], text=True)
    listing = subprocess.check_output(
        [tool + "objdump", "-d", "--insn-width=16", asked.strip()], text=True
    )
    rows = re.findall(r"^ *[0-9a-f]+:\t([0-9a-f ]+)\t[a-z]", listing, re.M)
    for groups in (row.split() for row in set(rows)):
        if guest.name != "arm" or (len(groups[0]) == 4) == wants_thumb:
            yield b"".join(bytes.fromhex(group)[::-1] for group in groups)


@pytest.mark.parametrize("name", SETS)
def test_every_instruction_of_libc(name):
    family, mode, read = SETS[name]
    guest, is_thumb = arch.by_name(name.removesuffix("-thumb")), name.endswith("-thumb")
    ours, theirs = guest.instruction_sets[is_thumb], capstone.Cs(family, mode)
    wrong, seen = [], Counter()
    for code in sorted({*libc_instructions(guest, is_thumb), *RARE.get(name, ())}):
        for _, size, mnemonic, operands in theirs.disasm_lite(code, 0, 1):
            if size != len(code):
                continue
            text = f"{mnemonic} {operands}".strip()
            how, delta = read(text)
            effect = ours.classify(code)
            is_sampled = verdict_on(code, ours) in (StackWrite.ADJUST, StackWrite.SWITCH)
            if effect.exit != how or not (is_sampled or effect.stack_delta == delta):
                wrong.append(f"{code.hex()} {text}: {effect}")
            seen.update([how, "constant" if delta else "none"])
    assert wrong == []
    assert all(seen[each] for each in (Exit.CALL, Exit.RETURN, "constant"))
