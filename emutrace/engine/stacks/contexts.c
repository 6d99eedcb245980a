/* Making, finding and closing threads and contexts. */
#include "rules.h"

/* Efforts, against that of looking at one frame. A copy may go on to be given out. */
enum { POINTERS_PER_EFFORT = 4, EFFORT_OF_COPY = 64 };

/* The index of the first context at or above this key. */
size_t context_search(const struct engine *engine, uint32_t process_image, uint64_t high)
{
    size_t low = 0, end = engine->contexts.count;
    while (low < end) {
        size_t middle = (low + end) / 2;
        const struct context *context = engine->contexts.items[middle];
        if (context->state.process_image != process_image
                ? context->state.process_image < process_image
                : context->high < high)
            low = middle + 1;
        else
            end = middle;
    }
    return low;
}

static void index_context(struct engine *engine, struct context *context)
{
    size_t at = context_search(engine, context->state.process_image, context->high);
    PUSH(engine->contexts) = NULL;
    struct context **items = engine->contexts.items;
    memmove(items + at + 1, items + at, (engine->contexts.count - 1 - at) * sizeof *items);
    items[at] = context;
    spend(engine, (engine->contexts.count - at) / POINTERS_PER_EFFORT);
}

static void unindex_context(struct engine *engine, const struct context *context)
{
    struct context **items = engine->contexts.items;
    size_t at = context_search(engine, context->state.process_image, context->high);
    spend(engine, (engine->contexts.count - at) / POINTERS_PER_EFFORT);
    while (items[at] != context)
        at++;
    memmove(items + at, items + at + 1, (--engine->contexts.count - at) * sizeof *items);
}

void context_set_high(struct engine *engine, struct context *context, uint64_t high)
{
    unindex_context(engine, context);
    context->high = high;
    index_context(engine, context);
}

struct context *context_new(struct engine *engine, const struct thread *thread, uint64_t high,
                            bool is_fibre)
{
    const struct task *task = &thread->state.task;
    struct context *context = checked(calloc(1, sizeof *context));
    context->state = (struct context_state){.left_at = thread->state.clock,
                                            .id = engine->next_context++,
                                            .process_image = task->process_image,
                                            .pid = task->pid,
                                            .tid = task->tid,
                                            .is_fibre = is_fibre};
    context->high = high;
    context->last_outermost = NO_FRAME;
    index_context(engine, context);
    return context;
}

void context_announce(struct engine *engine, const struct context *context)
{
    if (!context->state.is_dormant)
        NOTIFY(on_context, NULL, context);
}

void context_wake(struct engine *engine, struct context *context)
{
    if (context->state.is_dormant) {
        context->state.is_dormant = false;
        context->state.handler_sp = 0;
        context_announce(engine, context);
    }
}

static void mark_active(struct engine *engine, const struct context *context, bool is_active)
{
    for (uint32_t at = context->last_outermost; at != NO_FRAME; spend(engine, 1)) {
        const struct frame *frame = &context->frames.items[at];
        uint64_t *flags = &engine->functions.items[frame->function].flags;
        *flags = is_active ? *flags | FUNCTION_ACTIVE : *flags & ~(uint64_t)FUNCTION_ACTIVE;
        at = frame->previous_outermost;
    }
}

/* Frames may only be pushed on and popped from the loaded context. */
void context_load(struct engine *engine, struct context *context)
{
    if (engine->loaded == context)
        return;
    if (engine->loaded)
        mark_active(engine, engine->loaded, false);
    mark_active(engine, engine->loaded = context, true);
}

void context_park(struct thread *thread, uint64_t sp)
{
    struct context_state *state = &thread->context->state;
    state->executed = thread->state.clock - thread->bias;
    state->left_at = thread->state.clock;
    state->sp = sp;
    state->may_be_mixed_up = false;
    thread->state.last_parked = state->id;
    thread->context->runner = NULL;
    thread->context = NULL;
}

