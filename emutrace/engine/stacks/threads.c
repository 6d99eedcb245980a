/* Making, forking and closing threads. */
#include "rules.h"

enum { EFFORT_OF_COPY = 64 }; /* against that of looking at a frame: it may be given out too */

struct thread *thread_new(struct engine *engine, struct task task)
{
    struct thread *thread = checked(calloc(1, sizeof *thread));
    thread->state = (struct thread_state){
        .clock = engine->published, .pending.from.block = NO_BLOCK, .task = task,
        .last_block = NO_BLOCK, .exit = EXIT_RETIRED,
        .has_seen_late_copies = engine->expects_late_copies};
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
    engine->found_late_copies |= thread->state.has_seen_late_copies;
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
