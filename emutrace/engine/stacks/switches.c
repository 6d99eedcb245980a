/* What it means when the stack pointer takes a new value: alloca, longjmp, an exception, a switch
 * to a parked fibre, or the start of a new one.
 *
 * Every frame knows the stack pointer at its call, so the new value names one frame of one context,
 * even among recursive frames and twin fibres. The code that runs next must then fit that frame. */
#include "rules.h"

enum {
    SURE_DROP = 4096,         /* A plain move down by no more than this stays on its stack. */
    THREAD_STACK = 8 << 20,   /* what a thread's own stack may be taken to span */
    PUSHED_ARGUMENTS = 16,    /* no frame that calls setjmp is this small */
};

/* The frame in whose part of the stack `sp` lies. `floor` is the lowest address in use. */
static uint32_t frame_at(struct engine *engine, const struct context *context, uint64_t floor,
                         uint64_t sp)
{
    size_t interruptions = context->interruptions.count, depth = context->frames.count;
    size_t borrowings = context->borrowings.count, looks = 0;
    while (depth-- > 0) {
        while (borrowings && context->borrowings.items[borrowings - 1].depth > depth)
            borrowings--;
        const struct borrowing *lent =
            borrowings ? &context->borrowings.items[borrowings - 1] : NULL;
        if (lent && !interruptions && (sp < floor || sp > lent->high + SLACK))
            depth = lent->depth, floor = lent->high;
        if (lent && lent->depth == depth) {
            if (floor <= sp && sp <= lent->high)
                break;
            floor = lent->low - SLACK;
        }
        const struct frame *frame = &context->frames.items[depth];
        if (floor <= sp && (sp < frame->sp || (depth == 0 && sp == frame->sp)))
            break;
        floor = frame->sp;
        /* A handler may run on another stack. */
        while (interruptions && context->interruptions.items[interruptions - 1].depth >= depth)
            floor = context->interruptions.items[--interruptions].place.sp;
        looks++;
    }
    spend(engine, looks + context->interruptions.count - interruptions);
    return depth == SIZE_MAX ? NO_FRAME : depth;
}

static uint32_t *return_site(struct engine *engine, uint64_t address)
{
    size_t mask = engine->return_sites.count - 1;
    for (size_t at = address * 0x9e3779b97f4a7c15ull >> 32;; at++, spend(engine, 1)) {
        uint32_t *site = &engine->return_sites.items[at & mask]; /* a block's id, from 1 */
        if (!*site || return_address_of(engine, (struct position){*site - 1, 0}) == address)
            return site;
    }
}

/* Few programs ever ask, so the table is only filled in then. */
static bool follows_a_call(struct engine *engine, const struct block *block)
{
    if (engine->return_sites.count <= 2 * engine->blocks.count) {
        engine->return_sites.count = engine->blocks_in_sites = 0;
        GROW_TO(engine->return_sites, 4ull << (63 - __builtin_clzll(engine->blocks.count)));
    }
    for (uint32_t id; (id = engine->blocks_in_sites) < engine->blocks.count;
         engine->blocks_in_sites++)
        if (engine->blocks.items[id].exit == EXIT_CALL)
            *return_site(engine, return_address_of(engine, (struct position){id, 0})) = id + 1;
    return *return_site(engine, block->address);
}

static bool is_within_compiled_code(const struct engine *engine, const struct block *block)
{
    return !(block->flags & BLOCK_ENTRY) && !may_be_generated(engine, block);
}

bool is_continuation(struct engine *engine, const struct block *block)
{
    return is_within_compiled_code(engine, block) && follows_a_call(engine, block);
}

