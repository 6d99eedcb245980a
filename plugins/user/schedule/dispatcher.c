/* A process of our own, which has the turn when no thread can say who is next: after a call that
 * may have slept or woken another, after a death, and when time must pass.
 *
 * Linux makes a sleeper runnable before the call that wakes it returns. So once /proc shows each
 * thread as asleep, or it has come back to us, the outcome does not depend on the host. */
#include <sys/wait.h>

#include "scheduler.h"

enum { WATCH_MS = 5, SPINS = 50, NAP_MICROSECONDS = 50, MILLISECOND = 1000000 };
enum { PACKET_MICROSECONDS = 2000 };

struct status {
    char state; /* 'X' if it is gone */
    long threads;
};

static struct status status_of(uint32_t pid, uint32_t tid)
{
    enum { FIELDS_BEFORE_THREADS = 17 };
    char text[512];
    snprintf(text, sizeof text, "/proc/%u/task/%u/stat", pid, tid);
    const char *field = read_line(text, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!field)
        return (struct status){'X', 0};
    char state = field[2];
    for (int i = 0; field && i <= FIELDS_BEFORE_THREADS; i++)
        field = strchr(field + 1, ' ');
    return (struct status){state, number_after(" ", field, 0)};
}

static bool is_dead(struct status status)
{
    return status.state == 'X' || status.state == 'Z';
}

static bool is_asleep(struct status status)
{
    return status.state == 'S' || status.state == 'T' || status.state == 't';
}

/* A thread shows as asleep while it looks for a reason to wake, and even while it reaps a child.
 * This file says "running" unless it has left the processor to wait. */
static bool sleeps_in_kernel(const struct scheduled *thread, struct status status)
{
    char text[64];
    snprintf(text, sizeof text, "/proc/%u/task/%u/syscall", thread->pid, thread->tid);
    return is_asleep(status) && !(read_line(text, text, sizeof text) && *text == 'r');
}

/* Only its last thread closes its files and tells its parent. /proc shows the end just before
 * that, but the kernel does both under a lock, which any wait takes too. */
static bool has_ended(uint32_t pid)
{
    struct status status = status_of(pid, pid);
    if (!is_dead(status) || status.threads > 1)
        return false;
    waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT);
    return true;
}

static void be_patient(unsigned *tries)
{
    if (++*tries < SPINS)
        sched_yield();
    else
        usleep(NAP_MICROSECONDS);
}

static void forget_process(uint32_t pid)
{
    for (uint32_t at = schedule->live_count; at-- > 0;)
        if (schedule->threads[schedule->order[at]].pid == pid)
            remove_thread(&schedule->threads[schedule->order[at]]);
    for (struct virtual_alarm *it = schedule->alarms; it < schedule->alarms + MOST_ALARMS; it++)
        if (it->pid == pid)
            it->deadline = 0;
}

/* ---- Waiting for the kernel to come to rest ---- */

static bool is_at_rest(void)
{
    FOR_EACH_THREAD(each) {
        if (!schedule->must_check_all && each->state != SCHEDULED_IN_KERNEL)
            continue;
        struct status status = status_of(each->pid, each->tid);
        each->is_stopped = status.state == 'T';
        if (is_dead(status) || each->state == SCHEDULED_DYING) {
            if (has_ended(each->pid))
                forget_process(each->pid);
            else if (each->tid != each->pid && each->state != SCHEDULED_DYING &&
                     is_asleep(status_of(each->pid, each->pid)))
                remove_thread(each); /* An exec has left the trace. */
            schedule->must_check_all = true;
            return false;
        }
        if (each->state == SCHEDULED_IN_KERNEL ? !sleeps_in_kernel(each, status)
                                               : schedule->must_check_all && !is_asleep(status))
            return false;
    }
    return true;
}

/* A thread sees that for itself, unless the signal came just before it went to sleep. */
static void notice_signal(struct scheduled *thread)
{
    char text[4096];
    snprintf(text, sizeof text, "/proc/%u/task/%u/status", thread->pid, thread->tid);
    const char *field = read_line(text, text, sizeof text) ? strstr(text, "SigBlk:") : NULL;
    uint64_t mask = 0;
    for (const char *at = field ? field + strlen("SigBlk:\t") : ""; *at >= '0'; at++)
        mask = mask << 4 | (*at <= '9' ? *at - '0' : *at - 'a' + 10);
    if (signal_is_waiting(mask))
        interrupt_wait(thread);
}

/* One that came back may have woken another that was looked at before it. */
static void settle(void)
{
    unsigned tries = 0;
    for (int passes = 0; passes < 2;)
        if (is_at_rest())
            passes++;
        else
            passes = 0, be_patient(&tries);
    FOR_EACH_THREAD(each)
        if (schedule->must_check_all && each->state == SCHEDULED_WAITING)
            notice_signal(each);
    schedule->must_check_all = false;
}

