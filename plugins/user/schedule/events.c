/* What each of QEMU's events means for the schedule. */

#include "qemu/early_fork.h"
#include "scheduler.h"
#include "user/repairs/repairs.h"

enum { SYSCALL_NANOSECONDS = 500, ARRIVAL_MS = 10000, START_QUANTUM = 1 << 20 };
enum { STAYS = 1, MAY_SLEEP = 2, STARTS = 4, UNSHARED = 8 };

static struct qemu_events inner;
static uint8_t traits[GUEST_SYSCALLS];

static THREAD_LOCAL struct {
    bool must_choose, must_settle;
    unsigned waits; /* of its syscall */
} thread;

void choose_soon(bool settles)
{
    thread.must_choose = true;
    thread.must_settle |= settles;
    request_pause();
}

/* ---- Starts and ends ---- */

/* Yama shows a process's syscall only to its ancestors, and to one that it names. */
static void admit_dispatcher(void)
{
    if (schedule->dispatcher && runner->tid == runner->pid)
        prctl(PR_SET_PTRACER, schedule->dispatcher);
}

/* Its parent adds it when the call returns. */
static void join(void)
{
    uint32_t tid = syscall(SYS_gettid);
    for (runner = NULL; !runner;) {
        uint32_t started = schedule->started;
        for (uint32_t i = 0; i < schedule->most_live; i++)
            if (schedule->threads[i].tid == tid)
                runner = &schedule->threads[i];
        if (!runner)
            futex_wait(&schedule->started, started, PATIENCE_MS);
    }
    admit_dispatcher();
    runner->has_arrived = true;
    futex_wake(&runner->has_arrived);
    await_turn();
}

/* Until then it blocks signals, which would send one to another thread. */
static void await_arrival(struct scheduled *child)
{
    if (!child->has_arrived)
        futex_wait(&child->has_arrived, false, ARRIVAL_MS);
}

static void begin_run(void)
{
    schedule->strategy.quantum = START_QUANTUM;
    runner = add_thread(getpid(), getpid());
    if (schedule->plan.is_isolated)
        finish_early_fork();
    else
        start_dispatcher();
    admit_dispatcher();
    runner->has_turn = true;
    await_turn();
}

/* The exec has ended its other threads, and may have woken a parent or a reader. */
static void begin_after_exec(void)
{
    runner = &schedule->threads[schedule->running];
    for (uint32_t at = schedule->live_count; at-- > 0;) {
        struct scheduled *each = &schedule->threads[schedule->order[at]];
        if (each != runner && each->pid == runner->pid)
            remove_thread(each);
    }
    runner->tid = runner->pid;
    forget_timers();
    yield_turn(true);
}

void begin_scheduled_thread(void)
{
    static bool has_begun;
    if (has_begun)
        return join();
    has_begun = true;
    if (!register_file_bytes)
        find_vcpu_controls();
    if (schedule->started)
        begin_after_exec();
    else
        begin_run();
}

static void on_thread_exit(void)
{
    leave_turn();
    remove_thread(runner);
    runner = NULL;
    if (!pass_turn())
        call_dispatcher();
}

static void die(void)
{
    if (!runner || runner->state == SCHEDULED_DYING)
        return;
    leave_turn();
    runner->state = SCHEDULED_DYING;
    schedule->must_check_all = true;
    call_dispatcher();
}

static void on_process_exit(void)
{
    inner.exit();
    die();
}

static void on_death(int signal)
{
    struct rlimit core;
    if (runner)
        branch();
    schedule->has_left_trace |= getrlimit(RLIMIT_CORE, &core) || core.rlim_cur;
    inner.death(signal);
    die();
}

/* ---- Syscalls ---- */

static unsigned traits_of(int64_t number)
{
    return (uint64_t)number < GUEST_SYSCALLS ? traits[number] : STAYS;
}

static bool is_alone(void)
{
    return schedule->live_count == 1 && !runner->deadline;
}

static void on_syscall(int64_t number, const uint64_t arguments[6])
{
    inner.syscall(number, arguments);
    withdraw_pause(); /* QEMU would take it for a signal, and make the call again. */
    if (!runner)
        return;
    count_instructions(); /* An exec would lose them. */
    schedule->now += SYSCALL_NANOSECONDS;
    survey_syscall(traits_of(number) & UNSHARED ? 0 : LEARNED_SHARED);
    survey_syscall(rule_for(number)->role == ROLE_EXIT_GROUP ? LEARNED_EXITS : 0);
    if (traits_of(number) & STAYS || call_is_skipped())
        return;
    unsigned waits = thread.waits = rule_for(number)->waits;
    bool may_sleep =
        traits_of(number) & MAY_SLEEP || waits & ~(WAIT_CLOSES | WAIT_SIGNALS | WAIT_WAKES);
    enter_kernel(may_sleep && !is_alone(), outside_of(number, arguments));
}

