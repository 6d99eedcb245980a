/* Handlers that are raised, nested, delivered together, and left by a jump. */
#include "flow.h"

#include <setjmp.h>
#include <signal.h>

static sigjmp_buf way_out;

FRAME static void inner_handler(int number)
{
    EXPECT("main nested_signals * outer_handler * inner_handler");
}

FRAME static void outer_handler(int number)
{
    EXPECT("main nested_signals * outer_handler");
    raise(SIGUSR2);
    EXPECT("main nested_signals * outer_handler");
}

SCENARIO(nested_signals)
{
    /* On riscv64, QEMU 7.2 reads a handler's mask from bytes that signal() leaves as they were. */
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = outer_handler}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = inner_handler}, NULL);
    raise(SIGUSR1);
    EXPECT("main nested_signals");
}

FRAME static void either_handler(int number)
{
    EXPECT("main simultaneous_signals * either_handler");
}

SCENARIO(simultaneous_signals)
{
    sigset_t both;
    sigemptyset(&both);
    sigaddset(&both, SIGUSR1);
    sigaddset(&both, SIGUSR2);
    signal(SIGUSR1, either_handler);
    signal(SIGUSR2, either_handler);
    sigprocmask(SIG_BLOCK, &both, NULL);
    raise(SIGUSR1);
    raise(SIGUSR2);
    sigprocmask(SIG_UNBLOCK, &both, NULL);
    EXPECT_CALLS(either_handler, 2);
}

FRAME static void escape(int number)
{
    EXPECT("main faults fall fall fall escape");
    siglongjmp(way_out, 1);
}

FRAME static void fall(int depth, void (*volatile nowhere)(void), int how)
{
    if (depth == 2 && sigsetjmp(way_out, 1)) {
        EXPECT("main faults fall fall");
        return;
    }
    if (depth < 3)
        fall(depth + 1, nowhere, how);
    else if (how == 0)
        *(volatile int *)nowhere = 1;
    else if (how == 1)
        nowhere();
    else
        __builtin_trap();
    STAY();
}

SCENARIO(faults)
{
    int numbers[] = {SIGSEGV, SIGILL, SIGTRAP, SIGFPE};
    for (int i = 0; i < 4; i++)
        signal(numbers[i], escape);
    for (int how = 0; how < 3; how++)
        fall(1, NULL, how);
    for (int i = 0; i < 4; i++)
        signal(numbers[i], SIG_DFL);
    EXPECT_CALLS(fall, 9);
}
