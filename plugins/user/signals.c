/* Faults and signals in user mode. Every delivery of a signal starts with sigprocmask, and the
 * thread that takes a fatal one calls kill. */
#undef _FORTIFY_SOURCE /* It would swap siglongjmp for a variant with rules about stacks. */
#include <setjmp.h>
#include <signal.h>

#include "qemu/imports.h"
#include "qemu/interception.h"
#include "qemu/registers.h"
#include "stream.h"
#include "user.h"
#include "user/repairs/repairs.h"

static void write_place(enum record_kind kind)
{
    struct place place = registers_place(self.registers);
    write_event(kind, 0, &place, sizeof place);
}

static void on_siglongjmp(sigjmp_buf target, int value)
{
    if (leaves_block(target, value)) {
        if (!self.is_repeating)
            write_place(REC_LEFT);
        self.paused = self.is_repeating = false;
        if (!on_block_left())
            repair_after_fault();
    }
    siglongjmp(target, value);
}

static int on_sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
    if (self.is_unsettled)
        settle_syscall();
    if (self.registers && !self.in_syscall)
        repair_around_signals(set);
    if (self.registers && !self.in_syscall && !self.paused) {
        write_place(REC_PAUSE);
        self.paused = true;
        self.paused_sp = registers_near_sp(0);
        self.sample |= STACK_RESUMED;
        stream_update_limit();
    }
    return sigprocmask(how, set, old);
}

/* QEMU ends a guest that takes a fatal signal by sending it to itself. */
static int on_kill(pid_t pid, int signal)
{
    if (pid == getpid() && signal != SIGSTOP) {
        repair_before_death(signal);
        process_dies(signal);
    }
    return kill(pid, signal);
}

bool watch_process(void)
{
    const struct detour detours[] = {
        {"siglongjmp", on_siglongjmp}, {"sigprocmask", on_sigprocmask}, {"kill", on_kill}};
    return detours_install(detours, sizeof detours / sizeof *detours);
}
