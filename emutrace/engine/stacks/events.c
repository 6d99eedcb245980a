/* Takes events in turn, and acts on those that are not blocks. */
#include "rules.h"

static void on_task(struct engine *engine, struct task task, unsigned detail)
{
    struct thread *thread = NULL;
    spend(engine, engine->threads.count + engine->streams.count);
    FOR_EACH(each, engine->threads) {
        const struct task *known = &(*each)->state.task;
        if (known->process_image == task.process_image &&
            (known->tid == task.tid || known->tid == UNCLAIMED))
            thread = *each;
    }
    bool is_new = !thread || thread->state.task.tid == UNCLAIMED;
    if (!thread) {
        thread = thread_new(engine, task);
        if ((thread->state.names_waits = !!(detail & TASK_NAMES_WAITS)))
            start_clock(engine, thread);
        thread_give_home(engine, thread, 0);
        if (detail & TASK_IN_SYSTEM)
            start_task(engine, thread, detail);
    }
    thread->state.task = task;
    thread->state.has_registers = detail & TASK_HAS_REGISTERS;
    if (is_new) {
        thread->context->state.pid = task.pid;
        thread->context->state.tid = task.tid;
        context_announce(engine, thread->context);
        engine->totals.blind_threads += !thread->state.has_registers;
    }
    if (thread->state.is_system)
        run_task(engine, thread, current_thread(engine), (detail >> TASK_CPU_SHIFT) % MAX_CPUS);
    FOR_EACH(stream, engine->streams)
        if (*stream == thread)
            *stream = NULL;
    GROW_TO(engine->streams, (size_t)engine->stream + 1);
    engine->streams.items[engine->stream] = thread;
}

static void on_stamp(struct engine *engine, struct thread *thread, struct stamp stamp, unsigned why)
{
    engine->published = MAX(engine->published, thread->state.clock);
    if (why & STAMP_JOINS)
        thread_wait_until(engine, thread, engine->published);
    else if (why & STAMP_SIBLING && join_under_way(thread->context))
        wait_for_ended_siblings(engine, thread);
    else if (why & STAMP_SIBLING && thread->state.clock < engine->published)
        engine->totals.unawaited_ends++;
    if (!stamp.host_ns) /* The controller found the thread gone. */
        post_end(engine, thread);
    else
        NOTIFY(on_stamp, thread, stamp.host_ns);
}

static void on_left(struct engine *engine, struct thread *thread, struct place place, enum left how)
{
    struct thread_state *state = &thread->state;
    uint32_t index;
    if (state->pause == PAUSED)
        state->pause = RUNNING;
    if (state->exit & EXIT_RETIRED)
        return;
    set_stack_pointer(thread, place.sp);
    if (how != LEFT_BETWEEN_BLOCKS &&
        find_instruction(engine, &engine->blocks.items[state->last_block], place.pc, &index))
        cut_block(engine, thread, index + 1);
    else
        retire_block(engine, thread);
}

static void on_syscall(struct engine *engine, struct thread *thread, struct syscall_entry entry,
                       bool leaves)
{
    struct thread_state *state = &thread->state;
    retire_block(engine, thread);
    thread->was_corrected = thread->sp_was_off;
    engine->totals.stack_corrections += thread->was_corrected;
    state->syscall = entry;
    state->in_syscall = state->is_system ? IN_TRACED_SYSCALL
                        : leaves         ? IN_LEAVING_SYSCALL
                                         : IN_WAITING_SYSCALL;
    thread->syscall_data.count = 0;
    state->posts_seen = engine->broad_posts.count;
    if (leaves)
        post_end(engine, thread);
    /* The syscall owns the instruction that made it, so that its slice has a length. */
    bool has_frames = thread->context->frames.count;
    state->syscall_start = state->clock - (has_frames && top_frame(thread)->start < state->clock);
}

static void on_result(struct engine *engine, struct thread *thread, int64_t result)
{
    retire_block(engine, thread); /* A block that still ran would count on having a frame. */
    if (thread->state.in_syscall)
        end_syscall(engine, thread, &result);
    thread->state.in_syscall = IN_NO_SYSCALL;
    note_wake(engine, thread);
    if (result == RESULT_SIGRETURN)
        on_sigreturn(engine, thread);
}

static void on_gap(struct engine *engine, struct thread *thread)
{
    struct thread_state *state = &thread->state;
    retire_block(engine, thread);
    abandon_frames(engine, thread);
    if (state->is_system)
        forget_callers(engine, thread);
    state->pause = RUNNING;
    engine->totals.gaps++;
}

