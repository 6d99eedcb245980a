/* Moves a thread's clock on to the time of the thread that it waited for (plugins/waits.c).
 *
 * A machine's tasks, and the threads of format version 1, do not say whom they waited for. They go
 * on at the latest time that any thread has published. */
#include "rules.h"

/* Channels that share a place can only make a wait longer. */
static size_t place_of(enum channel_kind kind, uint64_t id)
{
    return (id * 0x9e3779b97f4a7c15ull + kind) * 0xbf58476d1ce4e5b9ull >> (64 - CHANNEL_BITS);
}

static uint64_t time_posted(const struct engine *engine, enum channel_kind kind, uint64_t id)
{
    return engine->post_times.count ? engine->post_times.items[place_of(kind, id)] : 0;
}

void set_post_time(struct engine *engine, size_t place, uint64_t time)
{
    GROW_TO(engine->post_times, 1 << CHANNEL_BITS);
    engine->post_times.items[place] = MAX(engine->post_times.items[place], time);
}

/* Anyone may post on these, so only the last post counts, and only for a call that it fell in. */
static bool is_broad(enum channel_kind kind)
{
    return kind < BROAD_CHANNELS;
}

void on_post(struct engine *engine, struct thread *thread, enum channel_kind kind, uint64_t id)
{
    struct thread_state *state = &thread->state;
    if (is_broad(kind)) {
        state->posts_seen = ++engine->broad_posts.count;
        engine->broad_posts.last[kind] = (struct post){state->clock, state->posts_seen};
    } else {
        id = kind == CHANNEL_START ? state->task.pid : id;
        set_post_time(engine, place_of(kind, id), state->clock);
    }
}

void post_end(struct engine *engine, struct thread *thread)
{
    const struct task *task = &thread->state.task;
    if (!thread->state.names_waits)
        return;
    on_post(engine, thread, CHANNEL_THREAD_END, task->tid);
    on_post(engine, thread, CHANNEL_SIBLING_END, task->process_image);
    on_post(engine, thread, CHANNEL_PROCESS, task->pid);
    if (thread->state.in_syscall != IN_LEAVING_SYSCALL) { /* Its process was killed. */
        on_post(engine, thread, CHANNEL_READY, 0);
        on_post(engine, thread, CHANNEL_SIGNAL, 0);
    }
}

/* Its threads may be found gone only after its parent has woken. */
uint64_t time_of_process(struct engine *engine, uint32_t pid)
{
    uint64_t time = time_posted(engine, CHANNEL_PROCESS, pid);
    spend(engine, engine->threads.count);
    FOR_EACH(each, engine->threads)
        if ((*each)->state.task.pid == pid)
            time = MAX(time, (*each)->state.clock);
    return time;
}

/* Joining a thread that has ended takes no syscall, yet must come after that end. */
struct frame *join_under_way(const struct context *context)
{
    enum { JOIN_DEPTH = 6 };
    size_t count = context->frames.count;
    for (size_t depth = count - MIN(count, JOIN_DEPTH); depth < count; depth++)
        if (context->frames.items[depth].flags & FRAME_JOINING)
            return &context->frames.items[depth];
    return NULL;
}

void on_await(struct engine *engine, struct thread *thread, enum channel_kind kind, uint64_t id)
{
    const struct thread_state *state = &thread->state;
    struct frame *join = kind == CHANNEL_THREAD_END ? join_under_way(thread->context) : NULL;
    if (join && time_posted(engine, kind, id)) /* It has named its thread, so no other matters. */
        join->flags &= ~FRAME_JOINING;
    if (kind == CHANNEL_PROCESS)
        thread_wait_until(engine, thread, time_of_process(engine, id));
    else if (!is_broad(kind))
        thread_wait_until(engine, thread, time_posted(engine, kind, id));
    else if (engine->broad_posts.last[kind].serial > state->posts_seen)
        thread_wait_until(engine, thread, engine->broad_posts.last[kind].time);
}

void start_clock(struct engine *engine, struct thread *thread)
{
    thread->start = thread->state.clock =
        time_posted(engine, CHANNEL_START, thread->state.task.pid);
    note_wake(engine, thread);
}

void wait_for_ended_siblings(struct engine *engine, struct thread *thread)
{
    const struct thread_state *state = &thread->state;
    uint64_t time = time_posted(engine, CHANNEL_SIBLING_END, state->task.process_image);
    thread_wait_until(engine, thread, state->names_waits ? time : engine->published);
}

void note_wake(struct engine *engine, const struct thread *thread)
{
    if (thread->state.names_waits && thread->state.clock < engine->published)
        engine->earliest_wake = MIN(engine->earliest_wake, thread->state.clock);
}

/* Where a recording starts, or starts again, so do all its threads. */
API void engine_catch_up(struct engine *engine)
{
    FOR_EACH(thread, engine->threads)
        engine->published = MAX(engine->published, (*thread)->state.clock);
    FOR_EACH(thread, engine->threads)
        if ((*thread)->state.names_waits)
            thread_wait_until(engine, *thread, engine->published);
}
