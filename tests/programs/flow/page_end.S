/* Thumb instructions of each length around the end of a page, then calls whose lengths would also
 * fit A32. */
    .syntax unified
    .thumb
    .text

    .macro function name
    .type \name, %function
    .thumb_func
\name:
    .endm

function leaf
    bx lr

    .arm
    .p2align 2
    .type in_a32, %function
in_a32:
    mov r0, #0
    bx lr
    .thumb

    .macro straddle name, before, after
    .p2align 12
    .skip 4096 - 8
function \name
    push {r4, lr}
    \before
    \after
    bl in_a32
    bl leaf
    pop {r4, pc}
    .size \name, . - \name
    .endm

    straddle short_then_short, "nop; nop", "nop"
    straddle short_then_long, "nop; nop", "nop.w"
    straddle long_then_short, "sub.w sp, sp, #8", "add sp, #8"
    straddle long_then_long, "sub.w sp, sp, #8", "add.w sp, sp, #8"

    .globl main
function main
    push {r4, lr}
    bl short_then_short
    bl short_then_long
    bl long_then_short
    bl long_then_long
    movs r0, #0
    pop {r4, pc}
    .size main, . - main

    .section .note.GNU-stack, "", %progbits
