/* Stacks and syscalls, which several observers give out. */
#pragma once

#include "engine/observer.h"

struct stack_entry {
    struct position position;
    uint32_t function;
    uint16_t flags, signal;
};

typedef VECTOR(struct stack_entry) stack_entries;

/* Outermost first. Each frame is at the last instruction that it ran. */
static inline struct stack_entry *append_stack(stack_entries *to, const struct thread *thread)
{
    const struct frame *frames = thread->context->frames.items;
    size_t count = thread->context->frames.count;
    RESERVE(*to, count + 1);
    struct stack_entry *entries = to->items + to->count;
    for (size_t i = 0; i < count; i++)
        entries[i] = (struct stack_entry){
            i + 1 < count ? frames[i + 1].caller : thread->state.pending.from, frames[i].function,
            frames[i].flags & FRAME_LASTING, frames[i].signal};
    to->count += count;
    return entries;
}

struct seen_stack {
    uint32_t process_image, pid, tid, syscall, first, depth, cpu;
};

/* For a thread whose frames are at `first`. */
static inline struct seen_stack seen_at(const struct thread *thread, size_t first)
{
    const struct thread_state *state = &thread->state;
    return (struct seen_stack){state->task.process_image, state->task.pid, state->task.tid,
                               state->in_syscall ? state->syscall.number : NO_SYSCALL,
                               first, thread->context->frames.count, state->cpu};
}

/* Appends the thread's frames, with the innermost at this instruction. If they are just those of
 * `last`, as for all accesses of a loop, they are shared. */
static inline struct seen_stack see_stack(stack_entries *to, const struct seen_stack *last,
                                          struct engine *engine, const struct thread *thread,
                                          struct position at)
{
    size_t depth = thread->context->frames.count;
    struct stack_entry *entries = append_stack(to, thread);
    const struct block *block = at.block == NO_BLOCK ? NULL : &engine->blocks.items[at.block];
    if (depth && block && !(thread->state.exit & EXIT_RETIRED) && !(block->flags & BLOCK_STUB)) {
        entries[depth - 1].position = at;
        if (at.instruction >= (uint32_t)(block->instructions - block->tail_instructions))
            entries[depth - 1].function = block->tail_function;
    }
    spend(engine, depth);
    if (last && last->depth == depth && !memcmp(entries - depth, entries, depth * sizeof *entries))
        to->count -= depth;
    else
        engine->backlog += depth;
    return seen_at(thread, to->count - depth);
}

struct syscall {
    uint64_t serial; /* of its slice */
    uint64_t start, end;
    uint64_t a0, a1, a2, a3, a4, a5;
    int64_t result;
    uint32_t number, has_returned;
    uint32_t process_image, pid, tid;
    uint32_t data, data_words, stack, stack_depth;
    uint32_t fibre; /* its context's id, or 0 on the thread's own stack */
};

typedef VECTOR(uint32_t) syscall_words;

/* Appends the records of the bytes behind its arguments. */
static inline struct syscall see_syscall(syscall_words *data, const struct thread *thread,
                                         const int64_t *result)
{
    const struct thread_state *state = &thread->state;
    const struct syscall_entry *entry = &state->syscall;
    struct syscall row = {
        0, state->syscall_start, state->clock,
        entry->arguments[0], entry->arguments[1], entry->arguments[2],
        entry->arguments[3], entry->arguments[4], entry->arguments[5],
        .result = result ? *result : 0, .number = entry->number, .has_returned = result != NULL,
        .process_image = state->task.process_image, .pid = state->task.pid, .tid = state->task.tid,
        .data = data->count, .data_words = thread->syscall_data.count,
        .fibre = thread->context->state.is_fibre ? thread->context->state.id : 0};
    EXTEND(*data, thread->syscall_data.items, thread->syscall_data.count);
    return row;
}
