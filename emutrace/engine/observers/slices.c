/* A slice of time for each frame and syscall, as it ends. */
#include "slices.h"

INLINE bool add_slice(struct slices *self, const struct engine *engine, struct slice slice)
{
    /* A fault may pull the end of a slice that was begun back out of the window. */
    if (UNLIKELY(engine->clips_counts) && !clip(engine->window, &slice.start, &slice.end) &&
        !(slice.flags & SLICE_BEGUN))
        return false;
    slice.serial = self->count;
    self->count += !(slice.flags & SLICE_UNFINISHED);
    if (self->tail_size)
        self->tail[slice.serial & (self->tail_size - 1)] = slice;
    if (UNLIKELY(slice.end - slice.start >= self->shortest || slice.flags & SLICE_PINNED))
        PUSH(self->rows) = slice;
    return true;
}

INLINE bool add_frame(struct slices *self, const struct engine *engine,
                      const struct context *context, const struct frame *frame, size_t depth,
                      uint64_t end, uint64_t instructions, unsigned flags)
{
    flags |= frame->flags | frame->words[self->word];
    if (UNLIKELY(depth >= self->fold_depth)) {
        if (depth > self->fold_depth)
            return false;
        flags |= SLICE_FOLDED;
    }
    return add_slice(self, engine,
                     (struct slice){frame->start, end, 0, instructions, frame->function,
                                    context->state.id, depth, flags, frame->signal});
}

static void on_enter(void *state, struct engine *engine, struct thread *thread, struct frame *frame)
{
    frame->words[((struct slices *)state)->word] = 0;
}

static void on_leave(void *state, struct engine *engine, struct thread *thread,
                     const struct frame *frame, uint64_t instructions)
{
    struct slices *self = state;
    const struct context *context = thread->context;
    if (LIKELY(!(frame->flags & (FRAME_SYSCALL | FRAME_UNUSED))))
        add_frame(self, engine, context, frame, context->frames.count, thread->state.clock,
                  instructions, 0);
    else if (frame->flags & FRAME_SYSCALL)
        self->trap_flags = frame->words[self->word] & SLICE_BEGUN;
}

/* A short syscall is still worth showing, but only under its true callers. */
static bool pin_callers(struct slices *self, struct engine *engine, struct frame *frames,
                        size_t depth)
{
    size_t first = depth;
    while (first > 0 && !(frames[first - 1].words[self->word] & SLICE_PINNED))
        first--;
    spend(engine, depth - first);
    if (self->pins <= depth - first)
        return false;
    self->pins -= depth - first + 1;
    while (first < depth)
        frames[first++].words[self->word] |= SLICE_PINNED;
    return true;
}

static void on_syscall(void *state, struct engine *engine, struct thread *thread,
                       const int64_t *result)
{
    struct slices *self = state;
    struct context *context = thread->context;
    struct slice slice = {thread->state.syscall_start, thread->state.clock,
                          .name = thread->state.syscall.number, .context = context->state.id,
                          .depth = MIN(context->frames.count, self->fold_depth + 1),
                          .flags = SLICE_SYSCALL | self->trap_flags};
    self->trap_flags = 0;
    if (!self->with_syscalls ||
        (!clip(engine->window, &slice.start, &slice.end) && !(slice.flags & SLICE_BEGUN)))
        return;
    PUSH(self->syscalls) = see_syscall(&self->syscall_data, thread, result);
    LAST(self->syscalls).serial = self->count;
    slice.flags |= pin_callers(self, engine, context->frames.items, slice.depth) ? SLICE_PINNED : 0;
    add_slice(self, engine, slice);
}

static void on_context(void *state, struct engine *engine, struct thread *thread,
                       const struct context *context)
{
    const struct context_state *new = &context->state;
    PUSH(((struct slices *)state)->tracks) =
        (struct slice_track){new->id, new->process_image, new->pid, new->tid, new->is_fibre};
}

OBSERVER(slices, .on_enter = on_enter, .on_leave = on_leave, .on_syscall = on_syscall,
         .on_context = on_context)

API void slices_begin_open(struct slices *self, struct engine *engine)
{
    FOR_EACH(each, engine->contexts) {
        struct context *context = *each;
        uint64_t now = context->runner ? context->runner->state.clock : context->state.left_at;
        size_t depth = MIN(context->frames.count, self->fold_depth + 1);
        while (context->state.tid != UNCLAIMED && !context->state.is_dormant && depth-- > 0) {
            struct frame *frame = &context->frames.items[depth];
            if (frame->words[self->word] & SLICE_BEGUN)
                break;
            spend(engine, 1);
            if (add_frame(self, engine, context, frame, depth, now, 0, SLICE_UNFINISHED))
                frame->words[self->word] |= SLICE_BEGUN;
        }
    }
}
