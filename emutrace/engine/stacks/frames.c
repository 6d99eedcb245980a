/* Pushing and popping frames, for all but the loops. */
#include "frames.h"

void account(struct engine *engine, struct thread *thread)
{
    account_inline(true, engine, thread);
}

struct frame *push_frame(struct engine *engine, struct thread *thread, struct frame like)
{
    struct frame *frame = push_inline(true, engine, thread, like.function, like.region, like.flags);
    frame->return_address = like.return_address, frame->sp = like.sp;
    frame->caller = like.caller, frame->signal = like.signal;
    entered(engine->frame_observer.hooks, engine, thread, frame);
    return frame;
}

void pop_frame(struct engine *engine, struct thread *thread)
{
    pop_inline(engine->frame_observer.hooks, true, engine, thread);
}

void replace_frame(struct engine *engine, struct thread *thread, uint32_t function, uint32_t region,
                   bool is_call)
{
    top_frame(thread)->flags &= ~FRAME_CALLS_WITHIN;
    replace_inline(engine->frame_observer.hooks, true, engine, thread, function, region, is_call);
}

struct frame *push_base_frame(struct engine *engine, struct thread *thread, uint32_t function,
                              uint32_t region, unsigned flags, bool is_call, uint64_t sp)
{
    return push_frame(engine, thread,
                      (struct frame){.sp = sp, .caller = thread->state.pending.from,
                                     .function = function, .region = region,
                                     .flags = flags | (is_call ? FRAME_CALLED : 0)});
}

void push_call(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct position from = thread->state.pending.from;
    bool is_call = !continues_call(engine->blocks.items[from.block].region, block);
    push_frame(engine, thread,
               (struct frame){return_address_of(engine, from), thread->state.pending.sp,
                              .caller = from, .function = block->function, .region = block->region,
                              .flags = is_call ? FRAME_CALLED : 0});
}

void mark_guess(struct engine *engine, struct frame *frame)
{
    frame->flags |= FRAME_GUESSED;
    engine->totals.guessed_frames++;
}

void note_kernel_event(struct engine *engine, struct thread *thread, enum kernel_event_kind kind)
{
    NOTIFY(on_kernel_event, thread, kind, 0, (struct probe_values){{0}});
}
