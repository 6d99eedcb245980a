/* Each thread as it ends, or as the events do. */
#include "rows.h"

struct thread_end {
    uint64_t start, end, instructions;
    uint32_t ending;
    struct seen_stack stack;
};

struct thread_ends {
    bool with_stacks;
    VECTOR(struct thread_end) rows;
    stack_entries stacks;
};

static void on_thread_end(void *state, struct engine *engine, struct thread *thread,
                          enum ending ending)
{
    struct thread_ends *self = state;
    PUSH(self->rows) = (struct thread_end){thread->start, thread->state.clock,
                                           thread_instructions(thread), ending,
                                           seen_at(thread, self->stacks.count)};
    if (self->with_stacks)
        append_stack(&self->stacks, thread);
}

OBSERVER(thread_ends, .on_thread_end = on_thread_end)
