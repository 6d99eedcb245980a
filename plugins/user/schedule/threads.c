/* The table of threads, and how the turn goes from one to the next. */
#include "scheduler.h"

enum { HOUR_MS = 3600 * 1000 };

struct schedule *schedule;
THREAD_LOCAL struct scheduled *runner;
THREAD_LOCAL uint64_t rival_priority;

struct scheduled *add_thread(uint32_t pid, uint32_t tid)
{
    uint32_t count = schedule->live_count;
    if (count == MOST_SCHEDULED)
        give_up("more than %d threads are alive at once: leave out the seed", MOST_SCHEDULED);
    if (count == schedule->most_live)
        schedule->order[count] = schedule->most_live++;
    struct scheduled *it = &schedule->threads[schedule->order[count]];
    *it = (struct scheduled){
        .number = schedule->started, .pid = pid, .tid = tid, .priority = fresh_priority()};
    schedule->live_count++;
    schedule->started++;
    syscall(SYS_futex, &schedule->started, FUTEX_WAKE, INT_MAX);
    return it;
}

void remove_thread(struct scheduled *thread)
{
    uint16_t index = thread - schedule->threads, *at = schedule->order;
    while (*at != index)
        at++;
    memmove(at, at + 1, (schedule->order + --schedule->live_count - at) * sizeof *at);
    schedule->order[schedule->live_count] = index;
    wake_joiners(thread->tid);
    thread->tid = 0;
}

uint64_t next_deadline(void)
{
    uint64_t deadline = NEVER;
    FOR_EACH_THREAD(each)
        if (each->deadline && each->state != SCHEDULED_RUNNABLE)
            deadline = smaller(deadline, each->deadline);
    for (struct virtual_alarm *it = schedule->alarms; it < schedule->alarms + MOST_ALARMS; it++)
        deadline = smaller(deadline, it->deadline ?: NEVER);
    return deadline;
}

void wake(struct scheduled *thread, enum woken_by cause)
{
    thread->woken_by = cause;
    thread->state = SCHEDULED_RUNNABLE;
    if (schedule->strategy.samples_too)
        thread->priority = fresh_priority();
}

/* It draws nothing, since the thread may do this out of turn. */
void interrupt_wait(struct scheduled *thread)
{
    thread->woken_by = WOKEN_BY_SIGNAL;
    thread->state = SCHEDULED_RUNNABLE;
}

/* ---- Choosing ---- */

bool can_run(const struct scheduled *thread)
{
    return thread->state == SCHEDULED_RUNNABLE && !thread->is_stopped;
}

static struct scheduled *runnable(uint32_t number)
{
    FOR_EACH_THREAD(each)
        if (each->number == number)
            return can_run(each) ? each : NULL;
    return NULL;
}

struct scheduled *highest(const struct scheduled *except)
{
    struct scheduled *best = NULL;
    FOR_EACH_THREAD(each)
        if (each != except && can_run(each) && (!best || each->priority > best->priority))
            best = each;
    return best;
}

static void log_switch(uint32_t to, uint64_t stall)
{
    struct thread_switch row = schedule->last;
    row.to = to, row.stall = stall, row.is_forced |= !runnable(row.from);
    if (schedule->made.count++ < MOST_SWITCHES)
        schedule->made.rows[schedule->made.count - 1] = row;
}

/* All runnable threads are kept from the processor for a while, as on a busy host. */
void stall(uint64_t nanoseconds)
{
    log_switch(NO_THREAD, nanoseconds);
    schedule->now += nanoseconds;
}

static bool may_stall_until(uint64_t deadline)
{
    return !schedule->plan.is_fixed && deadline - schedule->now <= schedule->strategy.stall_left;
}

