/* Runs single blocks, for questions that phrases are too coarse for.
 *
 * Whether a block ends in a call is as hard to predict as the guest's own branches. So a first pass
 * with no such branch adds up a run of blocks and lists the transfers, and a second acts on them.
 */
#include "moves.h"
#include "rules.h"

enum { RUN_BLOCKS = 512 };

struct block_run {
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

INLINE const uint32_t *scan(const struct engine *engine, const struct thread *thread,
                            struct block_run *run, const uint32_t *at, const uint32_t *end,
                            bool has_stops)
{
    const struct block_summary *summaries = engine->summaries.items;
    const size_t known = engine->summaries.count;
    bool is_retired = thread->state.exit & EXIT_RETIRED;
    uint32_t last = is_retired ? NO_BLOCK : thread->state.last_block;
    uint32_t out = is_retired ? NO_REGION : summaries[last].out;
    struct transfer *next = run->transfers;
    uint64_t advance = 0;
#pragma GCC unroll 4
    for (; at < end; at++) {
        uint32_t id = *at;
        if (UNLIKELY(id >= known))
            break;
        const struct block_summary *summary = &summaries[id];
        /* A loop back to a function's first instruction does not enter it again. */
        if (has_stops && out != summary->in && is_stop(engine, &engine->blocks.items[id]))
            break;
        *next = (struct transfer){advance, last, id};
        next += out != summary->in;
        advance += summary->advance;
        out = summary->out;
        last = id;
    }
    run->end = next, run->advance = advance, run->last = last;
    return at;
}

static __attribute__((noinline)) const uint32_t *
scan_as_needed(const struct engine *engine, const struct thread *thread, struct block_run *run,
               const uint32_t *at, const uint32_t *end)
{
    return engine->stops ? scan(engine, thread, run, at, end, true)
                         : scan(engine, thread, run, at, end, false);
}

static __attribute__((noinline)) void land_all(struct engine *engine, struct thread *thread,
                                               const struct block_run *run)
{
    const struct block *blocks = engine->blocks.items;
    struct origin origin = {thread->state.clock, thread->state.sp};
    for (const struct transfer *each = run->transfers; each < run->end;) {
        struct move move = plan_move(blocks, *each, each + 1 < run->end ? each + 1 : NULL);
        each += make_move(engine->frame_observer.hooks, true, engine, thread, &move, &origin);
    }
    place_thread(thread, advanced(origin, run->advance), blocks, run->last);
}

bool must_single_step(const struct engine *engine, const struct thread *thread, size_t blocks)
{
    struct window window = engine->window;
    uint64_t now = thread->state.clock;
    if (!(engine->hooked.on_block || engine->hooked.on_blocks) || now >= window.end)
        return false;
    /* No wait for another thread can move this one past the latest clock. */
    uint64_t latest = MAX(MAX(engine->published, engine->latest), now);
    latest += blocks * MAX_BLOCK_INSTRUCTIONS;
    return now < window.start ? latest > window.start
                              : engine->hooked.on_block || latest > window.end;
}

const uint32_t *run_blocks(struct engine *engine, struct thread *thread, const uint32_t *at,
                           const uint32_t *end)
{
    struct block_run run;
    struct observer guide = engine->guide;
    for (const uint32_t *goal = at; at == goal && at < end && !engine->is_stopped;) {
        const uint32_t *first = at;
        bool is_single = must_single_step(engine, thread, RUN_BLOCKS);
        goal = MIN(end, at + (is_single ? 1 : RUN_BLOCKS));
        if (guide.hooks)
            goal = guide.hooks->before_blocks(guide.state, engine, thread, at, goal);
        if ((at = scan_as_needed(engine, thread, &run, at, goal)) == first)
            break;
        land_all(engine, thread, &run);
        NOTIFY(on_blocks, thread, first, at);
        if (is_single && thread->state.clock > engine->window.start)
            NOTIFY(on_block, thread, *first);
    }
    return at;
}
