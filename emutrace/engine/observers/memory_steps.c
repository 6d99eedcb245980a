/* Accesses, the stack of each write, and the stamps and changes of memory that order them. */
#include "rows.h"

/* For a range, `value` has its size. */
enum step_kind {
    STEP_LOAD,
    STEP_STORE,
    STEP_REPLACES, /* a syscall gave a range other contents */
    STEP_FORGETS,  /* a range was unmapped, or anything may have been written there */
    STEP_STAMP,
    STEP_IDLE_STAMP, /* its thread has run no instruction since the last */
    STEP_UNKNOWN,    /* a write that only a load has shown, which only Python makes */
};

struct memory_step {
    struct memory_access access;
    uint32_t stream;
    uint8_t kind;
};

struct memory_steps {
    VECTOR(struct memory_step) rows;
    VECTOR(struct seen_stack) stacks; /* one for each write */
    stack_entries frames;
};

static void add(struct memory_steps *self, struct engine *engine, const struct thread *thread,
                enum step_kind kind, const struct memory_access *access)
{
    PUSH(self->rows) = (struct memory_step){*access, engine->stream, kind};
    if (kind == STEP_STORE || kind == STEP_REPLACES) {
        const struct seen_stack *last = self->stacks.count ? &LAST(self->stacks) : NULL;
        struct seen_stack seen = see_stack(&self->frames, last, engine, thread, access->position);
        PUSH(self->stacks) = seen;
    }
}

static struct memory_access at_last_instruction(const struct thread *thread)
{
    const struct thread_state *now = &thread->state;
    return (struct memory_access){.time = now->clock - (now->clock > 0),
                                  .position = now->pending.from,
                                  .process_image = now->task.process_image,
                                  .tid = now->task.tid,
                                  .syscall = NO_SYSCALL};
}

static void on_access(void *state, struct engine *engine, struct thread *thread,
                      const struct memory_access *access)
{
    add(state, engine, thread, access->is_store ? STEP_STORE : STEP_LOAD, access);
}

static void on_memory(void *state, struct engine *engine, struct thread *thread,
                      enum memory_change_kind kind, struct memory_change change)
{
    if (kind < MEMORY_MAPPED || kind > MEMORY_DISCARDED)
        return;
    struct memory_access range = at_last_instruction(thread);
    range.address = change.first, range.value = change.second;
    bool replaces = kind != MEMORY_UNMAPPED && change.second != UINT64_MAX;
    if (replaces)
        range.syscall = thread->state.syscall.number;
    else
        range.tid = 0;
    add(state, engine, thread, replaces ? STEP_REPLACES : STEP_FORGETS, &range);
}

static void add_stamp(void *state, struct engine *engine, struct thread *thread, bool is_idle)
{
    struct memory_access place = at_last_instruction(thread);
    add(state, engine, thread, is_idle ? STEP_IDLE_STAMP : STEP_STAMP, &place);
}

static void before_record(void *state, struct engine *engine, struct thread *thread,
                          const uint32_t *record)
{
    if (HEADER_KIND(*record) == REC_END)
        add_stamp(state, engine, thread, thread->state.in_syscall == IN_WAITING_SYSCALL);
}

static void after_record(void *state, struct engine *engine, struct thread *thread,
                         const uint32_t *record)
{
    /* A stamp that the controller has added does not stand in its true place. */
    if (HEADER_KIND(*record) == REC_STAMP && PAYLOAD(struct stamp).host_ns)
        add_stamp(state, engine, thread, thread->state.in_syscall == IN_WAITING_SYSCALL);
    else if (HEADER_KIND(*record) == REC_TASK && !thread->state.is_system)
        add_stamp(state, engine, thread, true);
}

OBSERVER(memory_steps, .on_access = on_access, .on_memory = on_memory,
         .before_record = before_record, .after_record = after_record)