/* Whether a wait would carry instructions that are not charged yet over an edge of the window. */
static bool crosses_edge(struct window window, const struct thread *thread, uint64_t time)
{
    uint64_t since = thread->context->accounted + thread->bias;
    uint64_t inside = within(window, time) - within(window, since);
    return inside && inside != time - since;
}

void thread_wait_until(struct engine *engine, struct thread *thread, uint64_t time)
{
    if (time > thread->state.clock) {
        if (engine->clips_counts && thread->context && crosses_edge(engine->window, thread, time))
            account(engine, thread); /* It takes what it charges to have run without a break. */
        thread->waited += time - thread->state.clock;
        thread->bias += time - thread->state.clock;
        thread->state.clock = time;
    }
}

void context_resume(struct engine *engine, struct thread *thread, struct context *context)
{
    thread_wait_until(engine, thread, context->state.left_at);
    thread->context = context;
    thread->bias = thread->state.clock - context->state.executed;
    context->runner = thread;
    context_load(engine, context);
}

/* Pops frames until `depth` are left, and forgets the interruptions that began in them. */
void unwind(struct engine *engine, struct thread *thread, size_t depth)
{
    struct context *context = thread->context;
    while (context->frames.count > depth)
        pop_frame(engine, thread);
    while (context->interruptions.count && LAST(context->interruptions).depth >= depth &&
           LAST(context->interruptions).depth != NO_FRAME)
        context->interruptions.count--;
    last_borrowing(context);
}

/* Pushes copies of frames that began earlier: they start now, and are not calls. */
void inherit_frames(struct engine *engine, struct thread *thread, const struct frame *frames,
                    size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct frame copy = frames[i];
        copy.flags &= FRAME_LASTING;
        push_frame(engine, thread, copy);
    }
}

static void context_free(struct context *context)
{
    free(context->frames.items);
    free(context->interruptions.items);
    free(context->borrowings.items);
    free(context);
}

/* A parked context's frames end when it last ran. */
void context_close(struct engine *engine, struct context *context)
{
    struct context *loaded = engine->loaded;
    struct thread stand_in = {0};
    if (context->state.is_dormant || context->state.tid == UNCLAIMED) /* A fork may fail. */
        FOR_EACH(frame, context->frames)
            frame->flags |= FRAME_UNUSED;
    context_resume(engine, &stand_in, context);
    unwind(engine, &stand_in, 0);
    engine->loaded = NULL;
    if (loaded && loaded != context)
        context_load(engine, loaded);
    unindex_context(engine, context);
    context_free(context);
}

struct thread *thread_new(struct engine *engine, struct task task)
{
    struct thread *thread = checked(calloc(1, sizeof *thread));
    thread->state = (struct thread_state){
        .clock = engine->published, .pending.from.block = NO_BLOCK, .task = task,
        .last_block = NO_BLOCK, .exit = EXIT_RETIRED};
    thread->start = thread->state.clock;
    thread->serial = ++engine->last_thread;
    PUSH(engine->threads) = thread;
    spend(engine, engine->threads.count); /* For closing it, which all may do at once. */
    return thread;
}

void thread_give_home(struct engine *engine, struct thread *thread, uint64_t high)
{
    thread->home = context_new(engine, thread, high, false);
    context_resume(engine, thread, thread->home);
}

