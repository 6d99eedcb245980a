/* Looks closely at the engine's window: each block that ran in it, every thread's stack at its
 * start, or the steps that order writes. Far from the window, blocks run at full speed. */
#include "frames.h"

enum { BULK_BLOCKS = 64 };

/* The thread's frames, with the innermost at this instruction. */
static void output_stack(struct engine *engine, const struct thread *thread, struct position at)
{
    const struct thread_state *state = &thread->state;
    size_t first = engine->seen_frames.count, depth = thread->context->frames.count;
    RESERVE(engine->seen_frames, depth + 1);
    struct stack_entry *entries = engine->seen_frames.items + first;
    describe_stack(thread, entries);
    spend(engine, depth);
    const struct block *block = at.block == NO_BLOCK ? NULL : &engine->blocks.items[at.block];
    if (depth && block && !(state->exit & EXIT_RETIRED) && !(block->flags & BLOCK_STUB)) {
        entries[depth - 1].position = at;
        if (at.instruction >= (uint32_t)(block->instructions - block->tail_instructions))
            entries[depth - 1].function = block->tail_function;
    }
    /* A loop's accesses all have one stack. */
    bool repeats = engine->seen_stacks.count && LAST(engine->seen_stacks).depth == depth &&
                   !memcmp(entries - depth, entries, depth * sizeof *entries);
    engine->seen_frames.count += repeats ? 0 : depth;
    PUSH(engine->seen_stacks) = (struct seen_stack){
        state->task.process_image, state->task.pid, state->task.tid,
        state->in_syscall ? state->syscall.number : UINT32_MAX,
        engine->seen_frames.count - depth, depth, state->cpu};
}

/* A fault may pull the clock back, so a thread can pass the moment twice. The last time counts. */
static void watch_moment(struct engine *engine, struct thread *thread, bool is_new_block)
{
    const struct thread_state *state = &thread->state;
    uint64_t moment = engine->options.from;
    bool was_past = thread->is_past_moment;
    uint16_t cpu_before = thread->cpu_last_seen;
    thread->cpu_last_seen = state->cpu;
    thread->is_past_moment = state->clock > moment;
    if (was_past || !thread->is_past_moment || thread->start > moment)
        return;
    struct position at = state->pending.from;
    if (!(state->exit & EXIT_RETIRED)) {
        uint32_t count = engine->blocks.items[state->last_block].instructions;
        uint64_t ahead = is_new_block ? MIN(state->clock - moment, count) : 1;
        at = (struct position){state->last_block, count - ahead};
    }
    output_stack(engine, thread, at);
    if (!is_new_block)
        LAST(engine->seen_stacks).cpu = cpu_before; /* It may only now have woken. */
}

static void output_run(struct engine *engine, const struct thread *thread, uint64_t time,
                       struct position first, uint32_t count, bool is_resumed)
{
    const struct task *task = &thread->state.task;
    PUSH(engine->runs) =
        (struct block_run){time, first, task->process_image, task->tid, 0, count, is_resumed};
}

static bool is_of(const struct block_run *run, struct task task)
{
    return run->process_image == task.process_image && run->tid == task.tid;
}

static void after_access(struct engine *engine, const struct thread *thread, unsigned wanted)
{
    const struct memory_access *access = &LAST(engine->accesses);
    if (wanted & INSPECT_STEPS && access->is_store)
        output_stack(engine, thread, access->position);
    if (!(wanted & INSPECT_RUNS))
        return;
    if (!engine->runs.count || !is_of(&LAST(engine->runs), thread->state.task) ||
        access->time - LAST(engine->runs).time >= LAST(engine->runs).count)
        output_run(engine, thread, access->time, access->position, 1, true);
    LAST(engine->runs).accesses++;
}

static struct memory_access step_of(const struct engine *engine, const struct thread *thread,
                                    enum step_kind kind)
{
    const struct thread_state *state = &thread->state;
    return (struct memory_access){.time = state->clock - (state->clock > 0),
                                  .position = state->pending.from,
                                  .process_image = state->task.process_image,
                                  .tid = state->task.tid,
                                  .syscall = UINT32_MAX,
                                  .kind = kind,
                                  .stream = engine->stream};
}

static void output_stamp(struct engine *engine, const struct thread *thread)
{
    bool is_idle = thread->state.in_syscall == IN_WAITING_SYSCALL;
    PUSH(engine->accesses) = step_of(engine, thread, is_idle ? STEP_IDLE_STAMP : STEP_STAMP);
}

