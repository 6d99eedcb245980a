/* LeakSanitizer, which is part of AddressSanitizer, looks for leaks from a helper that shares the
 * program's memory. That stops each thread with ptrace, and asks for its registers. QEMU has
 * neither such a clone nor ptrace, so every correct program would fail at its exit.
 *
 * We make the helper a thread, and answer its questions. */
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "repairs.h"
#include "user/record/record.h"
#include "user/schedule/scheduler.h"

enum { HELPER_FLAGS = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED };
enum { AS_THREAD = CLONE_UNTRACED | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM }; /* toggled */
enum { FIRST_FRAMES_BYTES = 1 << 16, GET_REGISTERS = 12, NAP_NS = 100000 };

static THREAD_LOCAL struct thread {
    struct thread *next;
    pid_t tid; /* zero if it is not listed */
    const void *registers;
    atomic_bool is_at_rest, must_rest;
    bool is_helper;
} me;

static struct thread *threads;
static pthread_mutex_t threads_lock = PTHREAD_MUTEX_INITIALIZER;

/* The sanitizer has one helper at a time. */
static _Atomic uint64_t helper_stack;
static _Atomic pid_t helper_tid;
static atomic_bool helper_is_done;

static void nap(void)
{
    if (schedule) {
        wait_until(deadline_after(NAP_NS));
        return;
    }
    give_turn();
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    take_turn();
}

/* ---- The program's threads. One is at rest in a syscall, or where it waits for the helper ---- */

static void go_on(UNUSED struct call *call)
{
    for (me.is_at_rest = false; me.must_rest; me.is_at_rest = false) {
        me.is_at_rest = true;
        while (me.must_rest)
            nap();
    }
}

void rest_for_leak_check(void)
{
    if (LOAD(me.must_rest))
        go_on(NULL);
}

static void enter_any(UNUSED struct call *call)
{
    if (!me.tid) {
        me.tid = syscall(SYS_gettid);
        me.registers = self.registers;
        pthread_mutex_lock(&threads_lock);
        me.next = threads;
        threads = &me;
        pthread_mutex_unlock(&threads_lock);
    }
    if (runner)
        me.tid = runner->tid; /* A trial's first thread changes its id where init forks it. */
    PUBLISH(me.is_at_rest, true);
}

static void before_exit(UNUSED struct call *call)
{
    /* The helper may be reading its stack, which is free once it has gone. */
    pthread_mutex_lock(&threads_lock);
    while (me.must_rest) {
        pthread_mutex_unlock(&threads_lock);
        nap();
        pthread_mutex_lock(&threads_lock);
    }
    struct thread **link = &threads;
    while (*link != &me)
        link = &(*link)->next;
    *link = me.next;
    me.tid = 0;
    pthread_mutex_unlock(&threads_lock);
    if (me.is_helper)
        helper_is_done = true;
}

static void in_forked_child(void)
{
    threads = NULL;
    pthread_mutex_init(&threads_lock, NULL);
    me = (struct thread){0};
    helper_stack = 0;
    helper_tid = 0;
}

/* ---- The helper's start and end ---- */

/* The flags and the stack are the first two arguments, in either order. */
static void before_clone(struct call *call)
{
    if (*clone_flags(call) == HELPER_FLAGS) {
        *clone_flags(call) ^= AS_THREAD;
        helper_stack = call->arguments[clone_flags(call) == call->arguments ? 1 : 0];
        helper_is_done = false;
    }
}

static void after_clone(struct call *call)
{
    if (*clone_flags(call) == HELPER_FLAGS && call->result > 0)
        helper_tid = call->result;
}

/* Its first syscall asks to die with the program, as a thread does anyway. */
static void before_prctl(struct call *call)
{
    uint64_t stack = helper_stack;
    if (stack && call->arguments[0] == PR_SET_PDEATHSIG &&
        stack - guest_sp() < FIRST_FRAMES_BYTES) {
        me.is_helper = true;
        helper_stack = 0;
        skip_call(call, 0);
    } else if (call->arguments[0] == PR_SET_PTRACER && helper_tid) {
        skip_call(call, 0);
    }
}

