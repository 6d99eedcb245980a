/* Making fibres, and following those whose stacks move.
 *
 * Go copies a parked goroutine's stack to grow or shrink it. We only learn of that when the
 * goroutine goes on, at the place in the code where it left off but with another stack pointer. The
 * register that names the goroutine says which it is; where Go has none, twins may be mixed up. */
#include "rules.h"

enum { MOVE_ALIGNMENT = 2048 }; /* Stacks that move are aligned at least this well. */

/* Added to the addresses of a stack whose new place is not known yet. */
#define NOWHERE (1ull << 62)

/* Frames on the thread's own stack can't wait there for their fibre: its next visitor is there. */
static uint64_t end_visit(struct engine *engine, struct thread *thread, uint64_t sp)
{
    struct context *context = thread->context;
    const struct borrowing *visit = visit_of(engine, thread);
    if (visit) {
        sp = visit->low;
        unwind(engine, thread, visit->depth + 1);
        context->borrowings.count--;
    } else if (top_frame(thread)->flags & FRAME_VISITOR && context->frames.count > 1) {
        pop_frame(engine, thread);
    }
    return sp;
}

/* A parked context is found by the stack that its top frames are on. */
void switch_to(struct engine *engine, struct thread *thread, struct context *context)
{
    const struct pending *pending = &thread->state.pending;
    struct context *old = thread->context;
    uint64_t sp = end_visit(engine, thread, pending->moved ? pending->sp_before : thread->state.sp);
    if (!(pending->moved & (STACK_PRINTED | STACK_SAVED)))
        old->state.left = (struct stack_print){0};
    account(engine, thread);
    context_park(thread, sp);
    if (last_borrowing(old) && !is_covered(old))
        context_set_high(engine, old, top_stack_high(old));
    if (context->borrowings.count)
        context_set_high(engine, context, context->frames.items->sp);
    context_wake(engine, context);
    context_resume(engine, thread, context);
}

static void move_stack(struct engine *engine, struct context *context, uint64_t distance)
{
    size_t count = context->frames.count;
    const struct borrowing *last = last_borrowing(context);
    uint64_t high = context->high + distance;
    if (last) { /* As if the top frame were a borrower too. */
        PUSH(context->borrowings) = (struct borrowing){.depth = count - 1};
        move_lenders_stack(engine, context, distance);
        context->borrowings.count--;
    } else {
        move_frames(engine, context, 0, count, distance);
    }
    context->state.sp += distance;
    context->state.has_moved = true;
    context_set_high(engine, context, high);
}

uint64_t key_for(uint64_t sp)
{
    return COVERED + sp % (COVERED_END - COVERED);
}

void cover(struct engine *engine, struct context *context)
{
    context_set_high(engine, context, key_for(LAST(context->frames).sp));
}

/* A pool of stacks gathers dead fibres that all look the same. Living ones hold their own values.
 */
static bool is_one_of_many_alike(struct engine *engine, const struct context *context)
{
    uint64_t key = key_for(LAST(context->frames).sp);
    size_t first = context_search(engine, context->state.process_image, key), alike = 0;
    size_t end =
        MIN(context_search(engine, context->state.process_image, key + 1), first + FEW_COVERED);
    spend(engine, end - first);
    for (size_t i = first; i < end; i++)
        alike += !memcmp(&engine->contexts.items[i]->state.left, &context->state.left,
                         sizeof context->state.left);
    return alike >= FEW_COVERED / 2;
}

/* A goroutine can still be preempted after its first function has returned. */
static bool may_go_on_elsewhere(const struct engine *engine, const struct context *fibre)
{
    uint64_t flags =
        fibre->frames.count > 1 ? engine->functions.items[LAST(fibre->frames).function].flags : 0;
    return flags & FUNCTION_PREEMPTS ||
           (!fibre->state.has_returned && (fibre->state.has_moved || flags & FUNCTION_PARKS));
}