/* Takes the turn from a thread that sleeps in the kernel, or was killed. */
static void watch(struct scheduled *thread, bool is_due)
{
    unsigned tries = 0;
    while (thread->state == SCHEDULED_CALLING) {
        uint64_t call = thread->instructions;
        struct status status = status_of(thread->pid, thread->tid);
        if (is_dead(status))
            break;
        uint32_t state = SCHEDULED_CALLING;
        if (sleeps_in_kernel(thread, status) && call == thread->instructions &&
            atomic_compare_exchange_strong(&thread->state, &state, SCHEDULED_IN_KERNEL)) {
            schedule->strategy.main_runs_on &= thread->number != 0;
            schedule->running = NO_THREAD;
            return;
        }
        be_patient(&tries);
    }
    uint32_t index = thread - schedule->threads;
    if ((is_due || thread->state == SCHEDULED_CALLING) && thread->tid && has_ended(thread->pid) &&
        atomic_compare_exchange_strong(&schedule->running, &index, NO_THREAD))
        schedule->must_check_all = true;
}

/* ---- Time ---- */

static bool fire_timers(void)
{
    bool has_fired = false;
    FOR_EACH_THREAD(each) {
        if (!each->deadline || each->deadline > schedule->now || each->state == SCHEDULED_RUNNABLE)
            continue;
        has_fired = true;
        each->deadline = 0;
        each->woken_by = WOKEN_BY_CLOCK;
        if (each->state == SCHEDULED_WAITING)
            wake(each, WOKEN_BY_CLOCK);
        else
            interrupt_thread(each->pid, each->tid);
    }
    for (struct virtual_alarm *it = schedule->alarms; it < schedule->alarms + MOST_ALARMS; it++) {
        if (!it->deadline || it->deadline > schedule->now)
            continue;
        it->deadline = it->interval ? schedule->now + it->interval : 0;
        ring_alarm(it);
        schedule->must_check_all = has_fired = true;
    }
    return has_fired;
}

static enum outside awaited_outside(void)
{
    enum outside most = schedule->has_real_timers ? OUTSIDE_INPUT : OUTSIDE_NOTHING;
    FOR_EACH_THREAD(each)
        if (each->state == SCHEDULED_IN_KERNEL && each->outside > most)
            most = each->outside;
    return most;
}

static void wait_for_bell(long milliseconds)
{
    futex_wait(&schedule->bell, false, milliseconds);
}

static void end_all(enum schedule_verdict verdict)
{
    schedule->verdict = verdict;
    end_as_init();
    for (uint32_t at = schedule->live_count; at-- > 0;)
        kill(schedule->threads[schedule->order[at]].pid, SIGKILL);
    _exit(0);
}

static bool can_any_run(void)
{
    FOR_EACH_THREAD(each)
        if (each->state == SCHEDULED_RUNNABLE && !each->is_stopped)
            return true;
    return false;
}

/* If nothing comes, the clock shows no trace of the wait. */
static void wait_for_outside(uint64_t deadline)
{
    uint64_t began = host_time(), longest = deadline - schedule->now, waited = 0;
    for (; waited < longest && schedule->live_count && !can_any_run(); settle()) {
        wait_for_bell(smaller((longest - waited) / MILLISECOND + 1, PATIENCE_MS));
        schedule->bell = false;
        schedule->must_check_all = true;
        waited = host_time() - began;
    }
    schedule->now += smaller(waited, longest);
}

/* No thread can run. */
static void let_time_pass(void)
{
    uint64_t deadline = next_deadline();
    while (has_packets_in_flight() && !can_any_run()) {
        usleep(PACKET_MICROSECONDS);
        settle();
    }
    if (schedule->has_sockets)
        settle();
    if (can_any_run())
        return;
    if (awaited_outside() >= (deadline == NEVER ? OUTSIDE_SIGNAL : OUTSIDE_INPUT))
        wait_for_outside(smaller(deadline, schedule->plan.time_limit ?: NEVER));
    else if (deadline == NEVER)
        end_all(SCHEDULE_DEADLOCKED);
    else
        schedule->now = deadline;
}

static void dispatch(void)
{
    for (;;) {
        schedule->bell = false;
        settle();
        reap_as_init();
        if (!schedule->live_count)
            end_all(SCHEDULE_RAN);
        if (take_output())
            continue;
        if (schedule->now >= (schedule->plan.time_limit ?: NEVER))
            end_all(SCHEDULE_TIMED_OUT);
        if (fire_timers())
            continue;
        if (pass_turn())
            return;
        if (!can_any_run())
            let_time_pass();
    }
}

void be_dispatcher(void)
{
    for (;;) {
        wait_for_bell(WATCH_MS);
        bool is_due = !atomic_exchange(&schedule->bell, false);
        uint32_t running = schedule->running;
        if (!schedule->started)
            reap_as_init();
        else if (running != NO_THREAD)
            watch(&schedule->threads[running % MOST_SCHEDULED], is_due);
        if (schedule->running == NO_THREAD)
            dispatch();
    }
}

/* With no exit signal, it is hidden from the guest's waits. */
void start_dispatcher(void)
{
    if (status_of(getpid(), getpid()).state != 'R')
        give_up("a seed needs /proc, which is not mounted here");
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){~0ull}, &mask, sizeof mask);
    long child = syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (child < 0)
        give_up("cannot start the scheduler's process (%s): raise `ulimit -u`", strerror(errno));
    if (child) {
        schedule->dispatcher = child;
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
        return;
    }
    runner = NULL;
    stream_forget();
    if (syscall(SYS_close_range, 0, ~0u, 0))
        for (int file = 0; file < FD_SETSIZE; file++)
            close(file);
    be_dispatcher();
}