/* Its parent is the program, whose handlers its own were not meant to replace. */
static void before_getppid_or_sigaction(struct call *call)
{
    if (me.is_helper)
        skip_call(call, is_call_of(call, "getppid") ? getpid() : 0);
}

/* If it gives up, QEMU waits for every thread to leave its block. */
static void before_exit_group(UNUSED struct call *call)
{
    if (!me.is_helper)
        return;
    pthread_mutex_lock(&threads_lock);
    for (struct thread *each = threads; each; each = each->next)
        each->must_rest = false;
    pthread_mutex_unlock(&threads_lock);
}

static void after_wait(struct call *call)
{
    pid_t awaited = call->arguments[0];
    if (call->result != -ECHILD || awaited <= 0)
        return;
    if (me.is_helper) {
        guest_put(call->arguments[1], W_STOPCODE(SIGSTOP), sizeof(int));
        call->result = awaited;
    } else if (awaited == helper_tid) {
        while (!helper_is_done)
            nap();
        helper_tid = 0;
        call->result = awaited;
    }
}

/* ---- ptrace ---- */

/* It reads the stack pointer and searches the rest for pointers, so their order does not matter. */
static int64_t give_registers(const struct thread *thread, uint64_t to)
{
    const struct syscall_abi *abi = &guest->abi;
    for (uint32_t i = 0; i < abi->ptrace_words; i++) {
        int32_t from_sp = i - abi->stack_register;
        uint32_t word = (abi->ptrace_stack_word + abi->ptrace_words + from_sp) % abi->ptrace_words;
        uint64_t value = register_in(thread->registers, from_sp);
        if (!guest_put(to + word * guest->word_size, value, guest->word_size))
            return -EFAULT;
    }
    return 0;
}

static int64_t give_register_set(const struct thread *thread, uint64_t set, uint64_t iovec)
{
    uint64_t size = guest->abi.ptrace_words * guest->word_size;
    if (set != NT_PRSTATUS || guest_word(iovec, 1) < size ||
        !guest_put(iovec + guest->word_size, size, guest->word_size))
        return -EINVAL;
    return give_registers(thread, guest_word(iovec, 0));
}

static void after_ptrace(struct call *call)
{
    if (!me.is_helper)
        return;
    uint64_t request = call->arguments[0];
    pthread_mutex_lock(&threads_lock);
    struct thread *thread = threads;
    while (thread && (thread == &me || thread->tid != (pid_t)call->arguments[1]))
        thread = thread->next;
    call->result = thread ? 0 : -ESRCH;
    if (thread && (request == PTRACE_ATTACH || request == PTRACE_DETACH))
        thread->must_rest = request == PTRACE_ATTACH;
    else if (thread && request == GET_REGISTERS)
        call->result = give_registers(thread, call->arguments[3]);
    else if (thread && request == PTRACE_GETREGSET)
        call->result = give_register_set(thread, call->arguments[2], call->arguments[3]);
    pthread_mutex_unlock(&threads_lock);

    /* A running thread takes the slow path at least every 65,536 blocks. */
    while (thread && request == PTRACE_ATTACH && !thread->is_at_rest)
        nap();
}

void repair_leak_check(void)
{
    pthread_atfork(NULL, NULL, in_forked_child);
    intercept(NULL, enter_any, go_on);
    intercept("exit", before_exit, NULL);
    intercept("exit_group", before_exit_group, NULL);
    intercept("clone", before_clone, after_clone);
    intercept("prctl", before_prctl, NULL);
    intercept("getppid rt_sigaction", before_getppid_or_sigaction, NULL);
    intercept("wait4", NULL, after_wait);
    intercept("ptrace", NULL, after_ptrace);
}
