/* Finds the frame or the context that a stack pointer lies in, and changes none.
 *
 * Every frame knows the stack pointer at its call, so a value names one frame of one context, even
 * among recursive frames and twin fibres. The code that runs next must then fit that frame. */
#include "rules.h"

/* The frame in whose part of the stack `sp` lies. `floor` is the lowest address in use. */
uint32_t frame_at(struct engine *engine, const struct context *context, uint64_t floor, uint64_t sp)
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

/* The frame in whose part `sp` lies, unless there is room beneath it for a fibre's stack. */
uint32_t plain_frame_at(struct engine *engine, const struct context *context, uint64_t last_sp,
                        uint64_t sp)
{
    uint32_t depth = frame_at(engine, context, last_sp - SLACK, sp);
    uint32_t beneath = frame_at(engine, context, last_sp - SLACK, sp - SMALLEST_STACK);
    return depth == beneath ? NO_FRAME : depth;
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

bool is_within_compiled_code(const struct engine *engine, const struct block *block)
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
    /* Where calls push nothing, a function with no frame shares its caller's stack pointer. */
    for (size_t at = depth + 1; at < MIN(count, depth + 3) && frames[at].sp == sp; at++)
        if (frames[at].return_address == block->address && !(frames[at].flags & FRAME_SIGNAL))
            return at - 1;
    if (block->flags & BLOCK_ENTRY)
        return NO_FRAME;
    /* A stack that can move may have done so while parked, and left its place to another. */
    bool is_parked = !context->runner;
    if (is_parked && context->state.has_moved && context->state.id != thread->state.last_parked)
        return NO_FRAME;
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

/* A fibre may run a call on its thread's own stack, as Go's runtime does. */
uint32_t frame_to_visit(struct engine *engine, const struct thread *thread, uint64_t sp)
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
