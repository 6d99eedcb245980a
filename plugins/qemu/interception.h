/* Lets the plugin change a guest's syscalls in user mode, on any QEMU.
 *
 * QEMU's own syscall callbacks can only watch. So a callback on the syscall instruction marks the
 * moment, and we edit the registers before QEMU reads them. The guest gets its registers back, and
 * the recording shows its own call, with the result that it saw. */
#pragma once

#include "api.h"

struct call {
    int64_t number;
    uint64_t arguments[6];
    int64_t result; /* as the kernel gives it: an error is its negative number */
    bool is_skipped; /* `result` stands, whatever QEMU is given to do */
    bool is_extra;   /* QEMU makes the changed call unseen, and the guest's own comes up again */
    bool is_refused; /* by QEMU, which did not ask the kernel */
};

typedef void interceptor(struct call *);

/* Call it before the guest starts. Spaces part the names, and one that this architecture lacks is
 * ignored. NULL stands for every syscall, and acts around the others. Either function may be NULL.
 *
 * `before` may change the number and arguments, or skip the call. It must not wait for another
 * thread, since QEMU takes this one to be running.
 * `after` gets the guest's own number and arguments, and may change the result or wait. It runs in
 * both sides of a fork, and also for RESULT_RESTART and RESULT_SIGRETURN, which are final. */
void intercept(const char *names, interceptor *before, interceptor *after);

void skip_call(struct call *, int64_t result);
bool has_failed(const struct call *);

/* The guest's number for a syscall, or -1. */
int64_t syscall_number(const char *name);

/* ---- The steps of one syscall, in their order ---- */

void watch_for_syscall(struct qemu_block *);
/* False if no syscall was the reason. */
bool on_block_left(void);
void on_qemu_syscall(int64_t number, const uint64_t arguments[6]);
void on_qemu_syscall_return(int64_t number, int64_t result);
/* If self.is_unsettled: before the guest's next block, or a signal frame, sees the registers.
 * True if that block only repeats the instruction, after an extra call. */
bool settle_syscall(void);
