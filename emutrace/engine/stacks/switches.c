/* What it means when the stack pointer takes a new value: alloca, longjmp, an exception, a switch
 * to a parked fibre, or the start of a new one. */
#include "rules.h"

enum {
    SURE_DROP = 4096,         /* A plain move down by no more than this stays on its stack. */
    THREAD_STACK = 8 << 20,   /* what a thread's own stack may be taken to span */
};

/* Whether the top frame has only grown or shrunk, if it may grow by `drop` on a fibre's stack. */
static bool is_within_top_frame(const struct thread *thread, uint64_t sp, uint64_t drop)
{
    struct context *context = thread->context;
    const struct borrowing *lent = top_borrowing(context);
    bool is_threads = !context->state.is_fibre && !context->borrowings.count;
    return sp <= (lent ? lent->high : top_frame(thread)->sp) &&
           (sp + drop >= thread->state.pending.sp_before ||
            (is_threads && context->high - sp < THREAD_STACK));
}

/* A visitor's frame pointer leads back to the stack that it came from. */
static bool may_have_switched(const struct thread *thread)
{
    unsigned moved = thread->state.pending.moved;
    return moved & STACK_SWITCHED || (moved && top_frame(thread)->flags & FRAME_VISITOR);
}

static bool resume_if_fitting(struct engine *engine, struct thread *thread, struct context *context,
                              const struct block *block)
{
    uint32_t depth = landing_frame(engine, thread, context, context->state.sp, block);
    bool has_lost_its_place = context->state.has_moved && thread->state.pending.exit == EXIT_JUMP &&
                              context->state.owner != thread->state.owner;
    if (depth == NO_FRAME || has_lost_its_place)
        return false;
    switch_to(engine, thread, context);
    land_in_frame(engine, thread, depth, context->state.sp);
    return true;
}

/* Whether a frame made a call with this stack pointer. No live fibre's stack can then hold it,
 * though that of a dead one may, if it lay in a frame. */
static bool is_at_a_call(struct engine *engine, const struct context *context, uint64_t last_sp,
                         uint64_t sp)
{
    uint32_t depth = frame_at(engine, context, last_sp - SLACK, sp);
    return depth != NO_FRAME && depth + 1 < context->frames.count &&
           context->frames.items[depth + 1].sp == sp;
}

static bool resume_nearby(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct candidates parked = parked_around(engine, thread, thread->state.sp);
    for (size_t i = 0; i < parked.count; i++) {
        struct context *context = parked.contexts[i];
        if (!context->state.is_dormant &&
            is_at_a_call(engine, context, context->state.sp, thread->state.sp) &&
            resume_if_fitting(engine, thread, context, block))
            return true;
    }
    for (size_t i = 0; i < parked.count; i++)
        if (resume_if_fitting(engine, thread, parked.contexts[i], block))
            return true;
    return false;
}

/* A fibre may be resumed while its last thread still runs on a stack that it borrowed. */
static void reclaim_lender(struct engine *engine, struct thread *thread, const struct block *block)
{
    spend(engine, engine->threads.count);
    FOR_EACH(other, engine->threads) {
        struct context *context = (*other)->context;
        if (*other == thread || context->state.process_image != thread->state.task.process_image ||
            !last_borrowing(context))
            continue;
        uint32_t depth = landing_frame(engine, thread, context, (*other)->state.sp, block);
        bool is_named = thread->state.owner && context->state.owner == thread->state.owner;
        FOR_EACH(each, context->borrowings)
            if (depth <= each->depth ||
                (is_named && context->frames.items[each->depth].return_address == block->address))
                return evict_borrower(engine, *other, *each);
    }
}

/* The slow ways to find a parked context, for when no likely one fits. */
static bool resume_any(struct engine *engine, struct thread *thread, const struct block *block)
{
    uint64_t sp = thread->state.sp;
    uint32_t process_image = thread->state.task.process_image;
    reclaim_lender(engine, thread, block);
    for (size_t i = context_search(engine, process_image, 0); i < engine->contexts.count; i++) {
        struct context *context = engine->contexts.items[i];
        if (context->state.process_image != process_image || is_covered(context))
            break;
        spend(engine, 1);
        if ((context->high - sp <= THREAD_STACK || context->borrowings.count) && !context->runner &&
            resume_if_fitting(engine, thread, context, block))
            return true;
    }
    return resume_moved_stack(engine, thread, block);
}

/* A switch routine may end in a tail call, or save an address in itself and leave the switch to
 * one. But a new fibre may start just where an old one made its last call. */
