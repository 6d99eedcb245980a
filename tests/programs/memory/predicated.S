/* AArch64: SVE's contiguous forms, each with three elements, and 64-byte vectors. */
    .arch armv8-a+sve
    .globl _start
    .type _start, @function
_start:
    adr x0, target
    mov x1, 5
    ptrue p3.s, vl3
    index z0.s, 1, 1
    st1w z0.s, p3, [x0, 2, mul vl]     /* 12 bytes at 128 */
    st1h z0.s, p3, [x0, x1, lsl 1]     /* 6 at 10 */
    add x2, x0, 64
    st1b z0.s, p3, [x2, -1, mul vl]    /* 3 at 48 */
    ld1sh z1.s, p3/z, [x0, x1, lsl 1]
    ld1w z1.s, p3/z, [x2, 1, mul vl]
    mov x0, 0
    mov x8, 93 /* exit */
    svc 0
    .size _start, . - _start

    .data
    .type target, @object
target: .zero 256
    .size target, 256
