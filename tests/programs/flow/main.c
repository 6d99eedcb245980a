/* Runs the scenarios that it was linked with, or the named ones. With STORM set, a fast timer
 * interrupts them all the while, which must change no stack and no count. */
#include "flow.h"

#include <signal.h>
#include <string.h>
#include <sys/time.h>

extern struct scenario __start_scenarios[], __stop_scenarios[];
static _Atomic long ticks;

static void set_timer(long microseconds)
{
    static struct itimerval timer; /* QEMU 7.2 misaligns an x86-64 handler's stack. */
    timer.it_value.tv_usec = microseconds;
    setitimer(ITIMER_REAL, &timer, NULL);
}

FRAME static void count_tick(void)
{
    ticks++;
}

/* Each tick asks for the next, so they do not pile up on a slow machine. */
FRAME static void on_tick(int signal)
{
    count_tick();
    set_timer(10 + ticks % 97);
    STAY();
}

int main(int count, char **names)
{
    if (getenv("STORM")) {
        signal(SIGALRM, on_tick);
        raise(SIGALRM);
    }
    for (struct scenario *each = __start_scenarios; each < __stop_scenarios; each++) {
        int is_wanted = count == 1;
        for (int i = 1; i < count; i++)
            is_wanted |= strcmp(names[i], each->name) == 0;
        if (is_wanted) {
            each->run();
            EXPECT("main");
        }
    }
    signal(SIGALRM, SIG_IGN);
    EXPECT_CALLS(on_tick, ticks);
    EXPECT_CALLS(count_tick, ticks);
    return 0;
}
