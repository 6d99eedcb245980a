/* Plain calls and tail calls, through a stub or not, plain returns and jumps within a function are
 * nearly all transfers. These are the short ways to make them; transfers.c takes any other. */
#pragma once

#include "frames.h"

/* Works out all that does not depend on the stack. `onward` is the next transfer, if it is known.
 */
INLINE struct move plan_move(const struct block *blocks, struct transfer transfer,
                             const struct transfer *onward)
{
    struct move move = {.transfer = transfer, .kind = MOVE_OTHER};
    if (UNLIKELY(transfer.from == NO_BLOCK))
        return move;
    const struct block *from = &blocks[transfer.from], *to = &blocks[transfer.to];
    if (to->flags & BLOCK_STUB && onward && from->exit != EXIT_RETURN) {
        to = &blocks[onward->to];
        move.through_stub = true;
        move.stub_instructions = onward->advance - transfer.advance;
    }
    if (UNLIKELY(continues_call(from->region, to) && from->exit != EXIT_RETURN))
        return move;
    move.address = to->address;
    if (from->exit == EXIT_CALL) {
        move.address = from->address + from->size;
        move.last_instruction = from->instructions - 1;
        /* Only a JIT often calls into the middle of a function. */
        bool is_usual = to->flags & (BLOCK_ENTRY | BLOCK_UNBOUNDED | BLOCK_RENAMED);
        if (LIKELY(is_usual && !(to->flags & (BLOCK_STUB | BLOCK_JOINS)) &&
                   to->address != move.address &&
                   (to->region != from->region || !stays_in_function(to))))
            move.kind = MOVE_CALL;
    } else if (from->exit == EXIT_RETURN) {
        move.kind = MOVE_RETURN;
    } else if (from->exit == EXIT_JUMP && from->region == to->region && !move.through_stub &&
               !(to->flags & (BLOCK_STUB | BLOCK_ENTRY))) {
        move.kind = MOVE_JUMP;
    } else if (!(from->exit & EXIT_SPLIT) && !(from->flags & BLOCK_STUB) &&
               (to->flags & (BLOCK_ENTRY | BLOCK_STUB | BLOCK_JOINS)) == BLOCK_ENTRY) {
        move.kind = MOVE_TAIL_CALL;
        move.may_be_nameless_part =
            from->exit == EXIT_PLAIN && !move.through_stub && !(to->flags & BLOCK_NAMED);
    }
    move.function = to->function, move.region = to->region;
    return move;
}

/* transfers.c. Returns how long the thread waited. */
uint64_t land_transfer(struct engine *, struct thread *, struct transfer, struct origin);

INLINE bool is_plain_tail_call(const struct thread *thread, const struct move *move, uint64_t sp)
{
    const struct context *context = thread->context;
    if (thread->state.is_system || !thread->state.has_registers || !context->frames.count ||
        context->interruptions.count)
        return false;
    const struct frame *top = top_frame(thread);
    return move->address != top->return_address && move->region != top->region &&
           !(top->flags & FRAME_CALLS_WITHIN) &&
           (!move->may_be_nameless_part || sp == entry_sp(thread, top));
}

/* Returns how many transfers it dealt with: two for a call through a stub. */
INLINE size_t make_move(const struct hooks *hooks, bool may_clip, struct engine *engine,
                        struct thread *thread, const struct move *move, struct origin *origin)
{
    struct origin here = advanced(*origin, move->transfer.advance);
    if (LIKELY(!thread->state.pending.moved)) {
        if (move->kind == MOVE_CALL) {
            thread->state.clock = here.clock + move->stub_instructions;
            struct frame *frame =
                push_inline(may_clip, engine, thread, move->function, move->region, FRAME_CALLED);
            frame->return_address = move->address;
            frame->sp = here.sp + thread->state.task.return_slot;
            frame->caller = (struct position){move->transfer.from, move->last_instruction};
            entered(hooks, engine, thread, frame);
            return 1 + move->through_stub;
        }
        if (move->kind == MOVE_RETURN) {
            const struct frame *top = top_frame(thread);
            if (LIKELY(move->address == top->return_address && thread->context->frames.count > 1 &&
                       move->region == top[-1].region)) {
                thread->state.clock = here.clock;
                pop_inline(hooks, may_clip, engine, thread);
                return 1;
            }
        } else if (move->kind == MOVE_JUMP) {
            const struct frame *top = top_frame(thread);
            if (LIKELY(move->address != top->return_address && !(top->flags & FRAME_SIGNAL)))
                return 1;
        } else if (move->kind == MOVE_TAIL_CALL && is_plain_tail_call(thread, move, here.sp)) {
            thread->state.clock = here.clock + move->stub_instructions;
            replace_inline(hooks, may_clip, engine, thread, move->function, move->region, true);
            return 1 + move->through_stub;
        }
    }
    origin->clock += land_transfer(engine, thread, move->transfer, here);
    return 1;
}
