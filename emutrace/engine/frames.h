/* Pushing and popping frames. This runs once per call, so it is all inline. */
#pragma once

#include "engine.h"

enum { NO_FRAME = UINT32_MAX };

/* What a push or a pop may have to do besides each function's counts. A loop that knows it has less
 * to do is compiled without the rest. */
enum { WORK_ON_SLICES = 1, WORK_ON_SITE_TOTALS = 2, WORK_ON_OTHER_COUNTS = 4, ALL_WORK = 7 };
#define COUNTS(condition) (work & WORK_ON_OTHER_COUNTS && UNLIKELY(condition))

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

INLINE uint64_t within(const struct options *options, uint64_t time)
{
    return MIN(MAX(time, options->from), options->to);
}

/* Charges the top frame with what ran since the last time, and returns the context's count. */
INLINE uint64_t account_for(unsigned work, struct engine *engine, struct thread *thread)
{
    struct context *context = thread->context;
    uint64_t executed = thread->state.clock - thread->bias;
    uint64_t cost = executed - context->accounted;
    if (COUNTS(engine->options.clips_counts)) {
        if ((int64_t)cost < 0) /* A wait had the whole block charged, before it was split or cut. */
            return context->accounted - context->clipped;
        uint64_t now = thread->state.clock;
        uint64_t inside = within(&engine->options, now) - within(&engine->options, now - cost);
        context->clipped += cost - inside;
        cost = inside;
    }
    if (LIKELY(context->frames.count)) {
        const struct frame *top = top_frame(thread);
        engine->functions.items[top->function].self += cost;
        if (COUNTS(engine->options.tree_nodes))
            engine->nodes.items[top->node].self += cost;
    }
    context->accounted = executed;
    return executed - (work & WORK_ON_OTHER_COUNTS ? context->clipped : 0);
}

INLINE uint64_t account(struct engine *engine, struct thread *thread)
{
    return account_for(ALL_WORK, engine, thread);
}

/* Fills in what follows from the function; the caller sets where the frame returns to. */
INLINE struct frame *push_frame_for(unsigned work, struct engine *engine, struct thread *thread,
                                    uint32_t id, uint32_t region, unsigned flags, bool is_call)
{
    struct context *context = thread->context;
    uint64_t executed = account_for(work, engine, thread);
    size_t depth = context->frames.count;
    struct frame *frame = &PUSH(context->frames);
    struct function *function = &engine->functions.items[id];
    if (COUNTS(engine->options.clips_counts))
        is_call &=
            thread->state.clock >= engine->options.from && thread->state.clock < engine->options.to;
    function->calls += is_call;
    frame->previous_outermost = context->last_outermost;
    if (!(function->flags & FUNCTION_ACTIVE)) {
        function->flags |= FUNCTION_ACTIVE;
        flags |= FRAME_OUTERMOST;
        context->last_outermost = depth;
    }
    frame->start = thread->state.clock;
    frame->mark = executed;
    frame->function = id;
    frame->region = region;
    frame->flags = flags | (is_call ? FRAME_CALLED : 0);
    frame->signal = 0;
    if (COUNTS(engine->options.tree_nodes)) {
        uint32_t parent = depth ? frame[-1].node : tree_root(engine, context->state.process_image);
        frame->node = tree_child(engine, parent, id);
        engine->nodes.items[frame->node].calls += is_call;
    }
    if (COUNTS(function->flags & FUNCTION_WATCHED) && depth)
        engine->callers.items[frame[-1].function].calls += is_call;
    return frame;
}

INLINE struct frame *push_frame(struct engine *engine, struct thread *thread, uint32_t id,
                                uint32_t region, unsigned flags, bool is_call)
{
    return push_frame_for(ALL_WORK, engine, thread, id, region, flags, is_call);
}

/* False if it lies outside the window. Otherwise cuts it to fit. */
INLINE bool clip(const struct options *options, uint64_t *start, uint64_t *end)
{
    if (*start >= options->to || (*end <= options->from && *start < options->from))
        return false;
    *start = MAX(*start, options->from);
    *end = MIN(*end, options->to);
    return true;
}