/* After a record that gave the memory notes from `note` on. */
static void output_steps(struct engine *engine, const struct thread *thread, const uint32_t *record,
                         size_t note)
{
    /* A stamp that the controller has added does not stand in its true place. */
    if (thread && HEADER_KIND(*record) == REC_STAMP &&
        ((const struct stamp *)(record + 1))->host_ns)
        output_stamp(engine, thread);
    if (thread && HEADER_KIND(*record) == REC_TASK && !thread->state.is_system)
        PUSH(engine->accesses) = step_of(engine, thread, STEP_IDLE_STAMP);
    for (; note < engine->memory_notes.count; note++) {
        const struct memory_note *change = &engine->memory_notes.items[note];
        if (change->kind < MEMORY_MAPPED || change->kind > MEMORY_DISCARDED)
            continue;
        bool replaces = HEADER_KIND(*record) == REC_MEMORY && change->kind != MEMORY_UNMAPPED;
        struct memory_access step = {.time = change->time, .process_image = change->process_image,
                                     .syscall = UINT32_MAX, .kind = STEP_FORGETS,
                                     .stream = engine->stream};
        if (replaces) {
            step = step_of(engine, thread, STEP_REPLACES);
            step.syscall = thread->state.syscall.number;
            output_stack(engine, thread, step.position);
        }
        step.address = change->first, step.value = change->second;
        PUSH(engine->accesses) = step;
    }
}

static void shorten_run(struct engine *engine, const struct thread *thread)
{
    uint64_t now = thread->state.clock;
    for (size_t i = engine->runs.count; i-- > 0; spend(engine, 1)) {
        struct block_run *run = &engine->runs.items[i];
        if (is_of(run, thread->state.task) && !run->is_resumed) {
            run->count = MIN(run->count, now - MIN(now, run->time));
            return;
        }
    }
}

/* How many blocks surely lie outside the window, even if one of them waits for another thread. */
static size_t blocks_to_skip(const struct engine *engine, const struct thread *thread,
                             unsigned wanted)
{
    const struct options *options = &engine->options;
    if (wanted == INSPECT_STEPS || thread->state.clock >= options->to)
        return SIZE_MAX;
    return (options->from - MIN(options->from, latest_clock(engine))) / MAX_BLOCK_INSTRUCTIONS;
}

static const uint32_t *step_blocks(struct engine *engine, struct thread *thread, const uint32_t *at,
                                   const uint32_t *end, unsigned wanted)
{
    size_t skipped = blocks_to_skip(engine, thread, wanted);
    context_load(engine, thread->context);
    if (skipped >= BULK_BLOCKS)
        return run_blocks(engine, thread, at, at + MIN(skipped, (size_t)(end - at)));
    for (; at < end && *at < engine->blocks.count; at++) {
        run_blocks(engine, thread, at, at + 1);
        uint32_t count = engine->blocks.items[*at].instructions;
        uint64_t now = thread->state.clock;
        if (wanted & INSPECT_MOMENT)
            watch_moment(engine, thread, true);
        if (wanted & INSPECT_RUNS && now > engine->options.from && now - count < engine->options.to)
            output_run(engine, thread, now - count, (struct position){*at, 0}, count, false);
        if (now >= engine->options.to)
            return at + 1;
    }
    return at;
}

/* As engine_run, for an engine with no stops. */
API size_t engine_inspect(struct engine *engine, const uint32_t *words, size_t count, size_t enough,
                          unsigned wanted)
{
    const uint32_t *at = words, *end = words + MIN(enough, count);
    size_t full = engine->seen_frames.count + STACK_ENTRIES_AT_ONCE;
    uint64_t tired = effort_at_break(engine, enough);
    while (at < end && !engine->totals.is_damaged && engine->seen_frames.count < full &&
           engine->effort < tired) {
        struct thread *thread = current_thread(engine);
        if (thread && *at < engine->blocks.count) {
            at = step_blocks(engine, thread, at, stride_end(engine, at, end, 1), wanted);
            continue;
        }
        uint64_t clock = thread ? thread->state.clock : 0;
        size_t accesses = engine->accesses.count;
        bool is_the_same = thread && HEADER_KIND(*at) != REC_STREAM && HEADER_KIND(*at) != REC_TASK;
        if (wanted & INSPECT_STEPS && thread && HEADER_KIND(*at) == REC_END)
            output_stamp(engine, thread), accesses++;
        const uint32_t *record = at;
        size_t notes = engine->memory_notes.count;
        at += engine_run(engine, at, words + count - at, 1);
        thread = current_thread(engine);
        if (thread && engine->accesses.count > accesses)
            after_access(engine, thread, wanted);
        if (wanted & INSPECT_STEPS && at > record && *record & RECORD_FLAG)
            output_steps(engine, thread, record, notes);
        if (!thread)
            continue;
        if (wanted & INSPECT_RUNS && is_the_same && thread->state.clock < clock)
            shorten_run(engine, thread);
        if (wanted & INSPECT_MOMENT)
            watch_moment(engine, thread, false);
    }
    return at - words;
}

/* Empties the runs and their accesses but for the last, which later events may yet change. */
API void engine_keep_last_run(struct engine *engine)
{
    if (!engine->runs.count)
        return;
    size_t kept = LAST(engine->runs).accesses;
    if (kept)
        memmove(engine->accesses.items, engine->accesses.items + engine->accesses.count - kept,
                kept * sizeof *engine->accesses.items);
    engine->accesses.count = kept;
    engine->runs.items[0] = LAST(engine->runs);
    engine->runs.count = 1;
}