uint32_t landing_frame(struct engine *engine, const struct thread *thread,
                       const struct context *context, uint64_t last_sp, const struct block *block)
{
    uint64_t sp = thread->state.sp;
    uint32_t depth = frame_at(engine, context, last_sp - SLACK, sp);
    if (depth == NO_FRAME)
        return NO_FRAME;
    const struct frame *frames = context->frames.items, *callee = &frames[depth + 1];
    size_t count = context->frames.count;
    bool is_at_call = depth + 1 < count && callee->sp == sp && !(callee->flags & FRAME_SIGNAL);
    if (is_at_call && callee->return_address == block->address)
        return depth;
    if (block->flags & BLOCK_ENTRY)
        return NO_FRAME;
    /* A stack that can move may have done so while parked, and left its place to another. */
    bool is_parked = !context->runner;
    if (is_parked && context->state.has_moved && context->state.id != thread->state.last_parked)
        return NO_FRAME;
    /* Where calls push nothing, a function with no frame shares its caller's stack pointer. */
    if (is_at_call && (depth + 2 < count ? callee[1].sp : last_sp) == sp &&
        runs_in(callee, block) && !runs_in(&frames[depth], block))
        return depth + 1;
    /* Code with no bounds fits any frame, even one that is dead or holds a new fibre's stack. */
    if (block->flags & BLOCK_UNBOUNDED &&
        (is_parked ||
         (!is_at_call &&
          frame_at(engine, context, last_sp - SLACK, sp - SMALLEST_STACK) == depth)) &&
        !follows_a_call(engine, block))
        return NO_FRAME;
    /* The arguments of setjmp were on the stack, and may have been popped before the next call. */
    bool is_plain_fit = runs_in(&frames[depth], block);
    bool pushes_arguments = thread->state.task.return_slot == sizeof(uint32_t);
    uint64_t reach = !is_plain_fit ? SLACK : pushes_arguments && !is_at_call ? PUSHED_ARGUMENTS : 0;
    for (uint32_t at = depth; at > 0 && frames[at].sp - sp <= reach; at--, spend(engine, 1))
        if (!(frames[at].flags & FRAME_SIGNAL) && runs_in(&frames[at - 1], block))
            return at - 1;
    /* A landing pad may lie in a nameless cold part. */
    bool fits = is_plain_fit || (is_at_call && !is_parked && !(block->flags & BLOCK_NAMED));
    return fits ? depth : NO_FRAME;
}

static bool is_home_free(const struct thread *thread)
{
    return thread->home && !thread->home->runner && !is_covered(thread->home);
}

struct candidates parked_around(const struct engine *engine, const struct thread *thread,
                                uint64_t sp)
{
    struct candidates found = {.count = 0};
    uint32_t process_image = thread->state.task.process_image;
    size_t first = context_search(engine, process_image, sp);
    for (size_t i = first; i < MIN(engine->contexts.count, first + NEARBY_CONTEXTS); i++) {
        struct context *context = engine->contexts.items[i];
        if (context->state.process_image == process_image && !context->runner &&
            context != thread->home && !is_covered(context) && context->state.sp - SLACK <= sp)
            found.contexts[found.count++] = context;
    }
    if (is_home_free(thread))
        found.contexts[found.count++] = thread->home;
    return found;
}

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

/* The frame in whose part `sp` lies, unless there is room beneath it for a fibre's stack. */
static uint32_t plain_frame_at(struct engine *engine, const struct context *context,
                               uint64_t last_sp, uint64_t sp)
{
    uint32_t depth = frame_at(engine, context, last_sp - SLACK, sp);
    uint32_t beneath = frame_at(engine, context, last_sp - SLACK, sp - SMALLEST_STACK);
    return depth == beneath ? NO_FRAME : depth;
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
                      sight_frame(thread, top_frame(thread), sp) != SEEN))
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

/* A fibre may run a call on its thread's own stack, as Go's runtime does. */
static uint32_t frame_to_visit(struct engine *engine, const struct thread *thread, uint64_t sp)
{
    const struct context *home = thread->home;
    return is_home_free(thread) ? plain_frame_at(engine, home, home->state.sp, sp) : NO_FRAME;
}

const struct borrowing *visit_of(struct engine *engine, const struct thread *thread)
{
    struct context *context = thread->context;
    const struct borrowing *visit = NULL;
    for (size_t i = last_borrowing(context) ? context->borrowings.count : 0; i-- > 0;) {
        const struct borrowing *each = &context->borrowings.items[i];
        if (frame_to_visit(engine, thread, each->high) != NO_FRAME)
            visit = each;
        else if (!goes_on_from(each->high, each))
            break;
    }
    return visit;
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
