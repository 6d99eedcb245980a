/* Making fibres, and following those whose stacks move.
 *
 * Go copies a parked goroutine's stack to grow or shrink it. We only learn of that when the
 * goroutine goes on, at the place in the code where it left off but with another stack pointer. The
 * register that names the goroutine says which it is; where Go has none, twins may be mixed up. */
#include "frames.h"

enum { MOVE_ALIGNMENT = 2048 }; /* Stacks that move are aligned at least this well. */

/* Added to the addresses of a stack whose new place is not known yet. */
#define NOWHERE (1ull << 62)

void switch_to(struct engine *engine, struct thread *thread, struct context *context)
{
    const struct pending *pending = &thread->state.pending;
    if (top_frame(thread)->flags & FRAME_VISITOR && thread->context->frames.count > 1)
        pop_frame(engine, thread);
    account(engine, thread);
    context_park(thread, pending->moved ? pending->sp_before : thread->state.sp);
    context_resume(engine, thread, context);
}

static void move_stack(struct engine *engine, struct context *context, uint64_t distance)
{
    spend(engine, context->frames.count + context->interruptions.count);
    FOR_EACH(frame, context->frames)
        frame->sp += distance;
    FOR_EACH(interruption, context->interruptions) {
        interruption->place.sp += distance;
        interruption->pending.sp += distance;
        interruption->pending.sp_before += distance;
    }
    context->state.sp += distance;
    context->state.has_moved = true;
    context_set_high(engine, context, context->high + distance);
}

/* A fibre that has ended or moved says nothing; we learn it when another takes over its stack. */
static void vacate_stack(struct engine *engine, const struct context *heir)
{
    uint32_t scope = heir->state.scope;
    size_t i = context_search(engine, scope, heir->high - SLACK);
    while (i < engine->contexts.count) {
        struct context *old = engine->contexts.items[i];
        if (old->state.scope != scope || old->high > heir->high + SLACK)
            break;
        spend(engine, 1);
        if (old == heir || old->runner || !old->state.is_fibre)
            i++;
        else if (old->state.has_moved && !old->state.has_returned && old->high < NOWHERE)
            move_stack(engine, old, NOWHERE);
        else
            context_close(engine, old);
    }
}

void start_fibre(struct engine *engine, struct thread *thread, uint64_t high)
{
    struct context *fibre = context_new(engine, thread, high, true);
    fibre->state.owner = thread->state.owner;
    vacate_stack(engine, fibre);
    context_announce(engine, fibre);
    switch_to(engine, thread, fibre);
}

static bool could_resume(const struct context *context, const struct thread *thread,
                         const struct block *block)
{
    /* A stack may shrink while its goroutine visits the thread's own. On x86-64, the register still
     * names the thread when that visit returns. */
    bool is_back_from_visit = context->state.id == thread->state.last_parked &&
                              thread->state.pending.exit == EXIT_RETURN &&
                              top_frame(thread)->flags & FRAME_VISITOR;
    return !context->runner && context->state.is_fibre && context->frames.count > 1 &&
           context->state.scope == thread->state.task.scope &&
           (context->state.owner == thread->state.owner || is_back_from_visit) &&
           LAST(context->frames).return_address == block->address &&
           (thread->state.sp - LAST(context->frames).sp) % MOVE_ALIGNMENT == 0;
}

/* A stack grows in a function's prologue, while its own thread waits. */
static bool has_just_grown(const struct context *context, const struct thread *thread)
{
    const struct frame *top = &LAST(context->frames);
    return context->state.id == thread->state.last_parked && top->sp == entry_sp(thread, top - 1);
}

/* Only a stack that has grown is likely to shrink, and one that was built over surely has. */
static unsigned likelihood(const struct context *context)
{
    return context->state.has_moved + (context->high >= NOWHERE);
}

static bool have_same_calls(const struct context *one, const struct context *other)
{
    bool is_same = one->frames.count == other->frames.count;
    for (size_t i = 1; is_same && i < one->frames.count; i++)
        is_same = one->frames.items[i].return_address == other->frames.items[i].return_address;
    return is_same;
}

/* Between true twins only the identity is in doubt; otherwise every frame is. */
static void mark_doubts(struct engine *engine, const struct thread *thread, struct context *chosen,
                        const struct block *block)
{
    bool has_rival = false, has_unlike_rival = chosen->state.may_be_mixed_up;
    FOR_EACH(each, engine->contexts) {
        if (*each == chosen || !could_resume(*each, thread, block))
            continue;
        has_rival = true;
        spend(engine, chosen->frames.count);
        if (!have_same_calls(*each, chosen)) {
            has_unlike_rival = true;
            (*each)->state.may_be_mixed_up = true;
        }
    }
    size_t end = chosen->frames.count - 1; /* The top frame is about to return. */
    for (size_t i = has_unlike_rival ? 0 : end - has_rival; i < end; i++)
        if (!(chosen->frames.items[i].flags & FRAME_GUESSED))
            mark_guess(engine, &chosen->frames.items[i]);
}

bool resume_moved_stack(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct context *best = NULL;
    spend(engine, 2 * engine->contexts.count);
    FOR_EACH(each, engine->contexts)
        if (could_resume(*each, thread, block) &&
            (!best || has_just_grown(*each, thread) ||
             (!has_just_grown(best, thread) && likelihood(*each) > likelihood(best))))
            best = *each;
    if (!best)
        return false;
    if (!has_just_grown(best, thread))
        mark_doubts(engine, thread, best, block);
    move_stack(engine, best, thread->state.sp - LAST(best->frames).sp);
    vacate_stack(engine, best);
    switch_to(engine, thread, best);
    unwind(engine, thread, best->frames.count - 1);
    return true;
}
