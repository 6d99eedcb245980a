/* The end of a block, which leaves a pending transfer for transfers.c to land. */
#include "rules.h"

bool find_instruction(const struct engine *engine, const struct block *block, uint64_t pc,
                      uint32_t *index)
{
    const uint8_t *lengths = engine->code.items + block->code;
    uint64_t address = block->address;
    for (*index = 0; *index < block->instructions; address += lengths[(*index)++])
        if (address == pc)
            return true;
    return false;
}

static void retire(struct engine *engine, struct thread *thread, uint32_t executed, unsigned exit)
{
    struct thread_state *state = &thread->state;
    const struct block *block = &engine->blocks.items[state->last_block];
    state->exit = EXIT_RETIRED;
    if (block->flags & BLOCK_STUB) {
        state->pending.through_stub = true;
        return;
    }
    uint32_t head = block->instructions - block->tail_instructions;
    if (executed > head && thread->context->frames.count) {
        state->clock -= executed - head;
        replace_frame(engine, thread, block->tail_function, block->tail_function, true);
        state->clock += executed - head;
    }
    state->pending.exit = exit & EXIT_KIND;
    state->pending.through_stub = false;
    state->pending.from = (struct position){state->last_block, executed - 1};
    state->pending.sp = state->sp + state->task.return_slot;
}

void retire_block(struct engine *engine, struct thread *thread)
{
    struct thread_state *state = &thread->state;
    if (!(state->exit & EXIT_RETIRED))
        retire(engine, thread, engine->blocks.items[state->last_block].instructions, state->exit);
}

/* The last of the executed instructions was begun, so it counts, but it had no effect. */
void cut_block(struct engine *engine, struct thread *thread, uint32_t executed)
{
    const struct block *block = &engine->blocks.items[thread->state.last_block];
    NOTIFY(on_cut, thread, executed);
    thread->state.clock -= block->instructions - executed;
    retire(engine, thread, executed, EXIT_PLAIN);
}
