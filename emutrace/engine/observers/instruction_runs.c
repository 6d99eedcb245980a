/* The instructions of the window in their order, with their accesses. */
#include "engine/observer.h"

/* Instructions that ran in a row. */
struct instruction_run {
    uint64_t time;
    struct position position;
    uint32_t process_image, tid;
    uint32_t accesses; /* how many of the next ones are its */
    uint16_t count;
    uint8_t is_resumed; /* it was given before, and only brings accesses that came late */
};

struct instruction_runs {
    VECTOR(struct instruction_run) runs;
    VECTOR(struct memory_access) accesses;
};

static bool is_of(const struct instruction_run *run, const struct thread *thread)
{
    const struct task *task = &thread->state.task;
    return run->process_image == task->process_image && run->tid == task->tid;
}

static void on_block(void *state, struct engine *engine, struct thread *thread, uint32_t id)
{
    const struct task *task = &thread->state.task;
    uint32_t count = engine->blocks.items[id].instructions;
    uint64_t start = thread->state.clock - count;
    if (start < engine->window.end)
        PUSH(((struct instruction_runs *)state)->runs) = (struct instruction_run){
            start, {id, 0}, task->process_image, task->tid, 0, count, false};
}

static void on_access(void *state, struct engine *engine, struct thread *thread,
                      const struct memory_access *access)
{
    struct instruction_runs *self = state;
    if (!self->runs.count || !is_of(&LAST(self->runs), thread) ||
        access->time - LAST(self->runs).time >= LAST(self->runs).count)
        PUSH(self->runs) = (struct instruction_run){
            access->time, access->position, access->process_image, access->tid, 0, 1, true};
    LAST(self->runs).accesses++;
    PUSH(self->accesses) = *access;
}

static void on_cut(void *state, struct engine *engine, struct thread *thread, uint32_t executed)
{
    struct instruction_runs *self = state;
    uint32_t rest = engine->blocks.items[thread->state.last_block].instructions - executed;
    uint64_t end = thread->state.clock - rest;
    for (size_t i = self->runs.count; rest && i-- > 0; spend(engine, 1)) {
        struct instruction_run *run = &self->runs.items[i];
        if (is_of(run, thread) && !run->is_resumed) {
            run->count = MIN(run->count, end - MIN(end, run->time));
            return;
        }
    }
}

OBSERVER(instruction_runs, .on_block = on_block, .on_access = on_access, .on_cut = on_cut)
