/* QEMU gets a guest's clocks and its alarm from the C library, whatever the architecture. */
#include <sys/time.h>

#include "private.h"

static int (*read_clock)(clockid_t, struct timespec *);
static struct timer_functions timers;

static int on_gettimeofday(struct timeval *time, struct timezone *zone)
{
    struct timespec now;
    read_clock(CLOCK_REALTIME, &now);
    if (zone)
        *zone = (struct timezone){0};
    if (time)
        *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return 0;
}

static time_t on_time(time_t *copy)
{
    struct timespec now;
    read_clock(CLOCK_REALTIME, &now);
    return *(copy ?: &now.tv_sec) = now.tv_sec;
}

static struct timespec as_timespec(struct timeval time)
{
    return (struct timespec){time.tv_sec, time.tv_usec * 1000};
}

/* Time that is left must not show as none. */
static struct timeval as_timeval(struct timespec time)
{
    long microseconds = (time.tv_nsec + 999) / 1000;
    return (struct timeval){time.tv_sec + microseconds / 1000000, microseconds % 1000000};
}

static bool exchange_alarm(const struct itimerval *new, struct itimerval *old)
{
    struct itimerspec given, taken;
    if (new)
        given = (struct itimerspec){as_timespec(new->it_interval), as_timespec(new->it_value)};
    if (!timers.exchange_alarm(new ? &given : NULL, &taken))
        return false;
    if (old)
        *old = (struct itimerval){as_timeval(taken.it_interval), as_timeval(taken.it_value)};
    return true;
}

static int on_setitimer(int which, const struct itimerval *new, struct itimerval *old)
{
    bool is_ours = which == ITIMER_REAL && exchange_alarm(new ?: &(struct itimerval){0}, old);
    return is_ours ? 0 : setitimer(which, new, old);
}

static int on_getitimer(int which, struct itimerval *old)
{
    return which == ITIMER_REAL && exchange_alarm(NULL, old) ? 0 : getitimer(which, old);
}

static unsigned on_alarm(unsigned seconds)
{
    struct itimerval old;
    on_setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {seconds, 0}}, &old);
    return old.it_value.tv_sec + (old.it_value.tv_usec >= (old.it_value.tv_sec ? 500000 : 1));
}

void replace_clocks(int (*read)(clockid_t, struct timespec *))
{
    read_clock = read;
    DETOUR({"time", on_time}); /* Not every architecture has it. */
    require(DETOUR({"clock_gettime", read}, {"gettimeofday", on_gettimeofday}), "hides its clocks");
}

void replace_timers(struct timer_functions given)
{
    timers = given;
    DETOUR({"alarm", on_alarm}); /* likewise */
    require(DETOUR({"setitimer", on_setitimer}, {"getitimer", on_getitimer},
                   {"timerfd_create", given.create_file}, {"timerfd_settime", given.set_file},
                   {"timerfd_gettime", given.get_file}, {"timer_create", given.create},
                   {"timer_settime", given.set}, {"timer_gettime", given.get},
                   {"timer_delete", given.delete}),
            "hides its timers");
}

/* ---- Ending a call that sleeps. QEMU neither uses nor blocks this signal ---- */

static void do_nothing(UNUSED int number)
{
}

/* The C library refuses to set its action, so we copy one that it has made. */
void allow_interruptions(void)
{
    struct sigaction ours = {.sa_handler = do_nothing}, before;
    uint64_t action[4];
    sigaction(SIGURG, &ours, &before);
    syscall(SYS_rt_sigaction, SIGURG, NULL, action, sizeof(uint64_t));
    sigaction(SIGURG, &before, NULL);
    syscall(SYS_rt_sigaction, RESERVED_SIGNAL, action, NULL, sizeof(uint64_t));
}

void interrupt_thread(pid_t pid, pid_t tid)
{
    syscall(SYS_tgkill, pid, tid, RESERVED_SIGNAL);
}
