/* Calls that run on another stack than their caller's.
 *
 * A function that moves the stack pointer elsewhere and then calls *borrows* that stack: the new
 * frames go on top of its own, as in any call. Whether they were a fibre's shows only later, when
 * control goes back beneath them without a return. They are then set aside as a context of their
 * own, which stays dormant, with no track and no slices, unless it is resumed. */
#include "rules.h"

enum { MOST_FRAMES_TO_NEST = 1024, MOST_NESTED_HANDLERS = 64 };

void borrow_stack(struct thread *thread, uint64_t high)
{
    struct context *context = thread->context;
    const struct frame *top = top_frame(thread);
    if (!top_borrowing(context))
        PUSH(context->borrowings) = (struct borrowing){
            .sp = top->sp, .low = MIN(thread->state.pending.sp_before, entry_sp(thread, top)),
            .depth = context->frames.count - 1};
    LAST(context->borrowings).high = high;
}

static bool is_in_own_part(const struct borrowing *borrowing, uint64_t sp)
{
    return borrowing->low - SLACK <= sp && sp <= borrowing->sp;
}

void return_stack(struct thread *thread, uint64_t sp)
{
    const struct borrowing *borrowing = top_borrowing(thread->context);
    if (borrowing && is_in_own_part(borrowing, sp)) {
        thread->state.pending.sp_before = borrowing->low;
        thread->context->borrowings.count--;
    }
}

/* Pushes copies of another context's frames above `depth`, with all that began in them. */
static void inherit_above(struct engine *engine, struct thread *thread, struct context *source,
                          size_t depth)
{
    struct context *context = thread->context;
    uint32_t shift = context->frames.count - 1 - depth;
    last_borrowing(source);
    spend(engine, source->frames.count + source->interruptions.count);
    inherit_frames(engine, thread, source->frames.items + depth + 1,
                   source->frames.count - depth - 1);
    FOR_EACH(borrowing, source->borrowings)
        if (borrowing->depth > depth)
            PUSH(context->borrowings) = *borrowing, LAST(context->borrowings).depth += shift;
    FOR_EACH(interruption, source->interruptions)
        if (interruption->depth > depth && interruption->depth != NO_FRAME)
            PUSH(context->interruptions) = *interruption,
            LAST(context->interruptions).depth += shift;
}

/* Moves the frames above the borrower to a new parked fibre. The borrower is its first frame. */
static struct context *set_aside(struct engine *engine, struct thread *thread,
                                 struct borrowing borrowing, uint64_t sp)
{
    struct context *lender = thread->context;
    const struct frame *borrower = &lender->frames.items[borrowing.depth];
    struct context *fibre = context_new(engine, thread, borrowing.high, true);
    struct thread stand_in = {.state = {.clock = thread->state.clock, .task = thread->state.task,
                                        .pending.from = borrower->caller}};
    fibre->state.is_dormant = true;
    fibre->state.owner = thread->state.owner;
    context_resume(engine, &stand_in, fibre);
    push_base_frame(engine, &stand_in, borrower->function, borrower->region, FRAME_VISITOR, false,
                    borrowing.high);
    inherit_above(engine, &stand_in, lender, borrowing.depth);
    context_park(&stand_in, sp);
    context_load(engine, lender);
    unwind(engine, thread, borrowing.depth + 1);
    lender->borrowings.count -= !!top_borrowing(lender);
    return fibre;
}

/* The first borrowing whose callees do not outlast a landing in the frame at `depth`. */
static const struct borrowing *first_left(struct context *context, size_t depth, uint64_t sp)
{
    const struct borrowing *first = NULL;
    for (size_t i = last_borrowing(context) ? context->borrowings.count : 0; i-- > 0;) {
        const struct borrowing *each = &context->borrowings.items[i];
        if (each->depth < depth || (each->depth == depth && !is_in_own_part(each, sp)))
            break;
        first = each;
    }
    return first && first->depth + 1 < context->frames.count ? first : NULL;
}

