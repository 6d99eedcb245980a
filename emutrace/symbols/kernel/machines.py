"""How Linux differs between the machines that it is traced on."""

from typing import NamedTuple

from emutrace.arch import KERNEL_HALF

X86_64, AARCH64, RISCV = 62, 183, 243
ADDRESS_SPACE = 1 << 64
HUGE_PAGE = 2 << 20  # Kernels are linked at a multiple of this.


class KernelQuirks(NamedTuple):
    image_magic: bytes | None = None  # At IMAGE_MAGIC_OFFSET of a flat Image.
    relative_relocation: int | None = None
    usual_base: int = KERNEL_HALF  # Assumed when the file does not tell.
    lowest_address: int = KERNEL_HALF  # At which the kernel runs once its mappings are set up.
    slide_step: int = HUGE_PAGE
    module_plt: bytes | None = None  # A pattern for one entry.


IMAGE_MAGIC_OFFSET = 56
MACHINES = {
    X86_64: KernelQuirks(usual_base=0xFFFF_FFFF_8100_0000, lowest_address=0xFFFF_FFFF_8000_0000),
    AARCH64: KernelQuirks(
        image_magic=b"ARM\x64",
        relative_relocation=1027,
        usual_base=0xFFFF_8000_8000_0000,
        slide_step=64 << 10,  # The low bits follow where the firmware put the kernel.
        # adrp x16; add x16, x16; br x16
        module_plt=rb"...[\x90\xb0\xd0\xf0]\x10..\x91\x00\x02\x1f\xd6",
    ),
    RISCV: KernelQuirks(
        image_magic=b"RSC\x05",
        relative_relocation=3,
        usual_base=0xFFFF_FFFF_8000_0000,
        # auipc t0; ld t1, (t0); jr t1
        module_plt=rb"\x97...\x03\xb3..\x67\x00\x03\x00",
    ),
}


def traits(machine: int) -> KernelQuirks:
    return MACHINES.get(machine, KernelQuirks())