/* The child waits, with no thread id, for its stream to claim it. */
void thread_fork(struct engine *engine, struct thread *parent, uint32_t process_image)
{
    const struct context *stack = parent->context;
    struct thread *child = thread_new(
        engine, (struct task){process_image, 0, UNCLAIMED, parent->state.task.return_slot});
    child->state.clock = child->start = parent->state.clock;
    child->state.names_waits = parent->state.names_waits;
    child->state.sp = parent->state.sp;
    child->state.pending = parent->state.pending;
    thread_give_home(engine, child, stack->high);
    size_t frames = stack->frames.count, interruptions = stack->interruptions.count;
    const struct interruption *syscall = trap_from_user(engine, stack);
    if (syscall) { /* The child starts on a kernel stack of its own. */
        frames = MIN(frames, (size_t)syscall->depth + 1);
        interruptions = syscall - stack->interruptions.items + 1;
        child->state.pending = (struct pending){.from.block = NO_BLOCK};
        child->state.is_system = child->state.has_seen_kernel = child->state.is_aside = true;
    }
    if (!has_room_for_copy(engine, stack)) { /* Its callers will be guesses. */
        frames = interruptions = 0;
        child->state.pending = (struct pending){.from = parent->state.pending.from};
        engine->totals.gaps++;
    }
    spend(engine, EFFORT_OF_COPY * (frames + interruptions));
    inherit_frames(engine, child, stack->frames.items, frames);
    EXTEND(child->context->interruptions, stack->interruptions.items, interruptions);
    EXTEND(child->context->borrowings, stack->borrowings.items,
           frames ? stack->borrowings.count : 0);
    context_load(engine, parent->context);
}

static void thread_free(struct thread *thread)
{
    free(thread->syscall_data.items);
    free(thread);
}

static void close_contexts_of(struct engine *engine, uint32_t process_image)
{
    size_t first = context_search(engine, process_image, 0), end = first;
    while (end < engine->contexts.count &&
           engine->contexts.items[end]->state.process_image == process_image)
        end++;
    while (end > first)
        context_close(engine, engine->contexts.items[--end]);
}

void thread_close(struct engine *engine, struct thread *thread, enum ending ending)
{
    struct context *context = thread->context;
    context_load(engine, context);
    retire_block(engine, thread);
    if (thread->state.task.tid != UNCLAIMED)
        NOTIFY(on_thread_end, thread, ending);
    if (ending == ENDING_BY_GAP)
        NOTIFY(on_memory, thread, MEMORY_DISCARDED, (struct memory_change){0, UINT64_MAX});
    if (thread->state.in_syscall)
        end_syscall(engine, thread, NULL);
    engine->published = MAX(engine->published, thread->state.clock);
    engine->ended_instructions += thread_instructions(thread);
    account(engine, thread);
    context_park(thread, 0);
    if (thread->home != context && thread->home && !thread->home->runner)
        context_close(engine, thread->home);

    bool is_last = true;
    spend(engine, engine->threads.count + engine->streams.count);
    for (size_t i = engine->threads.count; i-- > 0;) {
        struct thread *other = engine->threads.items[i];
        if (other == thread)
            engine->threads.items[i] = engine->threads.items[--engine->threads.count];
        else if (other->state.task.process_image == thread->state.task.process_image)
            is_last = false;
        if (other->home == context)
            other->home = NULL;
    }
    context_close(engine, context);
    FOR_EACH(stream, engine->streams)
        if (*stream == thread)
            *stream = NULL;
    if (is_last)
        close_contexts_of(engine, thread->state.task.process_image);
    thread_free(thread);
}

void close_everything(struct engine *engine, enum ending ending)
{
    FOR_EACH(thread, engine->threads)
        engine->published = MAX(engine->published, (*thread)->state.clock);
    while (engine->threads.count) {
        struct thread *thread = LAST(engine->threads);
        if (is_waiting(&thread->state))
            thread_wait_until(engine, thread, engine->published);
        thread_close(engine, thread, ending);
    }
    while (engine->contexts.count)
        context_close(engine, LAST(engine->contexts));
}

/* Drops all threads and contexts without telling the observers. */
void forget_everything(struct engine *engine)
{
    FOR_EACH(thread, engine->threads)
        thread_free(*thread);
    FOR_EACH(context, engine->contexts)
        context_free(*context);
    engine->threads.count = engine->contexts.count = engine->streams.count = 0;
    engine->loaded = NULL;
}
