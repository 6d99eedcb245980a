#include "repairs.h"

static bool has_large_mappings, sees_crashes, sees_paths;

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
    repair_busy_files();
    repair_proc_files();
    sees_paths = repair_paths();
    sees_crashes = repair_cores();
    sees_crashes &= watch_shortfalls();
}

void repair_at_first_block(void)
{
    if (!has_large_mappings)
        tell_of_missing_repair("large mappings");
    if (!sees_crashes)
        tell_of_missing_repair("crashes");
    if (!sees_paths)
        tell_of_missing_repair("the sysroot's absolute links, which lead to the host");
    if (!find_main_stack())
        tell_of_missing_repair("the stack's limit");
    if (guest->traits & TRAIT_X86_HANDLERS && !repair_x86_handlers())
        tell_of_missing_repair("signal handlers");
    else if (guest->traits & TRAIT_X86_HANDLERS && !repair_float_traps())
        tell_of_missing_repair("floating-point traps");
    if (guest->traits & TRAIT_SEGMENTS && !repair_i386_threads())
        tell_of_missing_repair("thread-local storage");
}

uint64_t *clone_flags(struct call *call)
{
    return &call->arguments[guest->traits & TRAIT_CLONE_STACK_FIRST ? 1 : 0];
}
