/* As in libco, a fibre copies its frames in after the switch. Here no argument says which it is. */
#include "flow.h"

#include <string.h>

enum { FIBRES = 3, ROUNDS = 4 };

static struct fibre {
    char *sp;
    char copy[STACK_BYTES];
} fibres[FIBRES], scheduler, *running;
static char stack[STACK_BYTES] __attribute__((aligned(16))), *const high = stack + STACK_BYTES;
__attribute__((used)) static char **from, *to, *copy;
__attribute__((used)) static size_t size;

void swap(void);
ROUTINE(swap, ".irp r, rbx, rbp, r12, r13, r14, r15\n push %\\r\n .endr\n"
              "mov from(%rip), %rax\n mov %rsp, (%rax)\n xor %edi, %edi\n xor %esi, %esi\n"
              "jmp 1f\n1: mov to(%rip), %rsp\n lea 2f(%rip), %rax\n jmp *%rax\n"
              "2: mov %rsp, %rdi\n mov copy(%rip), %rsi\n mov size(%rip), %rcx\n rep movsb\n"
              ".irp r, r15, r14, r13, r12, rbp, rbx\n pop %\\r\n .endr\n ret");

FRAME static void serve(const char *claim)
{
    for (;;) {
        access(claim, F_OK);
        from = &running->sp, to = scheduler.sp, size = 0;
        swap();
    }
}

FRAME static void left(void)
{
    serve("turn: left");
    STAY();
}

FRAME static void right(void)
{
    serve("turn: right");
    STAY();
}

void start(void (*body)(void), char *high);
ROUTINE(start, ".irp r, rbx, rbp, r12, r13, r14, r15\n push %\\r\n .endr\n"
               "mov from(%rip), %rax\n mov %rsp, (%rax)\n lea -8(%rsi), %rsp\n jmp *%rdi");

SCENARIO(late_copies)
{
    for (int turn = 0; turn < ROUNDS * FIBRES; turn++) {
        running = &fibres[turn % FIBRES];
        from = &scheduler.sp, to = running->sp, copy = running->copy;
        if (turn < FIBRES)
            start(turn % 2 ? right : left, high);
        else
            size = high - to, swap();
        memcpy(running->copy, running->sp, high - running->sp);
    }
}
