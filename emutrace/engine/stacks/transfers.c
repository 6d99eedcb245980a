/* What calls, returns and jumps do to the frames.
 *
 * A block's last instruction says how control leaves it, but only the next block says where it
 * went. So a block is first retired, which leaves a pending transfer, and that then lands. */
#include "rules.h"

/* Compilers put the pieces of a function in its own file. JIT code is never one. */
static bool may_be_nameless_part(const struct engine *engine, const struct thread *thread,
                                 const struct block *block)
{
    uint32_t from = thread->state.pending.from.block;
    return !(block->flags & BLOCK_NAMED) &&
           (from == NO_BLOCK || engine->blocks.items[from].placement == block->placement);
}

/* A call within a function has no frame. If the code that it reaches goes on to another function,
 * as an inlined retpoline does, that call was the function's own. */
static bool finishes_call_within(const struct thread *thread, const struct block *block)
{
    const struct frame *top = top_frame(thread);
    return top->flags & FRAME_CALLS_WITHIN && block->flags & BLOCK_ENTRY &&
           thread->state.has_registers && thread->state.sp < entry_sp(thread, top);
}

/* Makes the top frame agree with the block that now runs in it. */
static void enter_region(struct engine *engine, struct thread *thread, const struct block *block,
                         bool must_be_call)
{
    const struct thread_state *state = &thread->state;
    struct frame *top = top_frame(thread);
    bool is_entry = block->flags & BLOCK_ENTRY && !continues_call(top->region, block);
    if (block->region == top->region && !(must_be_call && is_entry))
        return;
    bool has_left_frame = !state->has_registers || state->sp == entry_sp(thread, top);
    if (!is_entry && block->function == top->function) {
        top->region = block->region;
    } else if (!is_entry && thread->context->frames.count > 1 && state->sp == top->sp &&
               !(top->flags & FRAME_SIGNAL) && block->function == top[-1].function) {
        pop_frame(engine, thread); /* a longjmp that had no frame to drop */
        top_frame(thread)->region = block->region;
    } else if (has_left_frame || must_be_call || !may_be_nameless_part(engine, thread, block)) {
        replace_frame(engine, thread, block->function, block->region, is_call_target(block));
    } else {
        top->region = block->region; /* a nameless part of the function, such as a cold one */
    }
}

static void enter_handler(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct context *context = thread->context;
    struct interruption *interruption = &LAST(context->interruptions);
    interruption->depth = context->frames.count;
    push_frame(engine, thread,
               (struct frame){.sp = thread->state.sp + thread->state.task.return_slot,
                              .caller = interruption->pending.from, .function = block->function,
                              .region = block->region, .flags = FRAME_SIGNAL | FRAME_CALLED,
                              .signal = interruption->signal});
}

static void open_stack(struct engine *engine, struct thread *thread, const struct block *block)
{
    const struct thread_state *state = &thread->state;
    uint64_t sp = state->sp + state->task.return_slot;
    struct frame *frame = push_base_frame(engine, thread, block->function, block->region, 0,
                                          block->flags & BLOCK_ENTRY, sp);
    context_set_high(engine, thread->context, sp);
    if (state->pending.from.block != NO_BLOCK)
        mark_guess(engine, frame); /* Its callers ran in a gap. */
}

/* With -fsplit-stack, a function that lacks room has a helper run the rest of it on a new stack.
 * As gdb has it, the helper then stands between the function and its caller. */
static bool land_in_callers_body(struct engine *engine, struct thread *thread,
                                 const struct block *block)
{
    const struct pending *pending = &thread->state.pending;
    const struct borrowing *lent = top_borrowing(thread->context);
    const struct frame helper = *top_frame(thread);
    if (!lent || !lent->depth || is_call_target(block) ||
        top_frame(thread)[-1].function != block->function ||
        block->address - helper.return_address > SLACK)
        return false;
    uint64_t high = lent->high;
    thread->state.pending.sp_before = lent->low;
    unwind(engine, thread, lent->depth);
    replace_frame(engine, thread, helper.function, helper.region, false);
    borrow_stack(thread, high);
    push_base_frame(engine, thread, block->function, block->region, 0, false, pending->sp)
        ->return_address = return_address_of(engine, pending->from);
    return true;
}

/* False for a call of a function. One that only fetches its own address is none either. */
static bool land_call_within(struct engine *engine, struct thread *thread,
                             const struct block *block)
{
    struct frame *top = top_frame(thread);
    if (block->region != top->region)
        return false;
    if (block->address == return_address_of(engine, thread->state.pending.from))
        return true;
    top->flags |= stays_in_function(block) ? FRAME_CALLS_WITHIN : 0;
    return stays_in_function(block);
}

static void land_call(struct engine *engine, struct thread *thread, const struct block *block)
{
    const struct pending *pending = &thread->state.pending;
    if (pending->moved & STACK_SAVED)
        thread->context->state.shift_depth = thread->context->frames.count;
    else if (pending->moved)
        follow_stack_pointer(engine, thread, block);
    if (!land_in_callers_body(engine, thread, block))
        push_call(engine, thread, block);
}

/* Whether the transfer goes back to the top frame's caller. */
static bool is_return(const struct thread *thread, const struct block *block)
{
    const struct thread_state *state = &thread->state;
    const struct frame *top = top_frame(thread);
    if (block->address != top->return_address || thread->context->frames.count < 2)
        return false;
    if (state->pending.exit == EXIT_RETURN && !state->pending.moved)
        return true;
    bool is_indirect = state->pending.exit != EXIT_PLAIN || state->pending.through_stub;
    return is_indirect && (state->has_registers ? state->sp == top->sp
                                                : block->function != top->function);
}

