/* The loop over phrases (format/phrases.c), which is where a plain replay spends its time.
 *
 * A phrase's sums and moves are worked out once, so running it costs nothing per block. */
#include "moves.h"

enum { LOOK_AHEAD = 8, GROUP = 64 };

/* Inspections, and whatever may stop between two blocks, need the blocks spelled out. */
API bool engine_takes_phrases(const struct engine *engine)
{
    return !engine->stops && !(engine->sync_points.count && engine->way_focus.until != UINT64_MAX);
}

void count_phrases(struct engine *engine)
{
    FOR_EACH(phrase, engine->phrases) {
        for (uint32_t i = 0; phrase->runs && i < phrase->length; i++)
            engine->block_runs.items[blocks_of(engine, phrase)[i]] += phrase->runs;
        phrase->runs = 0;
    }
}

static void plan_moves(struct engine *engine, struct phrase *phrase, const uint32_t *ids)
{
    const struct step *steps = engine->steps.items;
    struct transfer transfers[PHRASE_BLOCKS];
    size_t count = 0;
    for (uint32_t i = 0; i < phrase->length; phrase->advance += steps[ids[i++]].advance)
        if (i && steps[ids[i - 1]].out != steps[ids[i]].in)
            transfers[count++] = (struct transfer){phrase->advance, ids[i - 1], ids[i]};
    PUSH(engine->moves) = (struct move){.transfer = {0, NO_BLOCK, ids[0]}, .kind = MOVE_OTHER};
    for (size_t i = 0; i < count; i++)
        PUSH(engine->moves) =
            plan_move(engine->blocks.items, transfers[i], i + 1 < count ? &transfers[i + 1] : NULL);
    phrase->end_move = engine->moves.count;
}

bool define_phrase(struct engine *engine, const uint32_t *record)
{
    const uint32_t *ids = record + 1, length = HEADER_WORDS(*record);
    if (HEADER_DETAIL(*record) & PHRASE_IS_FIRST) {
        count_phrases(engine);
        engine->phrases.count = engine->phrase_blocks.count = engine->moves.count = 0;
        engine->phrase_ways.count = 0;
    }
    for (uint32_t i = 0; i < length; i++)
        if (ids[i] >= engine->blocks.count)
            return false;
    if (engine->phrases.count == MOST_PHRASES)
        return false;
    const struct step *steps = engine->steps.items;
    PUSH(engine->phrases) = (struct phrase){
        .in = steps[ids[0]].in, .out = steps[ids[length - 1]].out, .last = ids[length - 1],
        .first_block = engine->phrase_blocks.count, .length = length,
        .first_move = engine->moves.count, .follows = NO_BLOCK, .last_runner = UINT32_MAX};
    EXTEND(engine->phrase_blocks, ids, length);
    plan_moves(engine, &LAST(engine->phrases), ids);
    if (engine->sync_points.count)
        PUSH(engine->phrase_ways) = plan_way(engine, ids, length);
    return true;
}

/* A phrase's first move leads into it, from whichever block came before it the last time. */
static __attribute__((noinline)) void replan_entry(struct engine *engine,
                                                   struct phrase *phrase, uint32_t from)
{
    phrase->follows = from;
    struct move *entry = &engine->moves.items[phrase->first_move];
    bool has_more = phrase->first_move + 1 < phrase->end_move;
    *entry = plan_move(engine->blocks.items, (struct transfer){0, from, entry->transfer.to},
                       has_more ? &entry[1].transfer : NULL);
}

INLINE const uint32_t *run(struct engine *engine, struct thread *thread, const uint32_t *at,
                           const uint32_t *end, unsigned work)
{
    struct phrase *phrases = engine->phrases.items;
    const struct move *moves = engine->moves.items;
    const size_t known = engine->phrases.count;
    struct origin origin = {thread->state.clock, thread->state.sp};
    bool is_retired = thread->state.exit & EXIT_RETIRED;
    uint32_t last = is_retired ? NO_BLOCK : thread->state.last_block;
    uint32_t out = is_retired ? NO_REGION : engine->steps.items[last].out;
    for (; at < end && *at < known; at++) {
        if (end - at > LOOK_AHEAD)
            __builtin_prefetch(&phrases[at[LOOK_AHEAD] < known ? at[LOOK_AHEAD] : 0]);
        struct phrase *phrase = &phrases[*at];
        const struct move *move = moves + phrase->first_move, *done = moves + phrase->end_move;
        if (UNLIKELY((out != phrase->in) & (phrase->follows != last)))
            replan_entry(engine, phrase, last);
        for (move += out == phrase->in; move < done;)
            move += make_move(engine, thread, move, &origin, work);
        origin = advanced(origin, phrase->advance);
        last = phrase->last, out = phrase->out;
    }
    place_thread(thread, origin, engine->blocks.items, last);
    return at;
}

static __attribute__((noinline)) const uint32_t *
run_as_needed(struct engine *engine, struct thread *thread, const uint32_t *at, const uint32_t *end)
{
    const struct options *options = &engine->options;
    if (options->clips_counts || options->tree_nodes || options->call_sites || engine->watches ||
        (engine->site_totals.count && options->slices))
        return run(engine, thread, at, end, ALL_WORK);
    if (engine->site_totals.count)
        return run(engine, thread, at, end, WORK_ON_SITE_TOTALS);
    return options->slices ? run(engine, thread, at, end, WORK_ON_SLICES)
                           : run(engine, thread, at, end, 0);
}

/* For the questions that look at blocks. Takes at least one phrase. */
static const uint32_t *run_closely(struct engine *engine, struct thread *thread,
                                   const uint32_t *first, const uint32_t *end)
{
    const struct options *options = &engine->options;
    const uint32_t *last = first;
    for (end = MIN(end, first + GROUP); last < end && *last < engine->phrases.count;)
        last++;
    if (options->fingerprint ||
        (options->block_counts && !is_clear_of_edges(engine, thread, GROUP * PHRASE_BLOCKS)))
        last = first;
    else if (engine->sync_points.count)
        last = follow_phrases(engine, thread, first, last);
    if (last == first) {
        const struct phrase *phrase = &engine->phrases.items[*first];
        const uint32_t *ids = blocks_of(engine, phrase);
        run_blocks(engine, thread, ids, ids + phrase->length);
        return first + 1;
    }
    run_as_needed(engine, thread, first, last);
    uint64_t now = thread->state.clock;
    if (options->block_counts && now > options->from && now <= options->to)
        for (const uint32_t *at = first; at < last; at++)
            engine->phrases.items[*at].runs++;
    return last;
}

static void note_new_placements(struct engine *engine, const struct thread *thread,
                                const uint32_t *at, const uint32_t *end)
{
    for (; at < end; at++) {
        struct phrase *phrase = &engine->phrases.items[*at];
        const uint32_t *ids = blocks_of(engine, phrase);
        if (phrase->last_runner != thread->state.task.process_image)
            note_placements(engine, thread, ids, ids + phrase->length);
        phrase->last_runner = thread->state.task.process_image;
    }
}

const uint32_t *run_phrases(struct engine *engine, struct thread *thread, const uint32_t *first,
                            const uint32_t *end)
{
    const uint32_t *at = first;
    if (engine->options.fingerprint || engine->options.block_counts || engine->sync_points.count)
        while (at < end && *at < engine->phrases.count)
            at = run_closely(engine, thread, at, end);
    else
        at = run_as_needed(engine, thread, at, end);
    if (engine->options.placements)
        note_new_placements(engine, thread, first, at);
    return at;
}
