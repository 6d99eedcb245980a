/* Gives out accesses, and what else is known of a process's memory. */
#include "frames.h"

void on_access(struct engine *engine, const struct thread *thread, uint32_t detail,
               struct access access)
{
    const struct thread_state *state = &thread->state;
    if (!engine->options.accesses)
        return;
    /* A syscall's stores follow its block. So does an access to a device: QEMU leaves the block,
     * and runs that instruction again unannounced. */
    struct position position = state->pending.from;
    uint64_t time = state->clock - 1;
    uint32_t syscall = UINT32_MAX;
    if (!(state->exit & EXIT_RETIRED)) {
        uint32_t count = engine->blocks.items[state->last_block].instructions;
        position = (struct position){state->last_block, detail >> 4};
        time = state->clock - count + position.instruction;
    } else if (position.block == NO_BLOCK) {
        return;
    } else if (!state->is_system) {
        bool is_signals =
            state->pending.exit == EXIT_SIGNAL && thread->context->interruptions.count;
        syscall = is_signals ? SIGNAL_FRAME + (uint8_t)LAST(thread->context->interruptions).signal
                             : state->syscall.number;
    }
    if (time < state->clock && time >= engine->options.from && time < engine->options.to)
        PUSH(engine->accesses) = (struct memory_access){.time = time,
                                                        .address = access.address,
                                                        .value = access.value & ACCESS_MASK(detail),
                                                        .position = position,
                                                        .process_image = state->task.process_image,
                                                        .tid = state->task.tid,
                                                        .syscall = syscall,
                                                        .size = ACCESS_SIZE(detail),
                                                        .is_store = detail & 1,
                                                        .has_value = !(detail & ACCESS_UNKNOWN),
                                                        .kind = detail & 1 ? STEP_STORE : STEP_LOAD,
                                                        .stream = engine->stream};
}

void output_memory_note(struct engine *engine, const struct thread *thread, unsigned kind,
                        struct memory_change change)
{
    const struct thread_state *state = &thread->state;
    if (engine->options.memory_notes)
        PUSH(engine->memory_notes) =
            (struct memory_note){state->clock - (state->clock > 0), change.first, change.second,
                                 state->task.process_image, kind};
}

/* Blocks are shared by all processes, so only running them shows which has a file loaded where. */
void note_placements(struct engine *engine, const struct thread *thread, const uint32_t *at,
                     const uint32_t *end)
{
    uint32_t process_image = thread->state.task.process_image;
    GROW_TO(engine->last_runners, engine->blocks.count);
    for (uint32_t *runners = engine->last_runners.items, noted = UINT32_MAX; at < end; at++) {
        if (LIKELY(runners[*at] == process_image))
            continue;
        runners[*at] = process_image;
        uint32_t placement = engine->blocks.items[*at].placement;
        if (placement != noted && !(engine->blocks.items[*at].flags & BLOCK_KERNEL))
            output_memory_note(engine, thread, NOTE_PLACEMENT,
                               (struct memory_change){noted = placement, 0});
    }
}
