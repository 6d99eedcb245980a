/* Fibres made by makecontext: twins, stacks from anywhere, and a move between threads. */
#include "flow.h"

#include <pthread.h>
#include <signal.h>
#include <ucontext.h>

static ucontext_t scheduler, fibres[2];

FRAME static void park(int self, ucontext_t *next)
{
    swapcontext(&fibres[self], next);
    STAY();
}

FRAME static void left_twin(void)
{
    for (int i = 0; i < 3; i++) {
        park(0, &fibres[1]);
        EXPECT("left_twin");
    }
}

FRAME static void right_twin(void)
{
    for (;;) {
        park(1, &scheduler);
        EXPECT("right_twin");
    }
}

FRAME static void make(int which, void (*body)(void), char *stack)
{
    getcontext(&fibres[which]);
    fibres[which].uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    fibres[which].uc_link = &scheduler;
    makecontext(&fibres[which], body, 0);
}

FRAME static void run_twins(char *stacks)
{
    make(0, left_twin, stacks);
    make(1, right_twin, stacks + STACK_BYTES);
    for (int i = 0; i < 4; i++) {
        swapcontext(&scheduler, &fibres[0]);
        EXPECT("main twins run_twins");
    }
}

SCENARIO(twins)
{
    char in_frame[2 * STACK_BYTES], *on_heap = malloc(2 * STACK_BYTES);
    run_twins(on_heap);
    run_twins(on_heap);
    run_twins(in_frame);
    run_twins(in_frame);
    EXPECT_CALLS(left_twin, 4);
    EXPECT_CALLS(right_twin, 4);
    EXPECT_CALLS(park, 24);
}

FRAME static void wanderer(void)
{
    for (;;) {
        EXPECT("wanderer");
        swapcontext(&fibres[0], &scheduler);
    }
}

FRAME static void *host(void *unused)
{
    swapcontext(&scheduler, &fibres[0]);
    EXPECT("host");
    return NULL;
}

THREADED_SCENARIO(migration)
{
    make(0, wanderer, malloc(STACK_BYTES));
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, host, NULL);
        pthread_join(thread, NULL);
        swapcontext(&scheduler, &fibres[0]);
        EXPECT("main migration");
    }
    EXPECT_CALLS(wanderer, 1);
}

FRAME static void preempt(int number)
{
    swapcontext(&fibres[0], &scheduler);
    EXPECT("preempted * preempt");
}

FRAME static void preempted(void)
{
    raise(SIGUSR1);
    EXPECT("preempted");
}

SCENARIO(switch_in_handler)
{
    signal(SIGUSR1, preempt);
    make(0, preempted, malloc(STACK_BYTES));
    for (int i = 0; i < 2; i++) {
        swapcontext(&scheduler, &fibres[0]);
        EXPECT("main switch_in_handler");
    }
}
