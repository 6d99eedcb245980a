/* Runs phrases (format/phrases.c), which is where a plain playback spends its time.
 *
 * A phrase's sums and moves are worked out once, so running it costs nothing per block. */
#include "loop.h"
#include "rules.h"

enum { PHRASE_GROUP = 64 };

static void plan_moves(struct engine *engine, struct phrase *phrase, const uint32_t *ids)
{
    const struct block_summary *summaries = engine->summaries.items;
    struct transfer transfers[PHRASE_BLOCKS];
    size_t count = 0;
    for (uint32_t i = 0; i < phrase->length; phrase->advance += summaries[ids[i++]].advance)
        if (i && summaries[ids[i - 1]].out != summaries[ids[i]].in)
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
        NOTIFY(on_phrases_end, NULL);
        engine->phrases.count = engine->phrase_blocks.count = engine->moves.count = 0;
    }
    for (uint32_t i = 0; i < length; i++)
        if (ids[i] >= engine->blocks.count)
            return false;
    if (engine->phrases.count == MOST_PHRASES)
        return false;
    const struct block_summary *summaries = engine->summaries.items;
    PUSH(engine->phrases) = (struct phrase){
        .in = summaries[ids[0]].in, .out = summaries[ids[length - 1]].out, .last = ids[length - 1],
        .first_block = engine->phrase_blocks.count, .length = length,
        .first_move = engine->moves.count, .follows = NO_BLOCK};
    EXTEND(engine->phrase_blocks, ids, length);
    plan_moves(engine, &LAST(engine->phrases), ids);
    return true;
}

/* A phrase's first move leads into it, from whichever block came before it the last time. */
void replan_entry(struct engine *engine, struct phrase *phrase, uint32_t from)
{
    phrase->follows = from;
    struct move *entry = &engine->moves.items[phrase->first_move];
    bool has_more = phrase->first_move + 1 < phrase->end_move;
    *entry = plan_move(engine->blocks.items, (struct transfer){0, from, entry->transfer.to},
                       has_more ? &entry[1].transfer : NULL);
}

/* Takes at least one phrase. */
static const uint32_t *run_some(struct engine *engine, struct thread *thread, const uint32_t *first,
                                const uint32_t *end)
{
    const struct hooks *hooked = &engine->hooked;
    if (hooked->before_phrases || ((hooked->on_block || hooked->on_blocks) && is_windowed(engine)))
        end = MIN(end, first + PHRASE_GROUP);
    if (engine->spells_out_phrases || must_single_step(engine, thread, PHRASE_GROUP * PHRASE_BLOCKS))
        end = first;
    else if (hooked->before_phrases)
        end = engine->guide.hooks->before_phrases(engine->guide.state, engine, thread, first, end);
    if (end == first) {
        const struct phrase *phrase = &engine->phrases.items[*first];
        const uint32_t *ids = blocks_of(engine, phrase);
        run_blocks(engine, thread, ids, ids + phrase->length);
        return first + 1;
    }
    end = engine->frame_observer.hooks->run_phrases(engine, thread, first, end);
    NOTIFY(on_phrases, thread, first, end);
    return end;
}

const uint32_t *run_phrases(struct engine *engine, struct thread *thread, const uint32_t *at,
                            const uint32_t *end)
{
    do
        at = run_some(engine, thread, at, end);
    while (at < end && *at < engine->phrases.count);
    return at;
}
