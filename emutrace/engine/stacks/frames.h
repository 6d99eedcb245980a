/* Pushing and popping frames. This runs once per call, so the loops have it inline, and pass
 * constants for the `hooks` to call and for whether counts `may_clip`. */
#pragma once

#include "engine.h"

enum { NO_FRAME = UINT32_MAX };

INLINE struct frame *top_frame(const struct thread *thread)
{
    return &LAST(thread->context->frames);
}

/* The stack pointer at the function's first instruction. */
INLINE uint64_t entry_sp(const struct thread *thread, const struct frame *frame)
{
    return frame->sp - thread->state.task.return_slot;
}

INLINE uint64_t return_address_of(const struct engine *engine, struct position call)
{
    const struct block *block = &engine->blocks.items[call.block];
    return block->address + block->size;
}

INLINE bool runs_in(const struct frame *frame, const struct block *block)
{
    return frame->function == block->function || frame->region == block->region;
}

INLINE bool is_call_target(const struct block *block)
{
    return block->flags & (BLOCK_ENTRY | BLOCK_UNBOUNDED);
}

/* A JIT rewrites frames and return addresses as no compiler does. */
INLINE bool may_be_generated(const struct engine *engine, const struct block *block)
{
    return block->flags & BLOCK_UNBOUNDED ||
           engine->functions.items[block->function].flags & FUNCTION_GENERATED;
}

INLINE bool is_stand_in(const struct thread *thread, const struct frame *frame)
{
    return thread->state.is_system && frame->function < STAND_INS;
}

INLINE bool is_privileged(const struct thread *thread)
{
    return thread->state.is_system && !thread->state.in_user;
}

/* Whether the top frame is of a function that was running before we saw it, and its callers too. */
INLINE bool is_orphan(const struct thread *thread)
{
    const struct frame *top = top_frame(thread);
    return thread->context->frames.count == 2 && is_stand_in(thread, top - 1) &&
           !top->return_address;
}

/* Where a run of blocks began. Each transfer's `advance` counts from there. */
struct origin {
    uint64_t clock, sp;
};

INLINE struct origin advanced(struct origin origin, uint64_t advance)
{
    return (struct origin){origin.clock + (uint32_t)advance, origin.sp + (int32_t)(advance >> 32)};
}

INLINE void place_thread(struct thread *thread, struct origin place, const struct block *blocks,
                         uint32_t last)
{
    thread->state.clock = place.clock;
    thread->state.sp = place.sp;
    if (last != NO_BLOCK) {
        thread->state.last_block = last;
        thread->state.exit = blocks[last].exit;
    }
}

/* Charges the top frame with what ran since the last time, and returns the context's count. */
INLINE uint64_t account_inline(bool may_clip, struct engine *engine, struct thread *thread)
{
    struct context *context = thread->context;
    uint64_t executed = thread->state.clock - thread->bias;
    uint64_t cost = executed - context->accounted;
    if (may_clip && UNLIKELY(engine->clips_counts)) {
        if ((int64_t)cost < 0) /* A wait had the whole block charged, before it was split or cut. */
            return context->accounted - context->clipped;
        uint64_t now = thread->state.clock;
        uint64_t inside = within(engine->window, now) - within(engine->window, now - cost);
        context->clipped += cost - inside;
        cost = inside;
    }
    if (LIKELY(context->frames.count))
        engine->functions.items[top_frame(thread)->function].self += cost;
    context->accounted = executed;
    return executed - (may_clip ? context->clipped : 0);
}

/* Fills in what follows from the function. The caller sets the rest, and then calls `entered`. */
INLINE struct frame *push_inline(bool may_clip, struct engine *engine, struct thread *thread,
                                 uint32_t id, uint32_t region, unsigned flags)
{
    struct context *context = thread->context;
    uint64_t executed = account_inline(may_clip, engine, thread);
    size_t depth = context->frames.count;
    struct frame *frame = &PUSH(context->frames);
    uint64_t now = thread->state.clock;
    struct function *function = &engine->functions.items[id];
    if (may_clip && UNLIKELY(engine->clips_counts) &&
        (now < engine->window.start || now >= engine->window.end))
        flags &= ~FRAME_CALLED;
    function->calls += !!(flags & FRAME_CALLED);
    frame->previous_outermost = context->last_outermost;
    if (!(function->flags & FUNCTION_ACTIVE)) {
        function->flags |= FUNCTION_ACTIVE;
        flags |= FRAME_OUTERMOST;
        context->last_outermost = depth;
    }
    frame->start = now, frame->mark = executed;
    frame->function = id, frame->region = region;
    frame->flags = flags, frame->signal = 0;
    return frame;
}

INLINE void entered(const struct hooks *hooks, struct engine *engine, struct thread *thread,
                    struct frame *frame)
{
    if (hooks->on_enter)
        hooks->on_enter(engine->frame_observer.state, engine, thread, frame);
}

/* frames.c has the same out of line, for the rare transfers. */
void account(struct engine *, struct thread *);
struct frame *push_frame(struct engine *, struct thread *, struct frame);
void pop_frame(struct engine *, struct thread *);
void replace_frame(struct engine *, struct thread *, uint32_t function, uint32_t region,
                   bool is_call);
/* A frame that no call of ours made: it returns to nowhere that we know. */
struct frame *push_base_frame(struct engine *, struct thread *, uint32_t function, uint32_t region,
                              unsigned flags, bool is_call, uint64_t sp);
void push_call(struct engine *, struct thread *, const struct block *);
void mark_guess(struct engine *, struct frame *);
void note_kernel_event(struct engine *, struct thread *, enum kernel_event_kind);

INLINE void pop_inline(const struct hooks *hooks, bool may_clip, struct engine *engine,
                       struct thread *thread)
{
    struct context *context = thread->context;
    uint64_t executed = account_inline(may_clip, engine, thread);
    const struct frame *frame = &context->frames.items[--context->frames.count];
    if (frame->flags & FRAME_OUTERMOST) {
        struct function *function = &engine->functions.items[frame->function];
        function->total += executed - frame->mark;
        function->flags &= ~(uint64_t)FUNCTION_ACTIVE;
        context->last_outermost = frame->previous_outermost;
    }
    if (hooks->on_leave) {
        hooks->on_leave(engine->frame_observer.state, engine, thread, frame,
                        executed - frame->mark);
        if (UNLIKELY(frame->flags & FRAME_PROBED))
            note_kernel_event(engine, thread, EVENT_PROBE_END);
    }
}

/* A tail call: the new function takes over the frame's place and its way back. */
INLINE void replace_inline(const struct hooks *hooks, bool may_clip, struct engine *engine,
                           struct thread *thread, uint32_t function, uint32_t region, bool is_call)
{
    struct frame *frame = top_frame(thread);
    uint16_t flags = frame->flags & (FRAME_LASTING | FRAME_PROBED), signal = frame->signal;
    frame->flags &= ~FRAME_PROBED;
    pop_inline(hooks, may_clip, engine, thread);
    frame = push_inline(may_clip, engine, thread, function, region, flags | is_call * FRAME_CALLED);
    frame->signal = signal;
    entered(hooks, engine, thread, frame);
}
