/* Sees QEMU take control away from the guest. The plugin API tells of no signal, and of no trap
 * before QEMU 10.2, but each such moment passes through the C library. */
#undef _FORTIFY_SOURCE /* It would swap siglongjmp for a variant with rules about stacks. */
#include <setjmp.h>

#include "private.h"

static THREAD_LOCAL struct {
    const void *lock; /* the outermost that this thread holds */
    const struct exit *exit;
    bool has_locked, is_delivering;
} thread;

static bool has_handlers, has_looked_for_signals;

/* ---- An exit of our own. Only QEMU can undo part of a block, and it does so for a fault ---- */

enum { EXCEPTION_SEARCH_BYTES = 1024 };

struct exit {
    uint64_t address;
    enum x86_exception exception;
};

void leave_x86_block(void *host_code, uint64_t address, enum x86_exception exception)
{
    ucontext_t context = {0};
    struct sigaction action;
#if defined(__x86_64__)
    context.uc_mcontext.gregs[REG_RIP] = (uintptr_t)host_code;
#elif defined(__aarch64__)
    context.uc_mcontext.pc = (uintptr_t)host_code;
#endif
    thread.exit = &(struct exit){address, exception};
    pthread_sigmask(SIG_BLOCK, NULL, &context.uc_sigmask);
    sigaction(SIGSEGV, NULL, &action);
    action.sa_sigaction(SIGSEGV, &(siginfo_t){.si_signo = SIGSEGV, .si_code = SEGV_MAPERR},
                        &context);
    abort();
}

/* The exception's number lies a little past the jump buffer, and past the vCPU's own number. */
static RARE void replace_fault(int32_t *buffer)
{
    size_t at = smaller(EXCEPTION_SEARCH_BYTES, (char *)self.registers - (char *)buffer) / 4 - 1;
    while (at && buffer[at] != X86_PAGE_FAULT)
        at--;
    require(at, "raises exceptions in an unknown way");
    buffer[at] = thread.exit->exception;
    set_guest_pc(thread.exit->address);
    thread.exit = NULL;
}

/* ---- QEMU's exits ---- */

/* Arm's helpers and x86-64's vsyscalls are in the last pages, and QEMU carries them out itself.
 * When it leaves its loop for want of room to translate, no block's large frame is on the stack. */
static enum left reason_to_leave(void)
{
    enum { HALF_A_FRAME = 512, LAST_PAGES = 1 << 24 };
    if (qemu.is_system || is_at_syscall())
        return LEFT_FOR_QEMU;
    if (self.block_frame && (char *)__builtin_frame_address(0) > self.block_frame + HALF_A_FRAME)
        return LEFT_BETWEEN_BLOCKS;
    uint64_t from_end = guest_unsigned(-place_in(self.registers).pc);
    bool is_helper = from_end && from_end < (guest->word_size == 8 ? LAST_PAGES : 1 << 16);
    return is_helper && !(guest->traits & TRAIT_SEGMENTS) ? LEFT_FOR_QEMU : LEFT_UNFINISHED;
}

/* Every early exit from a block is a siglongjmp. The translator's own pass other values than 1. */
static void on_siglongjmp(sigjmp_buf target, int value)
{
    if (value == 1 && self.registers && (void *)target >= self.cpu &&
        (uintptr_t)self.registers - (uintptr_t)target < VCPU_HEADER_BYTES) {
        if (thread.exit)
            replace_fault((int32_t *)target);
        check_loop(target);
        events->block_left(reason_to_leave());
        if (is_at_syscall())
            prepare_syscall();
        thread.lock = NULL;
    }
    siglongjmp(target, value);
}

/* ---- User mode ---- */

/* QEMU blocks every signal while it delivers some, and otherwise never SIGSEGV. */
static int on_sigprocmask(int how, const sigset_t *mask, sigset_t *old)
{
    if (self.is_unsettled)
        settle_syscall();
    if (self.registers && !self.in_syscall && !thread.exit) {
        bool was_delivering = thread.is_delivering;
        thread.is_delivering = mask && sigismember(mask, SIGSEGV);
        has_looked_for_signals |= thread.is_delivering;
        if (thread.is_delivering)
            note_pause();
        events->pause(was_delivering && !thread.is_delivering);
    }
    self.registers = self.registers ?: pause_new_thread();
    return sigprocmask(how, mask, old);
}

bool is_delivering_signals(void)
{
    return thread.is_delivering;
}

/* It then blocks even those that the C library reserves. */
bool signal_is_waiting(uint64_t mask)
{
    return mask >> (RESERVED_SIGNAL - 1) & 1;
}

/* QEMU ends a guest that takes a fatal signal by sending it to itself. */
static int on_kill(pid_t pid, int signal)
{
    if (pid == getpid() && signal != SIGSTOP)
        events->death(signal);
    return kill(pid, signal);
}

static void after_sigaction(struct call *call)
{
    has_handlers |= call->result == 0 && call->arguments[1];
}

static void before_sigreturn(UNUSED struct call *call)
{
    require(has_looked_for_signals || !has_handlers, "delivers signals unseen");
}

bool watch_signals(void)
{
    intercept("rt_sigaction", NULL, after_sigaction);
    intercept("sigreturn rt_sigreturn", before_sigreturn, NULL);
    return DETOUR({"siglongjmp", on_siglongjmp}, {"sigprocmask", on_sigprocmask},
                  {"kill", on_kill});
}

/* ---- System mode: QEMU delivers a trap while it holds its big lock ---- */

static int on_lock(pthread_mutex_t *mutex)
{
    thread.has_locked = true;
    if (self.registers && !thread.lock) {
        thread.lock = mutex;
        events->before_traps();
    }
    return pthread_mutex_lock(mutex);
}

static int on_unlock(pthread_mutex_t *mutex)
{
    int result = pthread_mutex_unlock(mutex);
    if (thread.lock == mutex) {
        thread.lock = &thread; /* QEMU may take other locks on our behalf. */
        events->after_traps();
        thread.lock = NULL;
    }
    return result;
}

/* A vCPU's thread takes that lock before it runs anything. */
bool has_seen_lock(void)
{
    return thread.has_locked;
}

void watch_traps(void)
{
    require(DETOUR({"siglongjmp", on_siglongjmp}, {"pthread_mutex_lock", on_lock},
                   {"pthread_mutex_unlock", on_unlock}),
            "hides its traps");
}
