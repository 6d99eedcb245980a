/* RISC-V: one function for each width of vector element, and one with scalar floating point. */
    .macro copy name, width
    .type \name, @function
\name:
    vsetivli zero, 4, e\width, m2, ta, ma
    vle\width\().v v0, (a0)
    vse\width\().v v0, (a1)
    ret
    .size \name, . - \name
    .endm

    .text
    copy copy8, 8
    copy copy16, 16
    copy copy32, 32
    copy copy64, 64

    .type scalar, @function
scalar:
    flw ft0, 0(a0)
    fsw ft0, 0(a1)
    fld ft0, 0(a0)
    fsd ft0, 0(a1)
    ret
    .size scalar, . - scalar

    .globl _start
    .type _start, @function
_start:
    lla a0, source
    lla a1, target
    jal scalar
    jal copy8
    jal copy16
    jal copy32
    jal copy64
    li a0, 0
    li a7, 93 /* exit */
    ecall
    .size _start, . - _start

    .data
    .balign 8
    .type source, @object
source: .fill 32, 1, 0x5a
    .size source, 32
    .type target, @object
target: .zero 32
    .size target, 32
