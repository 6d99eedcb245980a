/* Virtual time. It passes as instructions run, and leaps when all threads wait. */
#include "scheduler.h"

enum { SECOND = 1000000000, MOST_SLACK = 100000 };

uint64_t virtual_time(clockid_t clock)
{
    const struct plan *plan = &schedule->plan;
    if (runner)
        count_instructions();
    if (clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
        return schedule->now;
    bool is_of_day = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE ||
                     clock == CLOCK_REALTIME_ALARM || clock == CLOCK_TAI;
    return schedule->now + (is_of_day ? plan->epoch : plan->uptime);
}

static int read_clock(clockid_t clock, struct timespec *time)
{
    uint64_t now = virtual_time(clock);
    if (clock_gettime(clock, time)) /* It may be none. */
        return -1;
    *time = (struct timespec){now / SECOND, now % SECOND};
    return 0;
}

/* A timer fires a little late, so that two with the same end may come in either order. */
uint64_t deadline_after(uint64_t nanoseconds)
{
    count_instructions();
    uint64_t slack = fixed_draw(runner->instructions << 16 | runner->number, MOST_SLACK);
    return schedule->now + smaller(nanoseconds, LONGEST_WAIT) + 1 + (nanoseconds ? slack : 0);
}

static size_t field_size(const struct call *call)
{
    return strstr(call->name, "64") || is_call_of(call, "epoll_pwait2") ? 8 : guest->word_size;
}

uint64_t deadline_at(const struct call *call, uint64_t address, bool is_absolute, clockid_t clock)
{
    size_t size = field_size(call);
    uint64_t seconds = guest_number(address, size);
    uint64_t rest = guest_unsigned(guest_number(address + size, size));
    if (!guest_read(address, &(char){0}, 1) || seconds >> (8 * size - 1) || rest >= SECOND)
        return 0;
    uint64_t time = smaller(seconds, 4 * LONGEST_WAIT / SECOND) * SECOND + rest;
    return deadline_after(time - (is_absolute ? smaller(time, virtual_time(clock)) : 0));
}

/* ---- Sleeps ---- */

static THREAD_LOCAL uint64_t sleep_end;

static bool is_absolute(const struct call *call)
{
    return !is_call_of(call, "nanosleep") && call->arguments[1] & TIMER_ABSTIME;
}

static size_t first_timespec(const struct call *call)
{
    return is_call_of(call, "nanosleep") ? 0 : 2;
}

static void before_sleep(struct call *call)
{
    sleep_end = deadline_at(call, call->arguments[first_timespec(call)], is_absolute(call),
                            call->arguments[0]);
    if (sleep_end)
        skip_call(call, 0);
}

static void after_sleep(struct call *call)
{
    if (!sleep_end || wait_until(sleep_end) != WOKEN_BY_SIGNAL)
        return;
    uint64_t left = sleep_end - smaller(sleep_end, schedule->now), size = field_size(call);
    uint64_t rest = is_absolute(call) ? 0 : call->arguments[first_timespec(call) + 1];
    if (guest_put(rest, left / SECOND, size))
        guest_put(rest + size, left % SECOND, size);
    call->result = -EINTR;
}

static void before_yield(struct call *call)
{
    step_aside();
    skip_call(call, 0);
}

void model_clocks(void)
{
    replace_clocks(read_clock);
    intercept("nanosleep clock_nanosleep clock_nanosleep_time64", before_sleep, after_sleep);
    intercept("sched_yield", before_yield, NULL);
}