static bool is_anyone_in_kernel(void)
{
    FOR_EACH_THREAD(each)
        if (each->state == SCHEDULED_IN_KERNEL)
            return true;
    return false;
}

static void note_start(const struct call *call)
{
    uint64_t flags = call->arguments[guest->traits & TRAIT_CLONE_STACK_FIRST ? 1 : 0];
    bool is_thread = call->number == syscall_number("clone") &&
                     (flags & (CLONE_VM | CLONE_VFORK)) == CLONE_VM;
    if (call->result > 0) {
        survey_start(schedule->started);
        await_arrival(add_thread(is_thread ? runner->pid : call->result, call->result));
    } else if (!call->result) {
        join();
    }
}

/* What the call did is logged before the turn can pass. A write may raise a signal too. */
static void on_made_call(const struct call *call)
{
    if (runner && traits_of(call->number) & STARTS)
        note_start(call);
    bool was_in_kernel = runner && runner->state != SCHEDULED_RUNNABLE;
    if (was_in_kernel)
        leave_kernel();
    if (runner && (schedule->live_count > 1 || next_deadline() != NEVER)) {
        bool has_signalled = was_in_kernel && thread.waits & WAIT_SIGNALS;
        schedule->must_check_all |= has_signalled;
        choose_soon(has_signalled || (was_in_kernel && is_anyone_in_kernel()));
    }
    if (inner.made_call)
        inner.made_call(call);
}

static void on_syscall_return(int64_t number, int64_t result)
{
    inner.syscall_return(number, result);
    if (thread.must_choose)
        request_pause();
}

static void after_mapping(struct call *call)
{
    enum { LENGTH = 1, PROTECTION, FLAGS, DESCRIPTOR };
    uint64_t given[6];
    for (int i = 0; i < 6; i++)
        given[i] = rule_for(call->number)->role == ROLE_MMAP_INDIRECT
                       ? guest_word(call->arguments[0], i)
                       : call->arguments[i];
    if (is_error(call->result))
        return;
    shares_memory |= given[FLAGS] & MAP_SHARED && given[PROTECTION] & PROT_WRITE;
    if (given[PROTECTION] & PROT_EXEC && !(given[FLAGS] & MAP_ANONYMOUS))
        note_library(guest_unsigned(call->result), given[LENGTH], given[DESCRIPTOR]);
}

static void after_attaching(UNUSED struct call *call)
{
    shares_memory = true;
}

/* ---- Pauses ---- */

static void on_pause(bool has_delivered)
{
    bool is_new = is_delivering_signals() && !runner;
    if (is_new)
        begin_scheduled_thread();
    if (is_delivering_signals() && thread.must_choose) {
        bool settles = thread.must_settle;
        thread.must_choose = thread.must_settle = false;
        finish_points();
        branch_if_late();
        yield_turn(settles);
    }
    inner.pause(has_delivered);
    if (is_new)
        write_event(REC_AWAIT, CHANNEL_TURN, &(uint64_t){0}, sizeof(uint64_t));
}

void mark_syscalls(uint8_t table[GUEST_SYSCALLS], unsigned trait, const char *names)
{
    char *copy = strdup(names), *rest = copy;
    for (char *name; (name = strsep(&rest, " "));)
        if ((uint64_t)syscall_number(name) < GUEST_SYSCALLS)
            table[syscall_number(name)] |= trait;
    free(copy);
}

void install_scheduler(struct qemu_events *wanted)
{
    if (!arena->schedule.plan.is_on)
        return;
    schedule = &arena->schedule;
    if (schedule->plan.is_isolated)
        become_init();
    inner = *wanted;
    wanted->syscall = on_syscall, wanted->made_call = on_made_call;
    wanted->syscall_return = on_syscall_return, wanted->pause = on_pause;
    wanted->exit = on_process_exit, wanted->death = on_death;
    /* These wake nobody. QEMU may sleep in some, but only for itself. */
    mark_syscalls(traits, STAYS,
                  "clone clone3 fork vfork execve execveat exit exit_group mmap mmap2 munmap "
                  "mprotect mremap brk madvise rt_sigaction rt_sigprocmask sigreturn rt_sigreturn "
                  "getpid gettid time gettimeofday clock_gettime clock_gettime64");
    mark_syscalls(traits, UNSHARED,
                  "mmap mmap2 mprotect brk madvise rt_sigprocmask rt_sigaction getpid gettid rseq "
                  "set_robust_list set_tid_address sigaltstack getrandom clone3 prlimit64 exit");
    mark_syscalls(traits, STARTS, "clone fork vfork");
    mark_syscalls(traits, MAY_SLEEP, "pause rt_sigsuspend sigsuspend");
    watch_for_branch();
    intercept("mmap mmap2", NULL, after_mapping);
    intercept("shmat ipc", NULL, after_attaching);
    model_futexes();
    model_clocks();
    model_alarms();
    model_timeouts();
    watch_outside();
    watch_thread_exits(on_thread_exit);
}
