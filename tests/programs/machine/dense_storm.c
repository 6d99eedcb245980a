/* Link it with scenarios of flow/. Under icount, a timer then interrupts them every few
 * instructions, and QEMU ends a block wherever that falls. */
#include "../flow/flow.h"

#include <signal.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

static timer_t timer;
static struct itimerspec next = {.it_value.tv_nsec = 2000};

/* The kernel's way back takes an unknown time. So wait longer only if nothing has run. */
static void on_alarm(int number, siginfo_t *info, void *context)
{
    static char last[sizeof(long) * 20];
    const mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
    long *delay = &next.it_value.tv_nsec;
    *delay += memcmp(last, registers, sizeof last) ? -(*delay > 100) * 8 : 4 + *delay / 200;
    memcpy(last, registers, sizeof last);
    timer_settime(timer, 0, &next, NULL);
}

__attribute__((constructor)) static void start_storm(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO}, NULL);
    timer_create(CLOCK_MONOTONIC, NULL, &timer);
    raise(SIGALRM);
}