/* A fibre that has ended or moved says nothing; we learn it when another takes over its stack. */
void vacate_stack(struct engine *engine, const struct context *heir, uint64_t high)
{
    uint32_t process_image = heir->state.process_image;
    size_t i = context_search(engine, process_image, high - SLACK);
    while (high < NOWHERE - SLACK && i < engine->contexts.count) {
        struct context *old = engine->contexts.items[i];
        if (old->state.process_image != process_image || old->high > high + SLACK)
            break;
        spend(engine, 1);
        if (old == heir || old->runner || !old->state.is_fibre || old->borrowings.count)
            i++;
        else if (may_go_on_elsewhere(engine, old) && old->high < NOWHERE)
            move_stack(engine, old, NOWHERE);
        else if (old->state.left.word_size && !old->state.has_returned && !old->state.handler_sp &&
                 !is_one_of_many_alike(engine, old))
            cover(engine, old);
        else
            context_close(engine, old);
    }
}

void start_fibre(struct engine *engine, struct thread *thread, uint64_t high)
{
    struct context *fibre = context_new(engine, thread, high, true);
    fibre->state.owner = thread->state.owner;
    context_announce(engine, fibre);
    switch_to(engine, thread, fibre);
    vacate_stack(engine, fibre, high);
}

static bool could_resume(const struct context *context, const struct thread *thread,
                         const struct block *block)
{
    return !is_covered(context) && !context->runner && context->state.is_fibre &&
           context->frames.count > 1 &&
           context->state.process_image == thread->state.task.process_image &&
           context->state.owner == thread->state.owner &&
           LAST(context->frames).return_address == block->address &&
           (thread->state.sp - LAST(context->frames).sp) % MOVE_ALIGNMENT == 0;
}

/* Only a stack that has grown is likely to shrink, and one that was built over surely has. */
static unsigned likelihood(const struct context *context)
{
    return context->state.has_moved + (context->high >= NOWHERE);
}

void mark_guesses(struct engine *engine, struct context *context, size_t first, size_t end)
{
    for (size_t depth = first; depth < end; depth++, spend(engine, 1))
        if (!(context->frames.items[depth].flags & FRAME_GUESSED))
            mark_guess(engine, &context->frames.items[depth]);
}

bool have_same_calls(struct engine *engine, const struct context *one, const struct context *other)
{
    bool is_same = one->frames.count == other->frames.count;
    for (size_t i = 1; is_same && i < one->frames.count; i++, spend(engine, 1))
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
        if (!have_same_calls(engine, *each, chosen)) {
            has_unlike_rival = true;
            (*each)->state.may_be_mixed_up = true;
        }
    }
    size_t end = chosen->frames.count - 1; /* The top frame is about to return. */
    mark_guesses(engine, chosen, has_unlike_rival ? 0 : end - has_rival, end);
}

bool resume_moved_stack(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct context *best = NULL;
    struct context **items = engine->contexts.items;
    size_t end = context_search(engine, thread->state.task.process_image, COVERED);
    spend(engine, 2 * end);
    for (struct context **each = items; each < items + end; each++)
        if (could_resume(*each, thread, block) && (!best || likelihood(*each) > likelihood(best)))
            best = *each;
    if (!best)
        return false;
    mark_doubts(engine, thread, best, block);
    move_stack(engine, best, thread->state.sp - LAST(best->frames).sp);
    vacate_stack(engine, best, best->high);
    switch_to(engine, thread, best);
    unwind(engine, thread, best->frames.count - 1);
    return true;
}

/* A stack grows, or shrinks, while its fibre runs a call on another. */
bool resume_moved_lender(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct context *context = thread->context;
    const struct borrowing *last = last_borrowing(context);
    while (last && last > context->borrowings.items && goes_on_from(last->high, last) &&
           context->frames.items[last->depth].return_address != block->address)
        last--; /* That frame may only have grown. */
    bool is_return = thread->state.pending.exit == EXIT_RETURN;
    if (!last || !last->depth ||
        context->frames.items[last->depth].return_address != block->address)
        return false;
    bool is_own = is_return
                      ? last->depth + 1 == context->frames.count
                      : !context->state.is_fibre || context->state.owner == thread->state.owner;
    if (!is_own)
        return false;
    size_t depth = last->depth;
    uint64_t distance = thread->state.sp - last->sp;
    context->borrowings.count = last + 1 - context->borrowings.items;
    if (distance) {
        move_lenders_stack(engine, context, distance);
        context->state.has_moved |= !is_return && context->state.is_fibre;
    }
    unwind(engine, thread, depth);
    if (distance)
        vacate_stack(engine, context, top_stack_high(context));
    return true;
}
