/* Fibres that share one stack, and twins among them that only its contents tell apart. */
#include "flow.h"

#include <string.h>
#include <ucontext.h>

enum { FIBRES = 6, ROUNDS = 4 };

static struct fibre {
    char *low, *high; /* its part of the stack; no `low` until it has run */
    char copy[STACK_BYTES];
} fibres[FIBRES + 1], *const first = &fibres[FIBRES], *running, *next;
static void (*pass_to)(struct fibre *);

FRAME static void copy_out(struct fibre *fibre, char *low)
{
    memcpy(fibre->copy, fibre->low = low, fibre->high - low);
}

FRAME static void copy_in(struct fibre *fibre)
{
    memcpy(fibre->low, fibre->copy, fibre->high - fibre->low);
}

FRAME static void rest(void)
{
    pass_to(first);
    STAY();
}

FRAME static void one_twin(void)
{
    for (;; rest())
        EXPECT("... one_twin");
}

FRAME static void other_twin(void)
{
    for (;; rest())
        EXPECT("... other_twin");
}

FRAME static void deeper(void)
{
    other_twin();
    STAY();
}

static void (*const bodies[])(void) = {one_twin, other_twin, deeper};

/* ---- As libaco does it: the scheduler has a stack of its own, and copies for the others. ---- */

static ucontext_t contexts[FIBRES + 1];

FRAME static void swap_to(struct fibre *fibre)
{
    struct fibre *self = running;
    self->low = (char *)__builtin_frame_address(0) - 1024;
    running = fibre;
    swapcontext(&contexts[self - fibres], &contexts[fibre - fibres]);
    STAY();
}

SCENARIO(shared_stack)
{
    char *stack = malloc(STACK_BYTES);
    pass_to = swap_to, running = first;
    for (int turn = 0; turn < ROUNDS * FIBRES; turn++) {
        int i = turn % FIBRES;
        if (turn < FIBRES) {
            getcontext(&contexts[i]);
            contexts[i].uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
            makecontext(&contexts[i], bodies[i % 3], 0);
            fibres[i].high = stack + STACK_BYTES;
        } else {
            copy_in(&fibres[i]);
        }
        swap_to(&fibres[i]);
        copy_out(&fibres[i], fibres[i].low);
        EXPECT("main shared_stack");
    }
}

/* ---- As greenlet does it: all run on the thread's stack, and each starts beneath its maker. ---- */

/* Saves the registers and calls `save`. Then it returns 1 if that gave 1, or else moves the stack by
 * so much, calls `restore`, and returns 0. */
long shift(void);

#if defined __x86_64__
ROUTINE(shift, ".irp r, rbx, rbp, r12, r13, r14, r15, rax\n push %\\r\n .endr\n mov %rsp, %rdi\n"
               "call save\n cmp $1, %rax\n je 1f\n add %rax, %rsp\n add %rax, %rbp\n call restore\n"
               "1: .irp r, rcx, r15, r14, r13, r12, rbp, rbx\n pop %\\r\n .endr\n ret");
#elif defined __i386__
ROUTINE(shift, ".irp r, ebx, ebp, esi, edi, eax, eax\n push %\\r\n .endr\n push %esp\n"
               "call save\n cmp $1, %eax\n je 1f\n add %eax, %esp\n"
               "add %eax, %ebp\n call restore\n"
               "1: .irp r, ecx, ecx, ecx, edi, esi, ebp, ebx\n pop %\\r\n .endr\n ret");
#elif defined __aarch64__
#define EACH(op) \
    ".irp n, 19,20,21,22,23,24,25,26,27,28,29,30\n" op " x\\n, [sp, 8*(\\n-19)]\n.endr\n"
ROUTINE(shift, "sub sp, sp, 96\n" EACH("str") "mov x0, sp\n bl save\n cmp x0, 1\n b.eq 1f\n"
               "add sp, sp, x0\n add x29, x29, x0\n bl restore\n"
               "1:" EACH("ldr") "add sp, sp, 96\n ret");
#elif defined __arm__
#ifdef __thumb__
#define FP "r7"
#else
#define FP "fp"
#endif
ROUTINE(shift, "push {r3-r11, lr}\n mov r0, sp\n bl save\n cmp r0, #1\n"
               "beq 1f\n add sp, sp, r0\n add " FP ", " FP ", r0\n bl restore\n1: pop {r3-r11, pc}");
#elif defined __riscv
#define EACH(op) \
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11\n" op " s\\n, 8*\\n(sp)\n.endr\n" op " ra, 96(sp)\n"
ROUTINE(shift, "addi sp, sp, -112\n" EACH("sd") "mv a0, sp\n call save\n li a1, 1\n beq a0, a1, 1f\n"
               "add sp, sp, a0\n call restore\n1:" EACH("ld") "addi sp, sp, 112\n ret");
#else
ROUTINE(shift, "stmg %r6, %r15, 48(%r15)\n aghi %r15, -160\n la %r2, 160(%r15)\n"
               "brasl %r14, save\n cghi %r2, 1\n je 1f\n algr %r15, %r2\n algr %r11, %r2\n"
               "brasl %r14, restore\n1: lmg %r6, %r15, 208(%r15)\n br %r14");
#endif

FRAME __attribute__((used)) static long save(char *sp)
{
    copy_out(running, sp);
    running = next;
    return next->low ? next->low - sp : 1;
}

FRAME __attribute__((used)) static long restore(void)
{
    copy_in(running);
    return 0;
}

FRAME static void shift_to(struct fibre *fibre)
{
    next = fibre;
    if (shift())
        bodies[(running - fibres) % 3]();
    STAY();
}

FRAME static void take_turns(void)
{
    for (int turn = 0; turn < ROUNDS * FIBRES; turn++) {
        shift_to(&fibres[turn % FIBRES]);
        EXPECT("main shifted_stack take_turns");
    }
}

SCENARIO(shifted_stack)
{
    pass_to = shift_to, running = first;
    for (int i = 0; i <= FIBRES; i++)
        fibres[i].low = NULL, fibres[i].high = __builtin_frame_address(0);
    take_turns();
    EXPECT("main shifted_stack");
}