static void on_end(struct engine *engine, struct thread *thread, uint64_t host_ns, unsigned how)
{
    const struct thread_state *state = &thread->state;
    if (state->in_syscall == IN_WAITING_SYSCALL) {
        bool was_ended_by_sibling = state->names_waits && how & END_AT_BOUNDARY;
        if (was_ended_by_sibling)
            thread_wait_until(engine, thread, time_of_process(engine, state->task.pid));
        on_stamp(engine, thread, (struct stamp){0, host_ns},
                 was_ended_by_sibling ? 0 : STAMP_JOINS);
    }
    note_wake(engine, thread);
    on_post(engine, thread, CHANNEL_PROCESS, state->task.pid);
    if (!how && state->pause != PAUSED && !(state->exit & EXIT_RETIRED))
        engine->totals.uncertain_instructions +=
            engine->blocks.items[state->last_block].instructions - 1;
    if (state->is_system)
        return; /* The machine has stopped; the task has not. */
    enum ending outside_syscall = how & END_BY_SIGNAL ? ENDING_BY_SIGNAL : ENDING_RUNNING;
    thread_close(engine, thread, state->in_syscall ? ENDING_IN_SYSCALL : outside_syscall);
}

static uint64_t two_words(const uint32_t *words)
{
    return words[0] | (uint64_t)words[1] << 32;
}

static void on_access(struct engine *engine, struct thread *thread, uint32_t detail,
                      struct access access)
{
    const struct thread_state *state = &thread->state;
    /* A syscall's stores follow its block. So does an access to a device: QEMU leaves the block,
     * and runs that instruction again unannounced. */
    struct position position = state->pending.from;
    uint64_t time = state->clock - 1;
    uint32_t syscall = NO_SYSCALL;
    if (!(state->exit & EXIT_RETIRED)) {
        uint32_t count = engine->blocks.items[state->last_block].instructions;
        position = (struct position){state->last_block, detail >> 4};
        time = state->clock - count + position.instruction;
    } else if (position.block == NO_BLOCK) {
        return;
    } else if (!state->is_system) {
        bool is_signals =
            state->pending.exit == EXIT_SIGNAL && thread->context->interruptions.count;
        syscall = is_signals ? SIGNAL_FRAME + (uint8_t)LAST(thread->context->interruptions).signal
                             : state->syscall.number;
    }
    struct memory_access seen = {
        time, access.address, access.value & ACCESS_MASK(detail), position,
        state->task.process_image, state->task.tid, syscall,
        ACCESS_SIZE(detail), detail & 1, !(detail & ACCESS_UNKNOWN)};
    if (time < state->clock && time >= engine->window.start && time < engine->window.end)
        NOTIFY(on_access, thread, &seen);
}

static bool is_request(uint32_t word)
{
    return word == HEADER(REC_GAP, GAP_ASKS_START, 0) || word == HEADER(REC_GAP, GAP_ASKS_STOP, 0);
}

/* A program may stop its recording and start it again. The engine that follows the run never stops,
 * so it can put its state into the events where they go on, and the stacks stay whole. False if the
 * record has nothing to do with that. */
static bool on_splice(struct engine *engine, const uint32_t *record)
{
    if (HEADER_KIND(*record) == REC_DATA && HEADER_DETAIL(*record) == DATA_OF_STATE) {
        size_t room = 4 * (HEADER_WORDS(*record) - 1);
        EXTEND(engine->spliced_state, record + 2, MIN(record[1], room));
    } else if (*record == HEADER(REC_GAP, GAP_RESTORES, 0)) {
        engine->totals.gaps++;
        close_everything(engine, ENDING_BY_GAP);
        engine_restore(engine, engine->spliced_state.items, engine->spliced_state.count,
                       UINT64_MAX);
        engine->spliced_state.count = 0;
    } else {
        return is_request(*record);
    }
    return true;
}

static void on_system_record(struct engine *engine, struct thread *thread, const uint32_t *record)
{
    uint32_t detail = HEADER_DETAIL(*record);
    switch (HEADER_KIND(*record)) {
    case REC_TRAP:
        return on_trap(engine, thread, PAYLOAD(struct place), MIN(detail, TRAP_RESET));
    case REC_RESUME:
        return on_resume(engine, thread, PAYLOAD(struct resume), detail);
    case REC_SWITCH:
        return on_switch(engine, thread, record[1], detail);
    case REC_WAKE:
        NOTIFY(on_kernel_event, thread, EVENT_WAKES, detail,
               (struct probe_values){{record[1], record[2]}});
        return;
    case REC_PROBE:
        return on_probe(engine, thread, PAYLOAD(struct probe_values), detail);
    }
}

