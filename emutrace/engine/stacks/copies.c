/* Fibres that take turns on one stack, by copying their frames out and in.
 *
 * The stack pointer can't tell them apart, so the plugin gives a *print* of the words above it as a
 * thread leaves a stack and as it comes to one. A parked fibre whose stack another has taken is
 * *covered*: it may be dead, or may come back with the print that it left.
 *
 * greenlet needs no second stack at all. Its switch routine saves the running frames, and then
 * either returns, as the start of a new fibre, or *shifts* the stack pointer and has others copied
 * in. */
#include "rules.h"

enum { MOST_COVERED = 2048, MOST_COVERED_IF_COPIED = 1 << 17 };
enum { LOWEST_NAME = 4096, UNNAMED = 2 * PRINT_WORDS };
enum { SAVE_AREA = 128 }; /* how far into its caller's frame a function may keep its way back */

/* ---- Covering ---- */

static int by_worth(const void *one, const void *other)
{
    const struct context *a = *(struct context *const *)one, *b = *(struct context *const *)other;
    if (a->frames.count != b->frames.count)
        return a->frames.count < b->frames.count ? -1 : 1;
    return a->state.id < b->state.id ? -1 : 1;
}

/* The dead never say so. They are shallow, having returned from their work. */
static void forget_some_covered(struct engine *engine, const struct thread *thread)
{
    uint32_t process_image = thread->state.task.process_image;
    size_t first = context_search(engine, process_image, COVERED);
    size_t count = context_search(engine, process_image, COVERED_END) - first;
    if (count < (thread->state.has_seen_copies ? MOST_COVERED_IF_COPIED : MOST_COVERED))
        return;
    struct context **covered = checked(calloc(count, sizeof *covered));
    memcpy(covered, engine->contexts.items + first, count * sizeof *covered);
    qsort(covered, count, sizeof *covered, by_worth);
    spend(engine, count * FEW_COVERED);
    for (size_t i = 0; i < count / 2; i++)
        if (covered[i]->state.is_fibre && !covered[i]->runner)
            context_close(engine, covered[i]);
    free(covered);
}

static void resume_covered(struct engine *engine, struct thread *thread, struct context *context)
{
    context_set_high(engine, context, top_stack_high(context));
    switch_to(engine, thread, context);
    thread->state.has_seen_copies = true;
}

/* ---- Choosing among twins ---- */

static unsigned word_size(const struct stack_print *print)
{
    return print->word_size == 4 ? 4 : 8;
}

static unsigned differences(struct context *context, const struct stack_print *found)
{
    const struct stack_print *left = &context->state.left;
    uint64_t size = word_size(found), start = MAX(left->sp, found->sp);
    uint64_t end = MIN(MIN(left->sp, found->sp) + PRINT_WORDS * size, top_stack_high(context));
    if (left->word_size != size || start > end || end - start > PRINT_WORDS * size)
        return PRINT_WORDS;
    size_t words = (end - start) / size, count = 0;
    const uint8_t *ours = left->words + (start - left->sp) / size;
    const uint8_t *theirs = found->words + (start - found->sp) / size;
    for (size_t i = 0; i < words; i++)
        count += ours[i] != theirs[i];
    return count;
}

/* Most switch routines take where to save one fibre and where to load the other. That names them
 * even where the frames are only copied in after the switch, as in libco. */
static bool is_named_by(const struct context *context, const struct stack_print *found)
{
    return found->name >= LOWEST_NAME && context->state.left.name == found->name;
}

struct choice {
    struct context *context;
    uint32_t depth;
    unsigned misfit, rivals_misfit; /* the least of any with other frames */
};

static void consider(struct engine *engine, struct choice *choice, struct context *context,
                     uint32_t depth, const struct stack_print *found)
{
    unsigned misfit = is_named_by(context, found) ? 0 : UNNAMED + differences(context, found);
    struct context *best = choice->context;
    bool is_better = !best || misfit < choice->misfit ||
                     (misfit == choice->misfit && is_covered(best) &&
                      (!is_covered(context) || context->state.id > best->state.id));
    unsigned losers_misfit = is_better ? choice->misfit : misfit;
    spend(engine, PRINT_WORDS / 8);
    if (best && losers_misfit < choice->rivals_misfit && !have_same_calls(engine, best, context))
        choice->rivals_misfit = losers_misfit;
    if (is_better)
        choice->context = context, choice->depth = depth, choice->misfit = misfit;
}

