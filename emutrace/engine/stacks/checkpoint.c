/* Saves and restores all that the engine needs to go on from a place in the events.
 * Counts are no part of it: after a restore they start from zero. */
#include "rules.h"

#define NONE UINT32_MAX
#define LATEST_TIME (1ull << 56) /* Far past any run, and far from where sums overflow. */
#define MOST_EFFORT (1ull << 32) /* Restoring takes no break. */

static uint32_t index_of(const struct engine *engine, const struct context *context)
{
    if (!context)
        return NONE;
    size_t at = context_search(engine, context->state.process_image, context->high);
    while (engine->contexts.items[at] != context)
        at++;
    return at;
}

static void save_context(struct section_writer *writer, const struct context *context)
{
    struct saved_context saved = {.high = context->high, .frames = context->frames.count,
                                  .interruptions = context->interruptions.count,
                                  .borrowings = context->borrowings.count};
    struct context_state state = context->state;
    if (context->runner)
        state.left_at = context->runner->state.clock;
    ADD_ROW(writer, SECTION_CONTEXTS, saved);
    ADD_ROW(writer, SECTION_CONTEXT_STATES, state);
    FOR_EACH(frame, context->frames) {
        struct frame lasting = *frame;
        lasting.flags &= FRAME_LASTING, lasting.previous_outermost = 0;
        add_rows(writer, SECTION_FRAMES, &lasting, SAVED_FRAME_BYTES, 1);
    }
    FOR_EACH(interruption, context->interruptions)
        ADD_ROW(writer, SECTION_INTERRUPTIONS, *interruption);
    FOR_EACH(borrowing, context->borrowings)
        ADD_ROW(writer, SECTION_BORROWINGS, *borrowing);
}

static void save_thread(const struct engine *engine, struct section_writer *writer,
                        const struct thread *thread)
{
    struct saved_thread saved = {index_of(engine, thread->context), index_of(engine, thread->home),
                                 NONE, thread->syscall_data.count};
    FOR_EACH(stream, engine->streams)
        if (*stream == thread)
            saved.stream = stream - engine->streams.items;
    ADD_ROW(writer, SECTION_THREADS, saved);
    ADD_ROW(writer, SECTION_THREAD_STATES, thread->state);
    FOR_EACH(word, thread->syscall_data)
        ADD_ROW(writer, SECTION_SYSCALL_DATA, *word);
}

/* The state goes to engine.saved. */
API void engine_save(struct engine *engine)
{
    struct section_writer writer = {0};
    struct saved_engine saved = {engine->published, engine->stream, engine->next_context};
    ADD_ROW(&writer, SECTION_ENGINE, saved);
    FOR_EACH(context, engine->contexts) {
        last_borrowing(*context);
        save_context(&writer, *context);
    }
    FOR_EACH(thread, engine->threads)
        save_thread(engine, &writer, *thread);
    ADD_ROW(&writer, SECTION_BROAD_POSTS, engine->broad_posts);
    FOR_EACH(time, engine->post_times) {
        struct saved_post post = {time - engine->post_times.items, *time};
        if (*time)
            ADD_ROW(&writer, SECTION_POSTS, post);
    }
    write_sections(&writer, &engine->saved);
}

static bool is_position(const struct engine *engine, struct position position)
{
    return position.block == NO_BLOCK ||
           (position.block < engine->blocks.count &&
            position.instruction < engine->blocks.items[position.block].instructions);
}

static bool is_pending(const struct engine *engine, const struct pending *pending, size_t nested)
{
    if ((pending->exit == EXIT_CALL || pending->exit == EXIT_RETURN) &&
        pending->from.block == NO_BLOCK)
        return false;
    return is_position(engine, pending->from) &&
           (pending->exit == EXIT_SIGNAL ? nested > 0 : pending->exit <= EXIT_JUMP);
}

/* A JIT may name its code after a checkpoint was saved, whose frames then have the old functions.
 * Each frame stands in a block: the one that called the next frame, or else its thread's last. */
static void follow_renaming(const struct engine *engine, struct frame *frame, uint32_t id)
{
    if (id < engine->blocks.count && engine->blocks.items[id].flags & BLOCK_RENAMED) {
        frame->function = engine->blocks.items[id].function;
        frame->region = engine->blocks.items[id].region;
    }
}

