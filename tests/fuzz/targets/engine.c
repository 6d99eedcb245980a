/* Runs many small variations of one row of events, which is far quicker than from Python. */
#include <assert.h>

#include "engine/engine.h"

struct engine *engine_new(const struct options *);
void engine_free(struct engine *), engine_save(struct engine *), engine_finish(struct engine *);
void engine_hand_over(struct engine *), engine_begin_open_slices(struct engine *);
void engine_keep_last_run(struct engine *);
bool engine_define(struct engine *, const struct block *, size_t, const uint8_t *, size_t, size_t);
size_t engine_inspect(struct engine *, const uint32_t *, size_t, size_t, unsigned);

static uint32_t roll(uint64_t *dice, uint32_t sides)
{
    *dice = *dice * 6364136223846793005ull + 1442695040888963407ull;
    return (*dice >> 33) % sides;
}

/* The start of some event, or the end. */
static size_t any_place(uint64_t *dice, const uint32_t *words, size_t count)
{
    size_t at = 0;
    for (size_t goal = roll(dice, count + 1); at < goal;)
        at += 1 + (words[at] & RECORD_FLAG ? HEADER_WORDS(words[at]) : 0);
    return at;
}

static void vary(uint64_t *dice, uint32_t *words, size_t count, size_t blocks)
{
    size_t at = any_place(dice, words, count), size = at < count ? HEADER_WORDS(words[at]) : 0;
    if (at == count)
        return;
    if (!(words[at] & RECORD_FLAG))
        words[at] = roll(dice, blocks);
    else if (!size || roll(dice, 2))
        words[at] ^= HEADER_DETAIL(1u << (13 + roll(dice, 5))) << 13;
    else
        words[at + 1 + roll(dice, size)] += (roll(dice, 9) - 4) << roll(dice, 5);
}

static struct engine *like(const struct engine *model)
{
    struct engine *engine = engine_new(&model->options);
    engine_define(engine, model->blocks.items, model->blocks.count, model->code.items,
                  model->code.count, model->functions.count);
    return engine;
}

static void run(struct engine *engine, const uint32_t *words, size_t count, unsigned inspects)
{
    size_t taken = inspects ? engine_inspect(engine, words, count, count, inspects)
                            : engine_run(engine, words, count, count);
    assert(taken == count);
    engine_begin_open_slices(engine);
    engine_keep_last_run(engine);
}

/* A count that went below zero would be a wild answer, and overflow whatever adds it up. */
static void finish(struct engine *engine)
{
    engine_finish(engine);
    uint64_t instructions = 1 << 20, latest = 1ull << 57; /* Both are far more than can be. */
    assert(engine->ended_instructions < instructions && engine->published < latest);
    FOR_EACH(function, engine->functions)
        assert(function->self <= instructions && function->total <= instructions);
    FOR_EACH(node, engine->nodes)
        assert(node->self <= instructions);
    FOR_EACH(site, engine->call_sites)
        assert(site->total <= instructions);
    long open = 0;
    FOR_EACH(slice, engine->slices) {
        assert(slice->start <= slice->end && slice->end < latest);
        open += slice->flags & FRAME_UNFINISHED ? 1 : -!!(slice->flags & FRAME_BEGUN);
        assert(open >= 0); /* Or a timeline would have an end with no beginning. */
    }
    assert(!open || !engine->options.slices);
    FOR_EACH(syscall, engine->syscalls)
        assert(syscall->start <= syscall->end && syscall->end < latest);
    FOR_EACH(thread, engine->thread_ends)
        assert(thread->start <= thread->end && thread->instructions <= instructions);
}

/* `model` gives the code and the options. */
API void shake_engine(const struct engine *model, unsigned inspects, uint32_t *words, size_t count,
                      uint64_t dice, unsigned rounds)
{
    while (rounds--) {
        size_t cut = any_place(&dice, words, count);
        struct engine *first = like(model), *second = like(model);
        run(first, words, cut, inspects);
        engine_save(first);
        run(first, words + cut, count - cut, inspects);
        finish(first);

        uint8_t *state = first->saved.items;
        unsigned flips = roll(&dice, 4);
        for (unsigned i = 0; i < flips; i++)
            state[roll(&dice, first->saved.count)] ^= 1 << roll(&dice, 8);
        bool is_restored = engine_restore(second, state, first->saved.count, UINT64_MAX);
        assert(is_restored || flips); /* Or one wild word would cost all later checkpoints. */
        run(second, words + cut, count - cut, inspects);
        engine_hand_over(second);
        finish(second);
        engine_free(first), engine_free(second);
        vary(&dice, words, count, model->blocks.count);
    }
}
