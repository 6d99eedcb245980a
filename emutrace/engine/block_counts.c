/* Counts how often each block ran within the window, and which ran only in part. */
#include "frames.h"

/* Notes instructions `first` and on of a block that ended now, or would have. */
static void count_part(struct engine *engine, const struct thread *thread, uint32_t id,
                       uint32_t first, int32_t runs)
{
    uint32_t count = engine->blocks.items[id].instructions;
    uint64_t end = thread->state.clock, origin = end - count, start = origin + first;
    if (!clip(&engine->options, &start, &end) || start >= end)
        return;
    if (end - start == count)
        engine->block_runs.items[id] += runs;
    else
        PUSH(engine->partial_runs) = (struct partial_run){id, start - origin, end - origin, runs};
}

/* Whether so many blocks lie wholly inside the window or wholly outside, even after a wait. */
bool is_clear_of_edges(const struct engine *engine, const struct thread *thread, size_t blocks)
{
    uint64_t now = thread->state.clock;
    if (now >= engine->options.to ||
        (now >= engine->options.from && engine->options.to == UINT64_MAX))
        return true;
    uint64_t latest = latest_clock(engine) + blocks * MAX_BLOCK_INSTRUCTIONS;
    return latest <= (now < engine->options.from ? engine->options.from : engine->options.to);
}

/* The thread has just run these: one block, or several that are clear of the window's edges. */
void count_blocks(struct engine *engine, const struct thread *thread, const uint32_t *at,
                  const uint32_t *end)
{
    uint64_t now = thread->state.clock;
    if (end - at == 1)
        count_part(engine, thread, *at, 0, 1);
    else if (now > engine->options.from && now <= engine->options.to)
        for (uint64_t *runs = engine->block_runs.items; at < end; at++)
            runs[*at]++;
}

void uncount_rest(struct engine *engine, const struct thread *thread, uint32_t executed)
{
    count_part(engine, thread, thread->state.last_block, executed, -1);
}