static bool resume_by_tail_call(struct engine *engine, struct thread *thread, bool is_entry)
{
    struct candidates parked = parked_around(engine, thread, thread->state.sp);
    for (size_t i = 0; i < parked.count; i++) {
        struct context *context = parked.contexts[i];
        if (context->frames.count < 2 || context->state.has_moved)
            continue;
        const struct frame *top = &LAST(context->frames);
        bool may_be_new = thread->state.pending.exit == EXIT_RETURN ||
                          context->state.has_returned || top->sp == context->frames.items->sp;
        if (entry_sp(thread, top) == thread->state.sp && !(is_entry && may_be_new)) {
            if (!nest_fibre(engine, thread, context))
                switch_to(engine, thread, context);
            return true;
        }
    }
    return false;
}

/* The borrower whose place a tail call takes, from the stack that it borrowed. */
static uint32_t borrower_replaced(struct engine *engine, const struct thread *thread)
{
    const struct context *context = thread->context;
    for (size_t i = context->borrowings.count; i-- > 0; spend(engine, 1))
        if (context->borrowings.items[i].sp - thread->state.task.return_slot - thread->state.sp <=
            PUSHED_ARGUMENTS)
            return context->borrowings.items[i].depth;
    return NO_FRAME;
}

/* A whole machine's code is only known from where tracing began. */
static bool may_have_unseen_calls(const struct thread *thread)
{
    const struct context *home = thread->home;
    return !home || (home->frames.count && is_stand_in(thread, home->frames.items));
}

static bool after_return_or_jump(struct engine *engine, struct thread *thread,
                                 const struct block *block)
{
    const struct pending *pending = &thread->state.pending;
    uint64_t sp = thread->state.sp, last_sp = pending->moved ? pending->sp_before : sp;
    bool is_return = pending->exit == EXIT_RETURN;
    bool may_be_longjmp = pending->moved & STACK_SWITCHED && block->flags & BLOCK_UNBOUNDED;
    bool is_switch = may_have_switched(thread), is_entry = block->flags & BLOCK_ENTRY;
    bool is_jump = !is_return || (is_entry && !is_switch && thread->context->frames.count > 1);
    if (is_jump && !may_be_longjmp && sp == entry_sp(thread, top_frame(thread)))
        return false; /* an epilogue, then a tail call */

    if (is_switch && !is_at_a_call(engine, thread->context, last_sp, sp) &&
        resume_nearby(engine, thread, block))
        return true;
    if (is_switch && resume_moved_lender(engine, thread, block))
        return true;
    uint32_t depth = landing_frame(engine, thread, thread->context, last_sp, block);
    if (depth != NO_FRAME) {
        land_in_frame(engine, thread, depth, last_sp);
        return true;
    }
    if (is_switch && (depth = borrower_replaced(engine, thread)) != NO_FRAME) {
        land_in_frame(engine, thread, depth, last_sp);
        return false;
    }

    /* A JIT reshapes a frame as it passes between its interpreter and compiled code. */
    if (is_switch && !is_entry && may_be_generated(engine, block) &&
        !top_borrowing(thread->context) && last_sp - SLACK <= sp && sp < top_frame(thread)->sp)
        return true;

    bool stays_in_function = !is_return && !is_entry && runs_in(top_frame(thread), block);
    if (is_switch && !(stays_in_function && is_within_top_frame(thread, sp, LARGEST_DROP))) {
        if ((!is_entry && resume_any(engine, thread, block)) ||
            resume_by_tail_call(engine, thread, is_entry))
            return true;
        /* A JIT's runtime cuts the stack back and sends a frame on in other code, as at a catch. */
        depth = plain_frame_at(engine, thread->context, last_sp, sp);
        bool starts_twin =
            !depth && thread->context->state.is_fibre && pending->moved & STACK_PRINTED;
        if (depth != NO_FRAME && !starts_twin) {
            land_in_frame(engine, thread, depth, last_sp);
            if (is_orphan(thread)) /* The jump leads to another of the frames that we never saw. */
                replace_frame(engine, thread, block->function, block->region, false);
            else if (is_continuation(engine, block) ||
                     (is_within_compiled_code(engine, block) &&
                      !(pending->moved & STACK_PRINTED &&
                        sight_frame(thread, top_frame(thread), sp) == SEEN)))
                mark_guesses(engine, thread->context, 0, depth + 1); /* Its own were copied in. */
            else if (!is_entry && block->flags & BLOCK_NAMED)
                mark_guess(engine, top_frame(thread));
            return true;
        }
        uint64_t high = sp + thread->state.task.return_slot;
        start_fibre(engine, thread, high);
        struct frame *base =
            push_base_frame(engine, thread, block->function, block->region, 0, is_entry, high);
        /* Nothing fits. Unless this is how fibres start, some frames were lost. */
        if (is_continuation(engine, block) ||
            (!is_entry && !is_return && block->flags & BLOCK_NAMED &&
             may_have_unseen_calls(thread)))
            mark_guess(engine, base);
        return true;
    }

    /* Still on this stack, but no frame expects this block: drop those that cannot be alive. */
    struct context *context = thread->context;
    if (sp < top_frame(thread)->sp || top_borrowing(context))
        return false;
    size_t alive = context->frames.count;
    thread->state.has_seen_late_copies |= thread->state.relies_on_print && alive > 1;
    size_t fewest = context->borrowings.count ? LAST(context->borrowings).depth + 1 : 1;
    while (alive > fewest && context->frames.items[alive - 1].sp <= sp)
        alive--;
    bool is_past_bottom = context->frames.count == 1;
    unwind(engine, thread, alive);
    struct frame *top = top_frame(thread);
    if (is_past_bottom) {
        context->state.has_returned = true;
        top->sp = sp + thread->state.task.return_slot;
        context_set_high(engine, context, top->sp);
    }
    /* A fibre's first function returns to wherever its maker said. */
    if (is_past_bottom ? top->flags & FRAME_GUESSED : !runs_in(top, block))
        mark_guess(engine, top);
    return true;
}

