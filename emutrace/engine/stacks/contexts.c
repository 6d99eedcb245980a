/* Making, finding and closing contexts. */
#include "rules.h"

enum { POINTERS_PER_EFFORT = 4 };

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

/* The loops pop frames with no look at these, so a borrowing may have outlived its frame. */
struct borrowing *last_borrowing(struct context *context)
{
    for (; context->borrowings.count; context->borrowings.count--) {
        struct borrowing *last = &LAST(context->borrowings);
        if (last->depth < context->frames.count &&
            context->frames.items[last->depth].sp == last->sp)
            return last;
    }
    return NULL;
}

struct borrowing *top_borrowing(struct context *context)
{
    struct borrowing *last = last_borrowing(context);
    return last && last->depth + 1 == context->frames.count ? last : NULL;
}

uint64_t top_stack_high(struct context *context)
{
    const struct borrowing *last = last_borrowing(context);
    return last ? last->high : context->frames.items->sp;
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

void context_free(struct context *context)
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
