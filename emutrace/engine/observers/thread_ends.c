/* Each thread as it ends, or as the events do. */
#include "rows.h"

struct thread_end {
    uint64_t start, end, instructions;
    uint32_t process_image, pid, tid;
    uint32_t ending, syscall, stack, stack_depth, cpu;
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
    const struct thread_state *now = &thread->state;
    PUSH(self->rows) = (struct thread_end){
        thread->start, now->clock, thread_instructions(thread),
        now->task.process_image, now->task.pid, now->task.tid,
        ending, now->in_syscall ? now->syscall.number : NO_SYSCALL,
        self->stacks.count, thread->context->frames.count, now->cpu};
    if (self->with_stacks)
        append_stack(&self->stacks, thread);
}

OBSERVER(thread_ends, .on_thread_end = on_thread_end)