static bool is_handler_done(const struct thread *thread)
{
    const struct thread_state *state = &thread->state;
    const struct frame *top = top_frame(thread);
    if (!(top->flags & FRAME_SIGNAL) || state->pending.exit != EXIT_RETURN)
        return false;
    return state->pending.moved ? state->sp == top->sp
                                : !state->has_registers || state->sp >= top->sp;
}

static void land_return_or_jump(struct engine *engine, struct thread *thread,
                                const struct block *block)
{
    const struct thread_state *state = &thread->state;
    const struct pending *pending = &state->pending;
    struct frame *top = top_frame(thread);
    bool is_tail_call = false, is_expected = block->address == top->return_address;
    if ((pending->moved & STACK_PRINTED && resume_copy(engine, thread, block)) ||
        (pending->moved & STACK_SAVED && is_expected && start_above_copy(engine, thread, block))) {
        /* It has landed. */
    } else if (is_return(thread, block)) {
        pop_frame(engine, thread);
        last_borrowing(thread->context);
    } else if (is_handler_done(thread)) {
        top->region = block->region; /* The trampoline that calls sigreturn is the handler's. */
        return;
    } else if (pending->exit == EXIT_RETURN && is_orphan(thread)) {
        replace_frame(engine, thread, block->function, block->region, false); /* an unseen caller */
    } else if (!state->has_registers) {
        unwind_by_address(engine, thread, block);
    } else if (pending->moved || pending->exit == EXIT_RETURN) {
        is_tail_call = !follow_stack_pointer(engine, thread, block);
    } else {
        is_tail_call = true;
    }
    if (is_tail_call && finishes_call_within(thread, block)) {
        push_base_frame(engine, thread, block->function, block->region, 0, true,
                        state->sp + state->task.return_slot);
        return;
    }
    /* A direct jump to a function's own start is a loop; a jump through a pointer is a call. */
    bool reenters = pending->exit != EXIT_PLAIN && block->flags & BLOCK_ENTRY;
    enter_region(engine, thread, block, is_tail_call && (pending->through_stub || reenters));
    /* A continuation may put back frames that have long returned, beneath the same function. */
    if (pending->moved & STACK_PRINTED && !is_expected && is_continuation(engine, block))
        check_frames(engine, thread, thread->context->frames.count, state->sp);
}

/* A signal just after a switch interrupts the new stack, and its handler may park that one. */
static void finish_switch(struct engine *engine, struct thread *thread)
{
    struct interruption signal = LAST(thread->context->interruptions);
    const struct block *blocks = engine->blocks.items, *to = blocks;
    uint64_t sp = thread->state.sp, from = signal.pending.from.block;
    if (!(signal.pending.moved & STACK_SWITCHED) || signal.pending.exit != EXIT_JUMP ||
        from == NO_BLOCK || top_frame(thread)->flags & FRAME_SIGNAL)
        return;
    for (; to->address != signal.place.pc || to->placement != blocks[from].placement ||
           to->flags & BLOCK_STUB || may_be_generated(engine, to); spend(engine, 1))
        if (++to == blocks + engine->blocks.count)
            return;
    thread->context->interruptions.count--;
    thread->state.pending = signal.pending, thread->state.sp = signal.place.sp;
    land_return_or_jump(engine, thread, to);
    signal.pending = (struct pending){.from.block = to - blocks};
    PUSH(thread->context->interruptions) = signal;
    thread->state.sp = sp;
}

static void land(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct thread_state *state = &thread->state;
    struct pending *pending = &state->pending;
    retire_block(engine, thread);
    if (block->flags & BLOCK_STUB && thread->context->frames.count)
        return;
    while (!is_privileged(thread) && end_injected_call(engine, thread, block))
        ;
    if (pending->exit == EXIT_RETURN && !pending->through_stub &&
        block->address == return_address_of(engine, pending->from))
        pending->exit = EXIT_PLAIN; /* It was conditional, and not taken. */
    if (pending->exit == EXIT_CALL && !is_privileged(thread) && thread->context->frames.count &&
        land_call_within(engine, thread, block))
        pending->exit = EXIT_PLAIN, pending->through_stub = false;
    if (is_privileged(thread)) {
        land_privileged(engine, thread, block);
    } else if (!thread->context->frames.count) {
        thread->context->interruptions.count = 0;
        open_stack(engine, thread, block);
    } else if (pending->exit == EXIT_SIGNAL) {
        finish_switch(engine, thread);
        enter_handler(engine, thread, block);
    } else if (is_stand_in(thread, top_frame(thread))) {
        push_orphan(engine, thread, block);
    } else if (pending->exit == EXIT_CALL) {
        land_call(engine, thread, block);
    } else if (pending->exit == EXIT_PLAIN && !pending->through_stub &&
               block->region == top_frame(thread)->region) {
        return; /* A move of the stack pointer stays pending until control goes somewhere. */
    } else {
        land_return_or_jump(engine, thread, block);
    }
    if (block->flags & BLOCK_JOINS) {
        top_frame(thread)->flags |= FRAME_JOINING;
        wait_for_ended_siblings(engine, thread);
    }
    pending->exit = EXIT_PLAIN;
    pending->moved = pending->through_stub = pending->after_sigreturn = 0;
}

uint64_t land_transfer(struct engine *engine, struct thread *thread, struct transfer transfer,
                       struct origin here)
{
    place_thread(thread, here, engine->blocks.items, transfer.from);
    land(engine, thread, &engine->blocks.items[transfer.to]);
    thread->sp_was_off = thread->was_corrected = false;
    return thread->state.clock - here.clock;
}
