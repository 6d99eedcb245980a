/* The loop over blocks, which is where replay spends its time.
 *
 * Whether a block ends in a call is as hard to predict as the guest's own branches. So a first pass
 * with no such branch adds up a run of blocks and lists the transfers, and a second acts on them.
 */
#include "frames.h"

enum { RUN_BLOCKS = 512 };

struct transfer {
    uint64_t advance; /* from the run's start */
    uint32_t from, to;
};

struct run {
    struct transfer transfers[RUN_BLOCKS + 1];
    struct transfer *end;
    uint64_t advance;
    uint32_t last;
};

static bool is_stop(const struct engine *engine, const struct block *block)
{
    return block->flags & BLOCK_ENTRY &&
           engine->functions.items[block->function].flags & FUNCTION_STOPS;
}

INLINE const uint32_t *scan(const struct engine *engine, struct thread *thread, struct run *run,
                            const uint32_t *at, const uint32_t *end, bool hashes, bool has_stops)
{
    const struct step *steps = engine->steps.items;
    const struct hash_step *hash_steps = engine->hash_steps.items;
    const size_t known = engine->steps.count;
    bool is_retired = thread->state.exit & EXIT_RETIRED;
    uint32_t last = is_retired ? NO_BLOCK : thread->state.last_block;
    uint32_t out = is_retired ? NO_REGION : steps[last].out;
    int64_t hash = thread->hash, hash_before = thread->hash_before;
    struct transfer *next = run->transfers;
    uint64_t advance = 0;
#pragma GCC unroll 4
    for (; at < end; at++) {
        uint32_t id = *at;
        if (UNLIKELY(id >= known))
            break;
        const struct step *step = &steps[id];
        /* A loop back to a function's first instruction does not enter it again. */
        if (has_stops && out != step->in && is_stop(engine, &engine->blocks.items[id]))
            break;
        *next = (struct transfer){advance, last, id};
        next += out != step->in;
        advance += step->advance;
        out = step->out;
        last = id;
        if (hashes)
            hash = hash_append(hash_before = hash, hash_steps[id]);
    }
    thread->hash = hash, thread->hash_before = hash_before;
    run->end = next, run->advance = advance, run->last = last;
    return at;
}

static __attribute__((noinline)) const uint32_t *
scan_as_needed(const struct engine *engine, struct thread *thread, struct run *run,
               const uint32_t *at, const uint32_t *end)
{
    if (engine->stops)
        return scan(engine, thread, run, at, end, engine->options.fingerprint, true);
    return engine->options.fingerprint ? scan(engine, thread, run, at, end, true, false)
                                       : scan(engine, thread, run, at, end, false, false);
}

/* Plain calls, through a stub or not, and plain returns are nearly all transfers. Returns how many
 * it dealt with; 0 leaves this one to land(). */
INLINE size_t land_quickly(struct engine *engine, struct thread *thread,
                           const struct transfer *transfer, const struct transfer *end, uint64_t sp)
{
    const struct block *from = &engine->blocks.items[transfer->from];
    const struct block *to = &engine->blocks.items[transfer->to];
    const struct frame *top = top_frame(thread);
    if (from->exit == EXIT_CALL) {
        size_t taken = 1;
        if (to->flags & BLOCK_STUB && transfer + 1 < end)
            to = &engine->blocks.items[transfer[taken++].to];
        if (UNLIKELY(to->flags & (BLOCK_STUB | BLOCK_JOINS) ||
                     to->address == from->address + from->size ||
                     (to->region == from->region && !(to->flags & (BLOCK_ENTRY | BLOCK_UNBOUNDED)))))
            return 0;
        if (taken == 2)
            thread->state.clock += (uint32_t)(transfer[1].advance - transfer->advance);
        push_call(engine, thread, to, (struct position){transfer->from, from->instructions - 1},
                  sp + thread->state.task.return_slot);
        return taken;
    }
    if (from->exit == EXIT_RETURN) {
        if (UNLIKELY(to->address != top->return_address || thread->context->frames.count < 2 ||
                     to->region != top[-1].region))
            return 0;
        pop_frame(engine, thread);
        return 1;
    }
    return from->exit == EXIT_JUMP && from->region == to->region &&
           !(to->flags & (BLOCK_STUB | BLOCK_ENTRY)) && to->address != top->return_address &&
           !(top->flags & FRAME_SIGNAL);
}

static void place_thread(struct thread *thread, uint64_t sp, const struct block *blocks,
                         uint32_t last)
{
    thread->state.sp = sp;
    if (last != NO_BLOCK) {
        thread->state.last_block = last;
        thread->state.exit = blocks[last].exit;
    }
}

static __attribute__((noinline)) void land_all(struct engine *engine, struct thread *thread,
                                               const struct run *run)
{
    struct thread_state *state = &thread->state;
    const struct block *blocks = engine->blocks.items;
    uint64_t first_clock = state->clock, first_sp = state->sp;
    for (const struct transfer *transfer = run->transfers; transfer < run->end;) {
        uint64_t sp = first_sp + (int32_t)(transfer->advance >> 32);
        state->clock = first_clock + (uint32_t)transfer->advance;
        size_t taken = 0;
        if (LIKELY(transfer->from != NO_BLOCK && !state->pending.moved))
            taken = land_quickly(engine, thread, transfer, run->end, sp);
        if (UNLIKELY(!taken)) {
            place_thread(thread, sp, blocks, transfer->from);
            land(engine, thread, &blocks[transfer->to]);
            thread->sp_was_off = thread->was_corrected = false;
            first_clock = state->clock - (uint32_t)transfer->advance; /* It may have waited. */
            taken = 1;
        }
        transfer += taken;
    }
    state->clock = first_clock + (uint32_t)run->advance;
    place_thread(thread, first_sp + (int32_t)(run->advance >> 32), blocks, run->last);
}

const uint32_t *run_blocks(struct engine *engine, struct thread *thread, const uint32_t *at,
                           const uint32_t *end)
{
    struct run run;
    for (const uint32_t *goal = at; at == goal && at < end;) {
        const uint32_t *first = at;
        bool counts = engine->options.block_counts;
        goal = MIN(end, at + (counts && !is_clear_of_edges(engine, thread, RUN_BLOCKS) ? 1 : RUN_BLOCKS));
        if (engine->way_has_stopped)
            break;
        if (engine->waymarks.count)
            goal = follow_way(engine, thread, at, goal);
        at = scan_as_needed(engine, thread, &run, at, goal);
        land_all(engine, thread, &run);
        if (counts)
            count_blocks(engine, thread, first, at);
    }
    return at;
}
