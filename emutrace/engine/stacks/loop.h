/* The loop over phrases. It is compiled once for each observer of frames, with its hooks inline, so
 * that one pays only for what it does, and nobody for one that is not attached. */
#pragma once

#include "moves.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* Few hooks need all of theirs. */

enum { PHRASES_AHEAD = 8 };

/* phrases.c */
void replan_entry(struct engine *, struct phrase *, uint32_t from);

/* Runs until a word is no phrase's number. */
INLINE const uint32_t *loop_over_phrases(const struct hooks *hooks, bool may_clip,
                                         struct engine *engine, struct thread *thread,
                                         const uint32_t *at, const uint32_t *end)
{
    struct phrase *phrases = engine->phrases.items;
    const struct move *moves = engine->moves.items;
    const size_t known = engine->phrases.count;
    struct origin origin = {thread->state.clock, thread->state.sp};
    bool is_retired = thread->state.exit & EXIT_RETIRED;
    uint32_t last = is_retired ? NO_BLOCK : thread->state.last_block;
    uint32_t out = is_retired ? NO_REGION : engine->summaries.items[last].out;
    for (; at < end && *at < known; at++) {
        if (end - at > PHRASES_AHEAD)
            __builtin_prefetch(&phrases[at[PHRASES_AHEAD] < known ? at[PHRASES_AHEAD] : 0]);
        struct phrase *phrase = &phrases[*at];
        const struct move *move = moves + phrase->first_move, *done = moves + phrase->end_move;
        if (UNLIKELY((out != phrase->in) & (phrase->follows != last)))
            replan_entry(engine, phrase, last);
        for (move += out == phrase->in; move < done;)
            move += make_move(hooks, may_clip, engine, thread, move, &origin);
        origin = advanced(origin, phrase->advance);
        last = phrase->last, out = phrase->out;
    }
    place_thread(thread, origin, engine->blocks.items, last);
    return at;
}

/* Defines a table of hooks, with a loop of its own if `has_loop`. */
#define DEFINE_HOOKS(name, has_loop, ...)                                                         \
    static const struct hooks name;                                                               \
    static __attribute__((flatten)) const uint32_t *name##_loop(                                  \
        struct engine *engine, struct thread *thread, const uint32_t *at, const uint32_t *end)    \
    {                                                                                             \
        return !(has_loop)            ? at                                                        \
               : engine->clips_counts ? loop_over_phrases(&name, true, engine, thread, at, end)   \
                                      : loop_over_phrases(&name, false, engine, thread, at, end); \
    }                                                                                             \
    static const struct hooks name = {.run_phrases = name##_loop, __VA_ARGS__}

/* setup.c. Before the engine has any thread. */
void attach(struct engine *, const struct hooks *, void *state);
