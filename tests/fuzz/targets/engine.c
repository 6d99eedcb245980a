/* Runs many small variations of one row of events, which is far quicker than from Python. */
#include <assert.h>

#include "engine/observers/slices.h"
#include "engine/stacks/rules.h"

struct engine *engine_new(uint64_t start, uint64_t end, bool clips_counts);
void engine_free(struct engine *), engine_save(struct engine *), engine_finish(struct engine *);
void engine_hand_over(struct engine *);
bool engine_define(struct engine *, const struct block *, size_t, const uint8_t *, size_t, size_t);
size_t engine_run(struct engine *, const uint32_t *, size_t, size_t, enum event_form);

/* Both are far more than can be. A count that went below zero would be a wild answer, and overflow
 * whatever adds it up. */
#define MOST_INSTRUCTIONS (1 << 20)
#define LATEST (1ull << 57)

/* An engine that has not run. */
struct model {
    const struct engine *engine;
    const size_t *layouts; /* of each observer's state: its size, its vectors' count and offsets */
    bool has_slices;       /* as its first observer */
};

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

static void on_syscall(void *state, struct engine *engine, struct thread *thread,
                       const int64_t *result)
{
    assert(thread->state.syscall_start <= thread->state.clock && thread->state.clock < LATEST);
}

static void on_thread_end(void *state, struct engine *engine, struct thread *thread,
                          enum ending ending)
{
    assert(thread->start <= thread->state.clock);
    assert(thread_instructions(thread) <= MOST_INSTRUCTIONS);
}

static struct engine *like(struct model model)
{
    static const struct hooks checks = {.on_syscall = on_syscall, .on_thread_end = on_thread_end};
    const struct engine *old = model.engine;
    struct engine *engine = engine_new(old->window.start, old->window.end, old->clips_counts);
    engine_define(engine, old->blocks.items, old->blocks.count, old->code.items, old->code.count,
                  old->functions.count);
    const size_t *layout = model.layouts;
    FOR_EACH(each, old->observers) {
        attach(engine, each->hooks, memcpy(malloc(layout[0]), each->state, layout[0]));
        layout += 2 + layout[1];
    }
    attach(engine, &checks, NULL);
    return engine;
}

static void discard(struct model model, struct engine *engine)
{
    const size_t *layout = model.layouts;
    for (size_t i = 0; i < model.engine->observers.count; i++, layout += 2 + layout[1]) {
        char *state = engine->observers.items[i].state;
        for (size_t vector = 0; vector < layout[1]; vector++)
            free(*(void **)(state + layout[2 + vector]));
        free(state);
    }
    engine_free(engine);
}

static void run(struct model model, struct engine *engine, const uint32_t *words, size_t count)
{
    size_t taken = engine_run(engine, words, count, count, FORM_BLOCKS);
    assert(taken == count);
    if (model.has_slices)
        slices_begin_open(engine->observers.items->state, engine);
}

static void finish(struct model model, struct engine *engine)
{
    engine_finish(engine);
    assert(engine->ended_instructions < MOST_INSTRUCTIONS && engine->published < LATEST);
    FOR_EACH(function, engine->functions)
        assert(function->self <= MOST_INSTRUCTIONS && function->total <= MOST_INSTRUCTIONS);
    if (!model.has_slices)
        return;
    long open = 0;
    FOR_EACH(slice, ((struct slices *)engine->observers.items->state)->rows) {
        assert(slice->start <= slice->end && slice->end < LATEST);
        open += slice->flags & SLICE_UNFINISHED ? 1 : -!!(slice->flags & SLICE_BEGUN);
        assert(open >= 0); /* Or a timeline would have an end with no beginning. */
    }
    assert(!open);
}

API void shake_engine(const struct engine *engine, const size_t *layouts, size_t has_slices,
                      uint32_t *words, size_t count, uint64_t dice, unsigned rounds)
{
    struct model model = {engine, layouts, has_slices};
    while (rounds--) {
        size_t cut = any_place(&dice, words, count);
        struct engine *first = like(model), *second = like(model);
        run(model, first, words, cut);
        engine_save(first);
        run(model, first, words + cut, count - cut);
        finish(model, first);

        uint8_t *state = first->saved.items;
        unsigned flips = roll(&dice, 4);
        for (unsigned i = 0; i < flips; i++)
            state[roll(&dice, first->saved.count)] ^= 1 << roll(&dice, 8);
        bool is_restored = engine_restore(second, state, first->saved.count, UINT64_MAX);
        assert(is_restored || flips); /* Or one wild word would cost all later checkpoints. */
        run(model, second, words + cut, count - cut);
        engine_hand_over(second);
        finish(model, second);
        discard(model, first), discard(model, second);
        vary(&dice, words, count, engine->blocks.count);
    }
}