static void on_record(struct engine *engine, const uint32_t *record)
{
    uint32_t kind = HEADER_KIND(*record), detail = HEADER_DETAIL(*record);
    if ((kind == REC_GAP || kind == REC_DATA) && on_splice(engine, record))
        return;
    if (kind == REC_STREAM)
        engine->stream = record[1] % MAX_STREAMS;
    else if (kind == REC_TASK && PAYLOAD(struct task).tid != UNCLAIMED &&
             (!(detail & TASK_IN_SYSTEM) || engine->functions.count >= STAND_INS))
        on_task(engine, PAYLOAD(struct task), detail);
    else if (kind == REC_GAP && detail & GAP_FOR_ALL)
        engine->totals.gaps++, close_everything(engine, ENDING_BY_GAP);
    struct thread *thread = current_thread(engine);
    if (!thread)
        return;
    context_load(engine, thread->context);
    if (thread->state.is_system && kind >= REC_TRAP && kind <= REC_PROBE)
        return on_system_record(engine, thread, record);
    switch (kind) {
    case REC_MEMORY:
        if (detail <= MEMORY_LENT)
            NOTIFY(on_memory, thread, detail, PAYLOAD(struct memory_change));
        return;
    case REC_STAMP:
        if (is_too_deep(thread->context))
            on_gap(engine, thread);
        return on_stamp(engine, thread, PAYLOAD(struct stamp), detail);
    case REC_STACK:
        return on_stack(engine, thread, PAYLOAD(struct stack), detail);
    case REC_STACK_PRINT:
        return on_stack_print(engine, thread, &PAYLOAD(struct stack_print), detail);
    case REC_LEFT:
        return on_left(engine, thread, PAYLOAD(struct place), detail);
    case REC_PAUSE:
        return on_pause(engine, thread, PAYLOAD(struct place));
    case REC_SYSCALL:
        return on_syscall(engine, thread, PAYLOAD(struct syscall_entry), detail & SYSCALL_LEAVES);
    case REC_DATA:
        EXTEND(thread->syscall_data, record, 1 + HEADER_WORDS(*record));
        return;
    case REC_RESULT:
        return on_result(engine, thread, two_words(record + 1));
    case REC_POST:
        return on_post(engine, thread, detail, two_words(record + 1));
    case REC_AWAIT:
        return on_await(engine, thread, detail, two_words(record + 1));
    case REC_FORK:
        NOTIFY(on_fork, thread, record[1]);
        thread_fork(engine, thread, record[1]);
        LAST(engine->threads)->state.syscall = thread->state.syscall; /* It may store there. */
        return;
    case REC_GAP:
        return on_gap(engine, thread);
    case REC_END:
        return on_end(engine, thread, two_words(record + 1), detail);
    }
}

/* Returns its size, or 0 if it is damaged. */
static size_t take_record(struct engine *engine, const uint32_t *at, const uint32_t *end)
{
    if (!is_stored_event(*at) || HEADER_WORDS(*at) >= end - at) {
        engine->is_damaged = true;
        return 0;
    }
    struct thread *thread = current_thread(engine);
    if (HEADER_KIND(*at) == REC_ACCESS) {
        if (thread && engine->hooked.on_access)
            on_access(engine, thread, HEADER_DETAIL(*at), *(const struct access *)(at + 1));
    } else if (shape_of(*at).is_known) {
        if (thread) {
            engine->latest = MAX(engine->latest, thread->state.clock);
            NOTIFY(before_record, thread, at);
        }
        on_record(engine, at);
        if (engine->hooked.after_record && (thread = current_thread(engine)))
            NOTIFY(after_record, thread, at);
    }
    return 1 + HEADER_WORDS(*at);
}

/* Takes the blocks or the record at `at`. Returns `at` where the run must stop. */
static const uint32_t *take_plain(struct engine *engine, const uint32_t *at, const uint32_t *end,
                                  const uint32_t *limit)
{
    struct thread *thread = current_thread(engine);
    if (*at >= engine->blocks.count)
        return engine->heeds_requests && is_request(*at) ? at : at + take_record(engine, at, limit);
    if (!thread)
        return at + 1; /* The record that named the stream's thread was lost in a gap. */
    context_load(engine, thread->context);
    return run_blocks(engine, thread, at, stride_end(engine, at, end, 1));
}

static const uint32_t *take_phrases(struct engine *engine, const uint32_t *at, const uint32_t *end)
{
    struct thread *thread = current_thread(engine);
    if (!thread)
        return at + 1;
    context_load(engine, thread->context);
    return run_phrases(engine, thread, at, stride_end(engine, at, end, PHRASE_BLOCKS));
}

static const uint32_t *take_phrased(struct engine *engine, const uint32_t *at, const uint32_t *end,
                                    const uint32_t *limit, bool runs)
{
    if (is_phrase_header(*at) && HEADER_WORDS(*at) < limit - at && define_phrase(engine, at)) {
        uint32_t newest = engine->phrases.count - 1;
        if (runs)
            take_phrases(engine, &newest, &newest + 1);
    } else if (runs) {
        return *at < engine->phrases.count ? take_phrases(engine, at, end)
                                           : at + take_record(engine, at, limit);
    }
    return at + 1 + (*at & RECORD_FLAG ? HEADER_WORDS(*at) : 0);
}

/* Returns how many words it took: fewer than `enough` if it reached a stop, met damage, has a
 * backlog, or needs a break. */
API size_t engine_run(struct engine *engine, const uint32_t *words, size_t count, size_t enough,
                      enum event_form form)
{
    const uint32_t *at = words, *last = NULL, *end = words + MIN(enough, count),
                   *limit = words + count;
    uint64_t tired = effort_at_break(engine, enough);
    engine->backlog = 0;
    while (at < end && at != last && engine->backlog < BACKLOG_AT_ONCE && engine->effort < tired) {
        last = at;
        at = form == FORM_BLOCKS ? take_plain(engine, at, end, limit)
                                 : take_phrased(engine, at, end, limit, form == FORM_PHRASES);
    }
    return at - words;
}