/* The print must favour it clearly: some words may change while a fibre is parked. */
static void mark_if_unsure(struct engine *engine, const struct choice *choice)
{
    if (choice->misfit && choice->rivals_misfit - UNNAMED <= 2 * (choice->misfit - UNNAMED))
        mark_guesses(engine, choice->context, 0, choice->context->frames.count);
}

#define NO_CHOICE {.misfit = UINT32_MAX, .rivals_misfit = UINT32_MAX}

static void consider_landing(struct engine *engine, struct choice *choice,
                             const struct thread *thread, struct context *context,
                             const struct block *block)
{
    const struct stack_print *found = &thread->state.found;
    uint64_t last_sp = context->runner ? thread->state.pending.sp_before : context->state.sp;
    const struct frame *top = &LAST(context->frames);
    bool is_return = top->return_address == block->address;
    if (is_covered(context) && !is_return && differences(context, found) >= PRINT_WORDS / 4)
        return;
    uint32_t depth = landing_frame(engine, thread, context, last_sp, block);
    /* A switch routine may save an address in itself, and leave the switch to a tail call. */
    if (depth == NO_FRAME && !context->runner && entry_sp(thread, top) == thread->state.sp &&
        top->sp != context->frames.items->sp && !is_continuation(engine, block))
        depth = context->frames.count - 1;
    /* A new fibre may start at the very place, and in the very code, where a dead one ended. */
    if (depth != NO_FRAME && (depth || is_return || !is_covered(context)))
        consider(engine, choice, context, depth, found);
}

bool resume_copy(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct thread_state *state = &thread->state;
    uint64_t key = key_for(state->sp);
    forget_some_covered(engine, thread);
    size_t first = context_search(engine, state->task.process_image, key - SLACK);
    bool is_in_switch = state->pending.exit == EXIT_JUMP && runs_in(top_frame(thread), block);
    size_t end = context_search(engine, state->task.process_image, key + 1 + is_in_switch * SLACK);
    if (first == end || block->flags & BLOCK_ENTRY)
        return false;
    struct choice choice = NO_CHOICE;
    struct candidates parked = parked_around(engine, thread, state->sp);
    consider_landing(engine, &choice, thread, thread->context, block);
    for (size_t i = 0; i < parked.count; i++)
        consider_landing(engine, &choice, thread, parked.contexts[i], block);
    state->relies_on_print = choice.misfit != 0;
    /* A pool of stacks gathers many dead fibres, which need no look while the living fit. */
    if (!choice.misfit || (choice.misfit == UNNAMED && end - first > FEW_COVERED &&
                           !state->has_seen_copies && !state->has_seen_late_copies))
        return false;
    for (size_t i = first; i < end; i++)
        if (!engine->contexts.items[i]->runner)
            consider_landing(engine, &choice, thread, engine->contexts.items[i], block);
    struct context *chosen = choice.context;
    if (!chosen)
        return false;
    uint64_t last_sp = chosen->runner ? state->pending.sp_before : chosen->state.sp;
    if (is_covered(chosen)) {
        resume_covered(engine, thread, chosen);
        vacate_stack(engine, chosen, top_stack_high(chosen));
    } else if (!chosen->runner) {
        switch_to(engine, thread, chosen);
    }
    land_in_frame(engine, thread, choice.depth, last_sp);
    if (state->has_seen_late_copies && choice.rivals_misfit != UINT32_MAX)
        choice.rivals_misfit = choice.misfit; /* The print favours none. */
    mark_if_unsure(engine, &choice);
    if (!choice.misfit)
        state->pending.moved &= ~STACK_PRINTED;
    return true;
}

/* ---- Frames that were copied in unseen ---- */

enum sighting sight_frame(const struct thread *thread, const struct frame *frame, uint64_t low)
{
    const struct stack_print *found = &thread->state.found;
    uint64_t slot = thread->state.task.return_slot, size = word_size(found);
    uint64_t first = ((slot ? frame->sp - slot : MAX(low, found->sp)) - found->sp) / size;
    uint64_t end = (frame->sp + (slot ? 0 : SAVE_AREA) - found->sp) / size;
    if (low >= frame->sp || first >= end || end > PRINT_WORDS)
        return OUT_OF_SIGHT;
    return memchr(found->words + first, print_of_word(frame->return_address), end - first)
               ? SEEN
               : MISSING;
}

