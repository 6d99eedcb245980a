/* Takes a fault in the middle of a block, a signal of its own and some of a timer, and moves its
 * stack pointer by amounts that no instruction tells. Every handler returns. */
#include <alloca.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

static char page[4096] __attribute__((aligned(4096)));
static volatile int ticks;

static void on_signal(int number)
{
    if (number == SIGSEGV)
        mprotect(page, sizeof page, PROT_READ | PROT_WRITE);
    ticks += number == SIGALRM;
}

__attribute__((noipa)) static void fault(int size)
{
    volatile char *room = alloca(size);
    mprotect(page, sizeof page, PROT_NONE);
    room[0] = 1, *(volatile char *)page = 2, room[1] = 3;
}

int main(void)
{
    signal(SIGSEGV, on_signal), signal(SIGUSR1, on_signal), signal(SIGALRM, on_signal);
    fault(100), fault(1000);
    raise(SIGUSR1);
    for (int seen = 0; seen < 3; seen++)
        for (setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, 0); ticks == seen;)
            ;
    return write(1, "the end\n", 8) != 8;
}
