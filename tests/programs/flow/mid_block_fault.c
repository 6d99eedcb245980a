/* Two threads fault at the second of three stores; the handler repairs the page and returns. */
#include "flow.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum { ROUNDS = 50, PAGE = 4096 };

FRAME static void repair(int number, siginfo_t *info, void *context)
{
    EXPECT("keep_faulting three_stores repair");
    mprotect(info->si_addr, PAGE, PROT_READ | PROT_WRITE);
}

FRAME static void three_stores(volatile int *fine, volatile int *guarded)
{
    *fine = 1;
    *guarded = 2;
    *fine = 3;
}

FRAME static void *keep_faulting(void *unused)
{
    int fine, *page = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < ROUNDS; i++) {
        three_stores(&fine, page);
        mprotect(page, PAGE, PROT_NONE);
    }
    EXPECT("keep_faulting");
    return NULL;
}

THREADED_SCENARIO(mid_block_faults)
{
    pthread_t threads[2];
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = repair, .sa_flags = SA_SIGINFO}, NULL);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, keep_faulting, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    signal(SIGSEGV, SIG_DFL);
    EXPECT_CALLS(three_stores, 2 * ROUNDS);
    EXPECT_CALLS(repair, 2 * ROUNDS);
}
