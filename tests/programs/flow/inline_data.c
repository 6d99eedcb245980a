/* Calls and returns that are not what they seem. */
#include "flow.h"

#if defined __x86_64__
#define CALL_OVER_DATA "sub $128, %%rsp; call 1f; .asciz \"text\"; 1: pop %0; add $128, %%rsp"
#define LINK "cc"
#define SKIP_A_WORD "addq $4, (%rsp)\n ret"
#define CALL_WITH_DATA "sub $128, %%rsp; call skip_a_word; .long 7; add $128, %%rsp"
#define CALL_BY_JUMP "push %rbx\n lea 1f(%rip), %rax\n push %rax\n jmp *%rdi\n1: pop %rbx\n ret"
#define JUMP_BY_RETURN "push %rdi\n ret"
#define CALL_VIA_SUBROUTINE "push %rbx\n call 1f\n call 2f\n pop %rbx\n1: ret\n2: jmp *%rdi"
#elif defined __i386__
#define CALL_OVER_DATA "call 1f; .asciz \"text\"; 1: pop %0"
#define LINK "cc"
#define SKIP_A_WORD "addl $4, (%esp)\n ret"
#define CALL_WITH_DATA "call skip_a_word; .long 7"
#define JUMP_BY_RETURN "push 4(%esp)\n ret"
#define CALL_VIA_SUBROUTINE \
    "sub $12, %esp\n call 1f\n call 2f\n add $12, %esp\n1: ret\n2: jmp *20(%esp)"
#elif defined __aarch64__
#define CALL_OVER_DATA "bl 1f; .word 7; 1: mov %0, x30"
#define LINK "x30"
#define SKIP_A_WORD "add x30, x30, 4\n ret"
#define CALL_WITH_DATA "bl skip_a_word; .word 7"
#define CALL_BY_JUMP \
    "str x30, [sp, -16]!\n mov x16, x0\n adr x30, 1f\n br x16\n1: ldr x30, [sp], 16\n ret"
#define JUMP_BY_RETURN "ret x0"
#define CALL_VIA_SUBROUTINE \
    "str x30, [sp, -16]!\n bl 1f\n bl 2f\n ldr x30, [sp], 16\n1: ret\n2: mov x16, x0\n br x16"
#elif defined __arm__
#define CALL_OVER_DATA "bl 1f; .word 7; 1: mov %0, lr"
#define LINK "lr"
#define SKIP_A_WORD "add lr, lr, #4\n bx lr"
#define CALL_WITH_DATA "bl skip_a_word; .word 7"
#ifndef __thumb__
#define CALL_BY_JUMP "push {r4, lr}\n mov lr, pc\n bx r0\n pop {r4, pc}"
#endif
#define JUMP_BY_RETURN "push {r0}\n pop {pc}"
#define CALL_VIA_SUBROUTINE "push {r4, lr}\n bl 1f\n bl 2f\n pop {r4, pc}\n1: bx lr\n2: bx r0"
#elif defined __riscv
#define CALL_OVER_DATA "jal 1f; .word 7; 1: mv %0, ra"
#define LINK "ra"
#define SKIP_A_WORD "jr 4(ra)"
#define CALL_WITH_DATA "jal skip_a_word; .word 7"
#define JUMP_BY_RETURN "jr a0"
#define CALL_VIA_SUBROUTINE                                                                    \
    "addi sp, sp, -16\n sd ra, (sp)\n jal 1f\n jal 2f\n ld ra, (sp)\n addi sp, sp, 16\n1: ret\n" \
    "2: jr a0"
#else
#define CALL_OVER_DATA "bras %%r14, 1f; .long 7; 1: lgr %0, %%r14"
#define LINK "r14"
#define SKIP_A_WORD "b 4(%r14)"
#define CALL_WITH_DATA "brasl %%r14, skip_a_word; .long 7"
#define JUMP_BY_RETURN "br %r2"
#define CALL_VIA_SUBROUTINE                                                               \
    "stg %r14, 112(%r15)\n aghi %r15, -160\n bras %r14, 1f\n bras %r14, 2f\n aghi %r15, 160\n" \
    "lg %r14, 112(%r15)\n1: br %r14\n2: br %r2"
#endif

ROUTINE(skip_a_word, SKIP_A_WORD);
ROUTINE(jump_by_return, JUMP_BY_RETURN);
ROUTINE(call_via_subroutine, CALL_VIA_SUBROUTINE);
void jump_by_return(void (*)(void)), call_via_subroutine(void (*)(void));

FRAME static void *with_data(void)
{
    void *data;
    __asm__ volatile(CALL_OVER_DATA : "=r"(data) : : LINK);
    EXPECT("main inline_data with_data");
    __asm__ volatile(CALL_WITH_DATA : : : LINK, "cc");
    EXPECT("main inline_data with_data");
    return data;
}

FRAME static void jumped_to(void)
{
    EXPECT("main inline_data jumped_to");
}

FRAME static void called_by_subroutine(void)
{
    EXPECT("main inline_data call_via_subroutine called_by_subroutine");
}

SCENARIO(inline_data)
{
    for (int i = 0; i < 3; i++) {
        with_data();
        jump_by_return(jumped_to);
        call_via_subroutine(called_by_subroutine);
    }
    EXPECT_CALLS(with_data, 3);
    EXPECT_CALLS(jumped_to, 3);
    EXPECT_CALLS(call_via_subroutine, 3);
    EXPECT_CALLS(called_by_subroutine, 3);
}

#ifdef CALL_BY_JUMP
ROUTINE(call_by_jump, CALL_BY_JUMP);
void call_by_jump(void (*)(void));

FRAME static void called_by_jump(void)
{
    EXPECT("main calls_by_jump call_by_jump called_by_jump");
}

SCENARIO(calls_by_jump)
{
    call_by_jump(called_by_jump);
    EXPECT("main calls_by_jump");
}
#endif