static struct context *restore_context(struct engine *engine, struct section_reader *reader,
                                       struct saved_context saved, uint32_t last_block)
{
    struct context_state state;
    if (!TAKE_ROW(reader, SECTION_CONTEXT_STATES, state) || state.left_at > LATEST_TIME)
        return NULL;
    struct thread stand_in = {.state.task.process_image = state.process_image};
    struct context *context = context_new(engine, &stand_in, saved.high, false);
    context->state = state;
    context->accounted = state.executed;
    context_resume(engine, &stand_in, context);
    context->runner = NULL;
    for (struct frame frame, next; saved.frames > 0; saved.frames--) {
        if (!TAKE_ROW(reader, SECTION_FRAMES, frame))
            return NULL;
        struct section rest = reader->sections[SECTION_FRAMES];
        bool has_callee = saved.frames > 1 && take_row(&rest, &next, sizeof next);
        follow_renaming(engine, &frame, has_callee ? next.caller.block : last_block);
        if (frame.function >= engine->functions.count || !is_position(engine, frame.caller))
            return NULL;
        inherit_frames(engine, &stand_in, &frame, 1);
    }
    for (struct interruption each; saved.interruptions > 0; saved.interruptions--) {
        if (!TAKE_ROW(reader, SECTION_INTERRUPTIONS, each) ||
            !is_pending(engine, &each.pending, context->interruptions.count) ||
            (each.depth == 0 && !each.trap))
            return NULL;
        PUSH(context->interruptions) = each;
    }
    for (struct borrowing each; saved.borrowings > 0; saved.borrowings--) {
        if (!TAKE_ROW(reader, SECTION_BORROWINGS, each) || each.depth >= context->frames.count ||
            (context->borrowings.count && each.depth <= LAST(context->borrowings).depth))
            return NULL;
        PUSH(context->borrowings) = each;
    }
    note_depth(engine, context);
    if (context->state.tid != UNCLAIMED)
        context_announce(engine, context);
    return context;
}

/* The last block was counted before the checkpoint. It may still be cut short or run on into
 * another function, so what follows a checkpoint starts with that block. */
static void count_last_block(struct engine *engine, struct thread *thread)
{
    const struct block *block = &engine->blocks.items[thread->state.last_block];
    thread->state.syscall_start = thread->start -= block->instructions;
    thread->bias -= block->instructions;
    NOTIFY(on_blocks, thread, &thread->state.last_block, &thread->state.last_block + 1);
}

/* Gives those blocks up, so that this engine's counts and its successor's add up. Then finish it.
 */
API void engine_hand_over(struct engine *engine)
{
    FOR_EACH(each, engine->threads) {
        struct thread_state *state = &(*each)->state;
        if (!(state->exit & EXIT_RETIRED))
            state->clock -= engine->blocks.items[state->last_block].instructions;
        state->exit = EXIT_RETIRED;
    }
}

/* A home is closed with its thread, so no other may have it. */
static bool could_be_home(const struct engine *engine, const struct context *context,
                          uint32_t process_image)
{
    FOR_EACH(thread, engine->threads)
        if ((*thread)->home == context)
            return false;
    return !context->state.is_fibre && context->state.process_image == process_image;
}

/* A child that has not run is on no stream, and only its stack has no track. */
static bool is_claimed_or_waits(const struct saved_thread *saved, const struct thread_state *state,
                                const struct context *context)
{
    if (state->task.tid != UNCLAIMED)
        return context->state.tid != UNCLAIMED;
    return context->state.tid == UNCLAIMED && saved->stream == NONE &&
           saved->home == saved->context;
}

static bool could_be_in_block(const struct engine *engine, const struct thread_state *state)
{
    return state->last_block < engine->blocks.count &&
           state->clock >= engine->blocks.items[state->last_block].instructions;
}

static bool restore_thread(struct engine *engine, struct section_reader *reader,
                           struct saved_thread saved, struct context **contexts, size_t count,
                           uint64_t earliest_wake)
{
    struct thread_state row, *state = &row;
    if (!TAKE_ROW(reader, SECTION_THREAD_STATES, row) || saved.context >= count ||
        (saved.home != NONE && saved.home >= count))
        return false;
    struct context *context = contexts[saved.context];
    bool is_mid_block = !(state->exit & EXIT_RETIRED);
    if ((state->is_system && engine->functions.count < STAND_INS) || context->runner ||
        context->state.process_image != state->task.process_image || state->clock > LATEST_TIME ||
        (saved.home != NONE &&
         !could_be_home(engine, contexts[saved.home], state->task.process_image)) ||
        !is_claimed_or_waits(&saved, state, context) ||
        !is_pending(engine, &state->pending, context->interruptions.count) ||
        (is_mid_block && (!could_be_in_block(engine, state) || !context->frames.count)))
        return false;
    struct thread *thread = thread_new(engine, state->task);
    thread->state = *state;
    if (is_waiting(state))
        thread->state.clock = MAX(state->clock, MIN(engine->published, earliest_wake));
    thread->start = thread->state.syscall_start = thread->state.clock;
    thread->home = saved.home == NONE ? NULL : contexts[saved.home];
    context_resume(engine, thread, context);
    engine->latest = MAX(engine->latest, thread->state.clock);
    if (is_mid_block)
        count_last_block(engine, thread);
    engine->totals.blind_threads += state->task.tid != UNCLAIMED && !state->has_registers;
    if (state->cpu)
        note_kernel_event(engine, thread, EVENT_RUNS);
    for (uint32_t word; saved.data_words > 0; saved.data_words--) {
        if (!TAKE_ROW(reader, SECTION_SYSCALL_DATA, word))
            return false;
        PUSH(thread->syscall_data) = word;
    }
    if (saved.stream < MAX_STREAMS) {
        GROW_TO(engine->streams, (size_t)saved.stream + 1);
        engine->streams.items[saved.stream] = thread;
    }
    return true;
}