INLINE bool output_slice(struct engine *engine, struct slice slice)
{
    const struct options *options = &engine->options;
    /* A fault may pull the end of a slice that was begun back out of the window. */
    if (!clip(options, &slice.start, &slice.end) && !(slice.flags & FRAME_BEGUN))
        return false;
    slice.serial = engine->totals.slices;
    engine->totals.slices += !(slice.flags & FRAME_UNFINISHED);
    if (options->tail)
        engine->tail.items[slice.serial & (options->tail - 1)] = slice;
    if (UNLIKELY(slice.end - slice.start >= options->shortest || slice.flags & FRAME_PINNED))
        PUSH(engine->slices) = slice;
    return true;
}

INLINE bool output_frame(struct engine *engine, const struct context *context, size_t depth,
                         uint64_t end, uint64_t instructions, unsigned flags)
{
    const struct frame *frame = &context->frames.items[depth];
    if (depth > engine->options.fold_depth)
        return false;
    flags |= frame->flags | (depth == engine->options.fold_depth ? FRAME_FOLDED : 0);
    return output_slice(engine, (struct slice){frame->start, end, 0, instructions, frame->function,
                                               context->state.id, depth, flags, frame->signal});
}

INLINE void pop_frame_for(unsigned work, struct engine *engine, struct thread *thread)
{
    struct context *context = thread->context;
    uint64_t executed = account_for(work, engine, thread);
    size_t depth = --context->frames.count;
    const struct frame *frame = &context->frames.items[depth];
    if (COUNTS(engine->options.call_sites) && depth)
        count_call_site(engine, frame, executed - frame->mark);
    if (frame->flags & FRAME_OUTERMOST) {
        struct function *function = &engine->functions.items[frame->function];
        function->total += executed - frame->mark;
        function->flags &= ~(uint64_t)FUNCTION_ACTIVE;
        context->last_outermost = frame->previous_outermost;
        if (work & WORK_ON_SITE_TOTALS && frame->caller.block < engine->site_totals.count)
            engine->site_totals.items[frame->caller.block] += executed - frame->mark;
        if (COUNTS(function->flags & FUNCTION_WATCHED) && depth)
            engine->callers.items[frame[-1].function].total += executed - frame->mark;
    }
    if (work & WORK_ON_SLICES && engine->options.slices) {
        if (UNLIKELY(frame->flags & FRAME_PROBED))
            output_kernel_event(engine, thread, EVENT_PROBE_END, 0, (struct probe_values){{0}});
        if (LIKELY(!(frame->flags & FRAME_SYSCALL)))
            output_frame(engine, context, depth, thread->state.clock, executed - frame->mark, 0);
    }
}

INLINE void pop_frame(struct engine *engine, struct thread *thread)
{
    pop_frame_for(ALL_WORK, engine, thread);
}

/* A tail call: the new function takes over the frame's place and its way back. */
INLINE void replace_frame_for(unsigned work, struct engine *engine, struct thread *thread,
                              uint32_t function, uint32_t region, bool is_call)
{
    struct frame *frame = top_frame(thread);
    uint16_t kept_flags = frame->flags & (FRAME_LASTING | FRAME_PROBED), signal = frame->signal;
    frame->flags &= ~FRAME_PROBED;
    pop_frame_for(work, engine, thread);
    push_frame_for(work, engine, thread, function, region, kept_flags, is_call)->signal = signal;
}

INLINE void mark_guess(struct engine *engine, struct frame *frame)
{
    frame->flags |= FRAME_GUESSED;
    engine->totals.guessed_frames++;
}

/* A frame that no call of ours made: it returns to nowhere that we know. */
INLINE struct frame *push_base_frame(struct engine *engine, struct thread *thread,
                                     uint32_t function, uint32_t region, unsigned flags,
                                     bool is_call, uint64_t sp)
{
    struct frame *frame = push_frame(engine, thread, function, region, flags, is_call);
    frame->return_address = 0;
    frame->sp = sp;
    frame->caller = thread->state.pending.from;
    return frame;
}

INLINE void push_call(struct engine *engine, struct thread *thread, const struct block *block,
                      struct position from, uint64_t sp)
{
    bool is_call =
        from.block == NO_BLOCK || !continues_call(engine->blocks.items[from.block].region, block);
    struct frame *frame = push_frame(engine, thread, block->function, block->region, 0, is_call);
    frame->return_address = return_address_of(engine, from);
    frame->sp = sp;
    frame->caller = from;
}