/* Marks the callers of the last frame before `end` whose return address the print lacks. */
void check_frames(struct engine *engine, struct thread *thread, size_t end, uint64_t low)
{
    struct context *context = thread->context;
    const struct borrowing *lent = last_borrowing(context);
    for (size_t depth = end; depth-- > (lent ? lent->depth + 1 : 1);) {
        const struct frame *frame = &context->frames.items[depth];
        if (!frame->return_address || frame->caller.block == NO_BLOCK ||
            may_be_generated(engine, &engine->blocks.items[frame->caller.block]) ||
            low > thread->state.found.sp + PRINT_WORDS * sizeof(uint64_t))
            return;
        if (sight_frame(thread, frame, low) == MISSING) {
            thread->state.has_seen_late_copies |= thread->state.relies_on_print;
            return mark_guesses(engine, context, 0, depth);
        }
        low = frame->sp;
        spend(engine, 1);
    }
}

/* ---- Shifts ---- */

bool start_above_copy(struct engine *engine, struct thread *thread, const struct block *block)
{
    uint64_t high = thread->state.sp + thread->state.task.return_slot;
    uint32_t from = thread->state.pending.from.block;
    /* The function that ends just before the switch routine lies near the shift too. */
    if (from == NO_BLOCK || engine->blocks.items[from].address < thread->context->state.left.name)
        return false;
    cover(engine, thread->context);
    start_fibre(engine, thread, high);
    push_base_frame(engine, thread, block->function, block->region, 0, false, high);
    return true;
}

static void finish_shift(struct engine *engine, struct thread *thread,
                         const struct stack_print *found)
{
    struct context *saved = thread->context;
    struct pending *pending = &thread->state.pending;
    const struct frame top = *top_frame(thread);
    uint64_t sp = top.sp + (found->sp - saved->state.left.sp);
    uint64_t key = key_for(sp);
    uint32_t process_image = thread->state.task.process_image;
    struct choice choice = NO_CHOICE;
    forget_some_covered(engine, thread);
    for (size_t i = context_search(engine, process_image, key),
                end = context_search(engine, process_image, key + 1);
         i < end; i++) {
        struct context *each = engine->contexts.items[i];
        if (!each->runner && LAST(each->frames).function == top.function)
            consider(engine, &choice, each, 0, found);
    }
    if (sp == top.sp)
        consider(engine, &choice, saved, 0, found);
    if (choice.context == saved)
        return mark_if_unsure(engine, &choice);
    struct pending before = *pending;
    pending->moved = STACK_SAVED, pending->sp_before = saved->state.left.sp;
    cover(engine, saved);
    if (choice.context) {
        resume_covered(engine, thread, choice.context);
        mark_if_unsure(engine, &choice);
    } else {
        start_fibre(engine, thread, sp);
        mark_guess(engine, push_base_frame(engine, thread, top.function, top.region, 0, false, sp));
    }
    *pending = before;
}

void on_stack_print(struct engine *engine, struct thread *thread, const struct stack_print *print,
                    unsigned kind)
{
    struct context *context = thread->context;
    /* Firmware switches stacks at each trap, which may come in the middle of a program's switch. */
    if (!context->frames.count || thread->state.pending.exit == EXIT_SIGNAL ||
        is_privileged(thread))
        return;
    if (kind == PRINT_LEFT) {
        context->state.left = thread->state.found = *print;
        if (thread->state.relies_on_print) /* The top frame may keep its way back elsewhere. */
            check_frames(engine, thread, context->frames.count - 1, top_frame(thread)->sp);
        thread->state.relies_on_print = false;
    } else if (kind == PRINT_FOUND) {
        thread->state.found = *print;
        note_move(thread, STACK_SWITCHED | STACK_PRINTED,
                  thread->sp_was_off ? thread->sp_before : thread->state.sp);
    } else if (kind == PRINT_BEFORE_SHIFT) {
        context->state.left = *print;
        context->state.shift_depth = 0;
        note_move(thread, STACK_SAVED, print->sp);
    } else if (kind == PRINT_AFTER_SHIFT && context->state.shift_depth == context->frames.count) {
        context->state.shift_depth = 0;
        finish_shift(engine, thread, print);
    }
}