/* A switch routine may make a call on the stack of the fibre that it resumes. */
static bool resume_twin(struct engine *engine, struct thread *thread, uint64_t sp)
{
    struct candidates parked = parked_around(engine, thread, sp);
    for (size_t i = 0; i < parked.count; i++) {
        struct context *twin = parked.contexts[i];
        if (twin->frames.count && LAST(twin->frames).function == top_frame(thread)->function &&
            frame_at(engine, twin, twin->state.sp - SLACK, sp) == twin->frames.count - 1) {
            switch_to(engine, thread, twin);
            return true;
        }
    }
    return false;
}

/* The fibre is parked, and what the thread runs from here on is the scheduler's work. */
static void start_scheduler(struct engine *engine, struct thread *thread, uint64_t sp)
{
    const struct frame caller = *top_frame(thread);
    uint32_t depth = frame_to_visit(engine, thread, sp);
    if (depth == NO_FRAME) {
        start_fibre(engine, thread, sp);
    } else {
        switch_to(engine, thread, thread->home);
        unwind(engine, thread, depth + 1);
    }
    push_base_frame(engine, thread, caller.function, caller.region, FRAME_VISITOR, false, sp);
}

static bool is_borrower(const struct context *context, uint32_t depth)
{
    FOR_EACH(borrowing, context->borrowings)
        if (borrowing->depth == depth)
            return true;
    return false;
}

/* The calling function moved the stack pointer. `sp` is its value before the call. */
static void before_call(struct engine *engine, struct thread *thread, uint64_t sp)
{
    struct context *context = thread->context;
    const struct frame *caller = top_frame(thread);
    uint64_t last_sp = thread->state.pending.sp_before;
    struct borrowing *lent = top_borrowing(context);
    if (!may_have_switched(thread) && (lent || sp <= caller->sp)) {
        if (lent)
            lent->high = MAX(lent->high, sp);
        return;
    }
    if (engine->functions.items[caller->function].flags & FUNCTION_PARKS)
        return start_scheduler(engine, thread, sp);
    /* A frame that grows further by a plain move passes for a borrower: the frames are the same. */
    if (resume_twin(engine, thread, sp) ||
        (is_within_top_frame(thread, sp, SURE_DROP) &&
         (frame_to_visit(engine, thread, sp) == NO_FRAME || visit_of(engine, thread))))
        return;
    uint32_t own = frame_at(engine, context, last_sp - SLACK, sp);
    if (own != NO_FRAME && context->frames.items[own].function == caller->function &&
        !is_borrower(context, own))
        return unwind(engine, thread, own + 1);
    borrow_stack(thread, sp);
    vacate_stack(engine, context, sp);
}

bool follow_stack_pointer(struct engine *engine, struct thread *thread, const struct block *block)
{
    const struct pending *pending = &thread->state.pending;
    return_stack(thread, pending->exit == EXIT_CALL ? pending->sp : thread->state.sp);
    if (pending->exit != EXIT_CALL)
        return after_return_or_jump(engine, thread, block);
    before_call(engine, thread, pending->sp);
    return true;
}

/* With no stack pointer to go by, take the nearest frame that fits. */
void unwind_by_address(struct engine *engine, struct thread *thread, const struct block *block)
{
    const struct frame *frames = thread->context->frames.items;
    size_t count = thread->context->frames.count;
    bool is_return = thread->state.pending.exit == EXIT_RETURN;
    if (!is_return && (block->flags & BLOCK_ENTRY || runs_in(&frames[count - 1], block)))
        return;
    for (size_t depth = count - 1; depth > 0; depth--, spend(engine, 1)) {
        if (frames[depth].return_address == block->address || runs_in(&frames[depth - 1], block)) {
            unwind(engine, thread, depth);
            return mark_guess(engine, top_frame(thread));
        }
    }
    if (is_return)
        mark_guess(engine, top_frame(thread));
}
