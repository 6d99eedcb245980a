/* A boot sector that makes a far call in real mode, and a near one in protected mode. */
    .code16
    .globl _start
_start:
    cli
    xor %dx, %dx
    lcall $0x7c0, $far - _start
    lgdt table
    mov %cr0, %eax
    or $1, %al
    mov %eax, %cr0
    ljmp $8, $wide
    .size _start, . - _start

far:
    inc %bx
    lret
    .size far, . - far

    .code32
wide:
    call near
    out %al, $0xf4 /* QEMU's isa-debug-exit */
    hlt
    .size wide, . - wide

near:
    inc %ebx
    ret
    .size near, . - near

table:
    .word 15
    .long table
    .word 0
    .quad 0x00cf9a000000ffff
    .org 510
    .word 0xaa55
