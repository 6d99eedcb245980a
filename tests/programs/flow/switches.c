/* Hand-written stack switches that end in a return, a jump or a call. */
#include "flow.h"

#include <setjmp.h>

/* A parked stack holds the saved registers, and the address to go on at in word RESUME. */
void switch_by_return(void **from, void *to), switch_by_jump(void **from, void *to);
void call_on_stack(void (*function)(void), void *top);

#if defined __x86_64__
enum { WORDS = 8, RESUME = 6 };
#define SWAP                                                          \
    ".irp r, rbx, rbp, r12, r13, r14, r15\n push %\\r\n .endr\n"      \
    "mov %rsp, (%rdi)\n mov %rsi, %rsp\n"                             \
    ".irp r, r15, r14, r13, r12, rbp, rbx\n pop %\\r\n .endr\n"
ROUTINE(switch_by_return, SWAP "ret");
ROUTINE(switch_by_jump, SWAP "pop %rax\n jmp *%rax");
ROUTINE(call_on_stack, "push %rbp\n mov %rsp, %rbp\n mov %rsi, %rsp\n call *%rdi\n leave\n ret");
#elif defined __aarch64__
enum { WORDS = 12, RESUME = 11 };
#define EACH(op) \
    ".irp n, 19,20,21,22,23,24,25,26,27,28,29,30\n" op " x\\n, [sp, 8*(\\n-19)]\n.endr\n"
#define SWAP                                                                          \
    "bti c\n sub sp, sp, 96\n" EACH("str") "mov x2, sp\n str x2, [x0]\n mov sp, x1\n" \
    EACH("ldr") "add sp, sp, 96\n"
ROUTINE(switch_by_return, SWAP "ret");
#ifdef __ARM_FEATURE_BTI_DEFAULT /* It forbids a jump to a return address. */
ROUTINE(switch_by_jump, SWAP "mov x2, x30\n ret x2");
#else
ROUTINE(switch_by_jump, SWAP "mov x2, x30\n br x2");
#endif
ROUTINE(call_on_stack, "bti c\n stp x29, x30, [sp, -16]!\n mov x29, sp\n mov sp, x1\n blr x0\n"
                       "mov sp, x29\n ldp x29, x30, [sp], 16\n ret");
#elif defined __riscv
enum { WORDS = 14, RESUME = 12 };
#define EACH(op) \
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11\n" op " s\\n, 8*\\n(sp)\n.endr\n" op " ra, 96(sp)\n"
#define SWAP \
    "addi sp, sp, -112\n" EACH("sd") "sd sp, (a0)\n mv sp, a1\n" EACH("ld") "addi sp, sp, 112\n"
ROUTINE(switch_by_return, SWAP "ret");
ROUTINE(switch_by_jump, SWAP "mv t1, ra\n jr t1");
ROUTINE(call_on_stack, "addi sp, sp, -16\n sd ra, (sp)\n sd s0, 8(sp)\n mv s0, sp\n mv sp, a1\n"
                       "jalr a0\n mv sp, s0\n ld ra, (sp)\n ld s0, 8(sp)\n addi sp, sp, 16\n ret");
#endif

static void (*volatile swap)(void **from, void *to);
static void *parked[3];

FRAME static void pass_on(int self)
{
    swap(&parked[self], parked[(self + 1) % 3]);
    STAY();
}

FRAME static void first_runner(void)
{
    for (;; pass_on(1))
        EXPECT("first_runner");
}

FRAME static void second_runner(void)
{
    for (;; pass_on(2))
        EXPECT("second_runner");
}

FRAME static void relay(char *stacks)
{
    for (int i = 1; i <= 2; i++) {
        void **words = parked[i] = (void **)(stacks + i * STACK_BYTES) - WORDS;
        words[RESUME] = i == 1 ? first_runner : second_runner;
    }
    for (int i = 0; i < 10; i++) {
        pass_on(0);
        EXPECT("main hand_written_switches relay");
    }
}

SCENARIO(hand_written_switches)
{
    _Alignas(16) char in_frame[2 * STACK_BYTES];
    for (int i = 0; i < 2; i++) {
        swap = i ? switch_by_jump : switch_by_return;
        relay(malloc(2 * STACK_BYTES));
        relay(in_frame);
    }
    EXPECT_CALLS(pass_on, 120);
    EXPECT_CALLS(first_runner, 4);
}

static jmp_buf starter, started;

FRAME static void guest(void)
{
    EXPECT("main switches_by_call call_on_stack guest");
}

/* As coroutine libraries do it: start by a call, and then switch by longjmp. */
FRAME static void coroutine(void)
{
    for (;;) {
        if (!_setjmp(started))
            _longjmp(starter, 1);
        EXPECT("call_on_stack coroutine");
    }
}

FRAME static void resume_coroutine(void)
{
    if (!_setjmp(starter))
        _longjmp(started, 1);
    EXPECT("main switches_by_call resume_coroutine");
}

SCENARIO(switches_by_call)
{
    _Alignas(16) char in_frame[STACK_BYTES];
    static _Alignas(16) char in_data[STACK_BYTES];
    char *stacks[] = {in_data, malloc(STACK_BYTES), in_frame};
    for (volatile int i = 0; i < 3; i++) {
        call_on_stack(guest, stacks[i] + STACK_BYTES);
        EXPECT("main switches_by_call");
        if (!_setjmp(starter))
            call_on_stack(coroutine, stacks[i] + STACK_BYTES);
        EXPECT("main switches_by_call");
        resume_coroutine();
        resume_coroutine();
    }
    EXPECT_CALLS(call_on_stack, 6);
    EXPECT_CALLS(coroutine, 3);
}
