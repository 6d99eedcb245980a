/* The syscalls of the window, as they end. */
#include "rows.h"

struct syscalls {
    bool with_stacks;
    VECTOR(struct syscall) rows;
    syscall_words data;
    stack_entries stacks;
};

static void on_syscall(void *state, struct engine *engine, struct thread *thread,
                       const int64_t *result)
{
    struct syscalls *self = state;
    uint64_t start = thread->state.syscall_start, end = thread->state.clock;
    if (!clip(engine->window, &start, &end))
        return;
    struct syscall row = see_syscall(&self->data, thread, result);
    if (self->with_stacks) {
        row.stack = self->stacks.count;
        engine->backlog += row.stack_depth = thread->context->frames.count;
        append_stack(&self->stacks, thread);
    }
    PUSH(self->rows) = row;
}

OBSERVER(syscalls, .on_syscall = on_syscall)
