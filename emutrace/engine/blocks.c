/* The loop over single blocks, for questions that phrases are too coarse for.
 *
 * Whether a block ends in a call is as hard to predict as the guest's own branches. So a first pass
 * with no such branch adds up a run of blocks and lists the transfers, and a second acts on them.
 */
#include "moves.h"

enum { RUN_BLOCKS = 512 };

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

uint64_t land_transfer(struct engine *engine, struct thread *thread, struct transfer transfer,
                       struct origin here)
{
    place_thread(thread, here, engine->blocks.items, transfer.from);
    land(engine, thread, &engine->blocks.items[transfer.to]);
    thread->sp_was_off = thread->was_corrected = false;
    return thread->state.clock - here.clock;
}

static __attribute__((noinline)) void land_all(struct engine *engine, struct thread *thread,
                                               const struct run *run)
{
    const struct block *blocks = engine->blocks.items;
    struct origin origin = {thread->state.clock, thread->state.sp};
    for (const struct transfer *each = run->transfers; each < run->end;) {
        struct move move = plan_move(blocks, *each, each + 1 < run->end ? each + 1 : NULL);
        each += make_move(engine, thread, &move, &origin, ALL_WORK);
    }
    place_thread(thread, advanced(origin, run->advance), blocks, run->last);
}

const uint32_t *run_blocks(struct engine *engine, struct thread *thread, const uint32_t *at,
                           const uint32_t *end)
{
    struct run run;
    for (const uint32_t *goal = at; at == goal && at < end;) {
        const uint32_t *first = at;
        bool counts = engine->options.block_counts;
        goal = MIN(
            end, at + (counts && !is_clear_of_edges(engine, thread, RUN_BLOCKS) ? 1 : RUN_BLOCKS));
        if (engine->way_has_stopped)
            break;
        if (engine->sync_points.count)
            goal = follow_way(engine, thread, at, goal);
        at = scan_as_needed(engine, thread, &run, at, goal);
        land_all(engine, thread, &run);
        if (counts)
            count_blocks(engine, thread, first, at);
    }
    return at;
}