/* What was idle at the checkpoint must not stretch the trace back to when it last ran. */
static void start_frames(struct engine *engine)
{
    uint64_t earliest = engine->published;
    FOR_EACH(thread, engine->threads)
        earliest = MIN(earliest, (*thread)->start);
    FOR_EACH(each, engine->contexts) {
        struct context *context = *each;
        context->state.left_at = MAX(context->state.left_at, earliest);
        FOR_EACH(frame, context->frames)
            frame->start = context->runner ? context->runner->start : context->state.left_at;
    }
}

/* No post is later than the latest time that was published, since a stamp comes before each. */
static void restore_posts(struct engine *engine, struct section_reader *reader)
{
    struct broad_posts *broad = &engine->broad_posts;
    TAKE_ROW(reader, SECTION_BROAD_POSTS, *broad);
    for (int kind = 0; kind < BROAD_CHANNELS; kind++)
        broad->last[kind].time = MIN(broad->last[kind].time, engine->published);
    for (struct saved_post post; TAKE_ROW(reader, SECTION_POSTS, post);)
        set_post_time(engine, post.place % (1 << CHANNEL_BITS), MIN(post.time, engine->published));
}

static bool restore_sections(struct engine *engine, struct section_reader *reader,
                             uint64_t earliest_wake)
{
    struct saved_engine saved;
    if (!TAKE_ROW(reader, SECTION_ENGINE, saved) || saved.published > LATEST_TIME ||
        reader->sections[SECTION_THREADS].rows_left > MOST_THREADS)
        return false;
    VECTOR(uint32_t) last_blocks = {0}; /* by context, plus 1 */
    GROW_TO(last_blocks, reader->sections[SECTION_CONTEXTS].rows_left);
    struct section_reader ahead = *reader;
    struct thread_state state;
    for (struct saved_thread row; TAKE_ROW(&ahead, SECTION_THREADS, row);)
        if (TAKE_ROW(&ahead, SECTION_THREAD_STATES, state) && row.context < last_blocks.count)
            last_blocks.items[row.context] = state.last_block + 1;

    VECTOR(struct context *) contexts = {0};
    bool is_whole = true;
    uint64_t tired = engine->effort + MOST_EFFORT;
    engine->published = saved.published;
    for (struct saved_context row; is_whole && TAKE_ROW(reader, SECTION_CONTEXTS, row);) {
        uint32_t last_block = last_blocks.items[contexts.count] - 1;
        PUSH(contexts) = restore_context(engine, reader, row, last_block);
        is_whole = LAST(contexts) && engine->effort < tired;
    }
    for (struct saved_thread row; is_whole && TAKE_ROW(reader, SECTION_THREADS, row);)
        is_whole =
            restore_thread(engine, reader, row, contexts.items, contexts.count, earliest_wake);
    FOR_EACH(context, contexts)
        is_whole = is_whole && ((*context)->runner ||
                                ((*context)->frames.count && (*context)->state.tid != UNCLAIMED));
    free(contexts.items), free(last_blocks.items);
    if (!is_whole) {
        forget_everything(engine);
        return false;
    }
    start_frames(engine);
    restore_posts(engine, reader);
    engine->stream = saved.stream % MAX_STREAMS;
    engine->next_context = saved.next_context;
    return true;
}

/* For an engine that has no threads. No waiting thread will go on before `earliest_wake`, unless
 * at the time that was published. False if the state is damaged. */
/* The checkpoint may be from before the first one showed. */
static void expect_late_copies(struct engine *engine)
{
    FOR_EACH(each, engine->threads) {
        struct thread *thread = *each;
        if (!thread->state.has_seen_late_copies && thread->state.relies_on_print)
            mark_guesses(engine, thread->context, 0, thread->context->frames.count);
        thread->state.has_seen_late_copies = true;
    }
}

API bool engine_restore(struct engine *engine, const uint8_t *state, size_t size,
                        uint64_t earliest_wake)
{
    struct section_reader reader;
    byte_vector upgraded = {0};
    bool is_whole = find_sections(&reader, state, size) ||
                    (upgrade_version_1(state, size, &upgraded) &&
                     find_sections(&reader, upgraded.items, upgraded.count));
    is_whole = is_whole && restore_sections(engine, &reader, earliest_wake);
    if (is_whole && engine->expects_late_copies)
        expect_late_copies(engine);
    free(upgraded.items);
    return is_whole;
}