static struct scheduled *choose(void)
{
    uint64_t deadline = next_deadline(), limit = schedule->plan.time_limit ?: NEVER;
    struct scheduled *best = highest(NULL);
    if (!best || smaller(deadline, limit) <= schedule->now)
        return NULL;
    if (schedule->plan.is_fixed)
        return follow_plan();
    struct strategy *strategy = &schedule->strategy;
    if (!may_stall_until(deadline) || strategy->timer_priority < best->priority)
        return best;
    strategy->stall_left -= deadline - schedule->now;
    strategy->timer_priority = fresh_priority();
    stall(deadline - schedule->now);
    return NULL;
}

bool pass_turn(void)
{
    struct scheduled *next = choose();
    if (!next)
        return false;
    if (next->number != schedule->last.from)
        log_switch(next->number, 0);
    FOR_EACH_THREAD(each)
        if (each->comes_back) {
            each->comes_back = false;
            each->priority = fresh_priority();
        }
    schedule->running = next - schedule->threads;
    next->has_turn = true;
    if (next != runner)
        futex_wake(&next->has_turn);
    return true;
}

static void ring_dispatcher(void)
{
    schedule->bell = true;
    futex_wake(&schedule->bell);
}

void call_dispatcher(void)
{
    schedule->running = NO_THREAD;
    ring_dispatcher();
}

/* ---- A thread's own turns ---- */

static bool has_caught_signal(void)
{
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    return signal_is_waiting(mask);
}

void leave_turn(void)
{
    count_instructions();
    schedule->last = (struct thread_switch){
        .from = runner->number, .tid = runner->tid, .instructions = runner->instructions,
        .point = runner->point, .visit = runner->visit,
        .past_point = runner->instructions - runner->visited_at};
    if (schedule->started > 1)
        write_event(REC_POST, CHANNEL_TURN, &(uint64_t){0}, sizeof(uint64_t));
}

/* With a timeout, the wait ends at any signal that is caught. */
void await_turn(void)
{
    while (!runner->has_turn) {
        errno = 0;
        futex_wait(&runner->has_turn, false, HOUR_MS);
        if (errno == EINTR && runner->state == SCHEDULED_WAITING && has_caught_signal()) {
            interrupt_wait(runner);
            if (schedule->running == NO_THREAD)
                ring_dispatcher();
        }
    }
    runner->has_turn = false;
    runner->deadline = runner->futex = 0;
    if (schedule->last.from != runner->number && self.has_begun) {
        write_stamp(0);
        write_event(REC_AWAIT, CHANNEL_TURN, &(uint64_t){0}, sizeof(uint64_t));
    }
    uint64_t deadline = next_deadline();
    const struct scheduled *rival = highest(runner);
    rival_priority = rival ? rival->priority : 0;
    if (may_stall_until(deadline) && schedule->strategy.timer_priority > rival_priority)
        rival_priority = schedule->strategy.timer_priority;
    begin_slice(smaller(deadline, schedule->plan.time_limit ?: NEVER));
}

void yield_turn(bool settles)
{
    leave_turn();
    if (settles || !pass_turn())
        call_dispatcher();
    await_turn();
}

enum woken_by wait_until(uint64_t deadline)
{
    if (has_caught_signal())
        return WOKEN_BY_SIGNAL;
    if (!runner->number)
        schedule->strategy.main_runs_on = false;
    runner->deadline = deadline == NEVER ? 0 : deadline;
    runner->since = ++schedule->waits;
    runner->state = SCHEDULED_WAITING;
    yield_turn(false);
    return runner->woken_by;
}

/* The dispatcher also looks now and then by itself, for a call that was not expected to sleep. */
void enter_kernel(bool may_sleep, enum outside outside)
{
    leave_turn();
    runner->outside = outside;
    runner->woken_by = WOKEN_BY_THREAD;
    runner->state = SCHEDULED_CALLING;
    if (may_sleep)
        ring_dispatcher();
}

void leave_kernel(void)
{
    if (atomic_exchange(&runner->state, SCHEDULED_RUNNABLE) != SCHEDULED_IN_KERNEL) {
        runner->deadline = 0;
        return;
    }
    if (schedule->running == NO_THREAD)
        ring_dispatcher();
    await_turn();
}
