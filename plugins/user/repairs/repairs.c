#include "repairs.h"

static THREAD_LOCAL struct place interrupted, faulted;
static bool has_large_mappings, sees_crashes;

/* Of two that intercept one syscall, the earlier may skip it before the later sees it. */
void install_repairs(void)
{
    has_large_mappings = allow_large_mappings();
    lay_out_for_sanitizer();
    repair_leak_check();
    repair_groups();
    repair_main_stack();
    repair_limits();
    track_ranges();
    repair_vfork();
    repair_sigaction();
    repair_missing_commands();
    repair_robust_futexes();
    sees_crashes = repair_cores() & watch_shortfalls();
}

void repair_at_first_block(void)
{
    if (!has_large_mappings)
        tell_of_missing_repair("large mappings");
    if (!sees_crashes)
        tell_of_missing_repair("crashes");
    if (!find_main_stack())
        tell_of_missing_repair("the stack's limit");
    if (guest->traits & TRAIT_X86_HANDLERS && !repair_x86_handlers())
        tell_of_missing_repair("signal handlers");
    if (guest->traits & TRAIT_SEGMENTS && !repair_i386_threads())
        tell_of_missing_repair("thread-local storage");
}

void repair_after_fault(void)
{
    faulted = place_in(self.registers);
}

void repair_around_signals(bool has_delivered)
{
    if (is_delivering_signals())
        interrupted = place_in(self.registers);
    else if (has_delivered)
        start_x86_handlers(interrupted);
}

void repair_before_death(int signal)
{
    if (self.registers)
        explain_death(signal, faulted, interrupted);
    hand_over_writes(NULL);
    dump_no_second_core();
}

uint64_t *clone_flags(struct call *call)
{
    return &call->arguments[guest->traits & TRAIT_CLONE_STACK_FIRST ? 1 : 0];
}
