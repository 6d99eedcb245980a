#include "repairs.h"

#include "guest_ranges.h"
#include "qemu/registers.h"
#include "stream.h"

static __thread struct {
    bool is_delivering;
    struct place interrupted, faulted;
} thread;

/* Of two that intercept one syscall, the earlier may skip it before the later sees it. */
void install_repairs(void)
{
    repair_page_table();
    repair_leak_check();
    repair_groups();
    repair_main_stack();
    repair_limits();
    track_ranges();
    repair_vfork();
    repair_sigaction();
    repair_missing_commands();
    repair_robust_futexes();
    repair_cores();
    watch_shortfalls();
}

void repair_at_first_block(void)
{
    find_main_stack();
    if (guest->traits & TRAIT_X86_HANDLERS)
        repair_x86_handlers();
    if (guest->traits & TRAIT_SEGMENTS)
        repair_i386_threads();
}

void repair_after_fault(void)
{
    thread.faulted = registers_place(self.registers);
}

/* QEMU blocks every signal while it delivers some, and otherwise never SIGSEGV. */
void repair_around_signals(const sigset_t *mask)
{
    bool was_delivering = thread.is_delivering;
    thread.is_delivering = mask && sigismember(mask, SIGSEGV);
    if (thread.is_delivering)
        thread.interrupted = registers_place(self.registers);
    else if (was_delivering)
        start_x86_handlers(thread.interrupted);
}

bool is_delivering_signals(void)
{
    return thread.is_delivering;
}

void repair_before_death(int signal)
{
    if (self.registers)
        explain_death(signal, thread.faulted, thread.interrupted);
    hand_over_writes(NULL);
    dump_no_second_core();
}

uint32_t in_guests_order(uint32_t value)
{
    return guest->big_endian ? __builtin_bswap32(value) : value;
}

uint64_t *clone_flags(struct call *call)
{
    return &call->arguments[guest->traits & TRAIT_CLONE_STACK_FIRST ? 1 : 0];
}