void land_in_frame(struct engine *engine, struct thread *thread, size_t depth, uint64_t last_sp)
{
    struct context *context = thread->context;
    const struct borrowing *left = first_left(context, depth, thread->state.sp);
    if (left) {
        /* The borrower's place goes to a tail call: that is how an effect reaches its handler. */
        uint64_t lender_sp = left->sp;
        bool is_handled = left->depth == depth &&
                          thread->state.sp + thread->state.task.return_slot == lender_sp;
        struct context *fibre = set_aside(engine, thread, *left, last_sp);
        fibre->state.handler_sp = is_handled ? lender_sp : 0;
        if (thread->state.pending.moved & STACK_PRINTED)
            fibre->state.left = context->state.left;
        context_set_high(engine, fibre, top_stack_high(fibre));
    }
    unwind(engine, thread, depth + 1);
    return_stack(thread, thread->state.sp);
}

/* A handler that only passed the effect on is resumed along with the fibre that performed it. */
static struct context *handler_of(struct engine *engine, const struct context *fibre)
{
    uint64_t sp = fibre->state.handler_sp;
    size_t at = context_search(engine, fibre->state.process_image, sp);
    struct context *next = at < engine->contexts.count ? engine->contexts.items[at] : NULL;
    return next && next != fibre && next->state.process_image == fibre->state.process_image &&
                   next->state.handler_sp && !next->runner &&
                   LAST(next->frames).sp == sp
               ? next
               : NULL;
}

bool nest_fibre(struct engine *engine, struct thread *thread, struct context *fibre)
{
    struct context *chain[MOST_NESTED_HANDLERS];
    size_t count = 0, frames = 0;
    for (; fibre && fibre->state.is_fibre && fibre->state.handler_sp &&
           count < MOST_NESTED_HANDLERS;
         fibre = handler_of(engine, fibre))
        frames += (chain[count++] = fibre)->frames.count;
    if (count == MOST_NESTED_HANDLERS || frames > MOST_FRAMES_TO_NEST)
        while (count) /* Copying would cost too much, so they go on without their callers. */
            mark_guess(engine, chain[--count]->frames.items);
    for (size_t i = count; i-- > 0;) {
        const struct frame *base = chain[i]->frames.items;
        replace_frame(engine, thread, base->function, base->region, false);
        borrow_stack(thread, base->sp);
        inherit_above(engine, thread, chain[i], 0);
        thread->state.pending.sp_before = chain[i]->state.sp;
        context_close(engine, chain[i]);
    }
    return count;
}

void evict_borrower(struct engine *engine, struct thread *thread, struct borrowing borrowing)
{
    struct context *loaded = engine->loaded;
    context_load(engine, thread->context);
    thread->state.syscall_start =
        thread->state.clock; /* A slice starts no earlier than its caller. */
    struct context *lender = thread->context;
    bool has_signal = thread->state.pending.exit == EXIT_SIGNAL; /* with no frame so far */
    struct interruption signal = has_signal
                                     ? lender->interruptions.items[--lender->interruptions.count]
                                     : (struct interruption){0};
    struct context *fibre = set_aside(engine, thread, borrowing, thread->state.sp);
    if (has_signal)
        PUSH(fibre->interruptions) = signal;
    account(engine, thread);
    context_park(thread, borrowing.low);
    context_wake(engine, fibre);
    context_resume(engine, thread, fibre);
    context_load(engine, loaded);
}

void move_frames(struct engine *engine, struct context *context, size_t first, size_t end,
                 uint64_t distance)
{
    spend(engine, end - first + context->interruptions.count);
    for (size_t depth = first; depth < end; depth++)
        context->frames.items[depth].sp += distance;
    FOR_EACH(interruption, context->interruptions) {
        if (interruption->depth <= first || interruption->depth > end)
            continue;
        interruption->place.sp += distance;
        interruption->pending.sp += distance;
        interruption->pending.sp_before += distance;
    }
}

void move_lenders_stack(struct engine *engine, struct context *context, uint64_t distance)
{
    struct borrowing *borrowings = context->borrowings.items;
    uint64_t high = 0;
    /* Part i holds the frames above borrowing i - 1, up to the borrower of borrowing i. */
    for (size_t i = context->borrowings.count; i-- > 0;) {
        if (high && !goes_on_from(high, &borrowings[i]))
            continue;
        move_frames(engine, context, i ? borrowings[i - 1].depth + 1 : 0, borrowings[i].depth + 1,
                    distance);
        borrowings[i].sp += distance, borrowings[i].low += distance;
        if (i) {
            high = borrowings[i - 1].high;
            borrowings[i - 1].high += distance;
        } else {
            context_set_high(engine, context, context->high + distance);
        }
    }
}
