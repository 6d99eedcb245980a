/* Boils each thread's blocks down to its way: the keys of the sync points that it passes.
 *
 * Which blocks are sync points is up to emutrace/compare/sync_points.py. A way is summed up in a
 * few words, and its first keys are listed; or all of one thread's are. What runs in an
 * interruption is no part of it. */
#include "frames.h"

/* Most forks come early or among few keys, and then take no second replay to find. */
enum { KEPT_OF_A_WAY = 1 << 16, KEPT_OF_ALL_WAYS = 1 << 19 };

API bool engine_follow(struct engine *engine, const struct sync_point *marks, size_t count,
                       const struct way_key *keys, size_t key_count, const struct way_focus *focus)
{
    EXTEND(engine->sync_points, marks, count);
    EXTEND(engine->way_keys, keys, key_count);
    /* A thread starts as if it came from this one, which stands for all unknown code. */
    PUSH(engine->sync_points) = (struct sync_point){.offers = WAY_FOREIGN};
    engine->way_focus = *focus;
    return count == engine->blocks.count;
}

API void engine_total_sites(struct engine *engine)
{
    GROW_TO(engine->site_totals, engine->blocks.count);
}

struct way way_result(const struct thread *thread)
{
    struct way way = thread->way.way;
    way.hash = hash_result(way.hash);
    return way;
}

void way_cut(const struct engine *engine, struct thread *thread)
{
    const struct block *block = &engine->blocks.items[thread->state.last_block];
    if (thread->way.after_last == thread->state.last_block + 1) {
        thread->way.redo_start = block->address;
        thread->way.redo_end = block->address + block->size;
    }
}

/* A block that was left early has given all its keys, so the rest of it must not give them again.
 */
static bool is_redone(struct way_state *way, const struct block *block)
{
    uint64_t end = block->address + block->size;
    bool is_inside = block->address >= way->redo_start && end <= way->redo_end;
    if (!is_inside || end == way->redo_end)
        way->redo_end = 0;
    return is_inside;
}

INLINE void add_key(struct way *way, uint64_t key)
{
    way->sum += key;
    way->hash = hash_append(way->hash, hash_step_of(key));
    way->keys++;
}

INLINE bool arrives(const struct sync_point *last, const struct sync_point *mark)
{
    return mark->wants & last->offers && mark->enters != last->leaves;
}

INLINE const struct sync_point *last_mark(const struct engine *engine, uint32_t after_last)
{
    return &engine->sync_points.items[(after_last ? after_last : engine->sync_points.count) - 1];
}

INLINE bool keeps_keys(const struct engine *engine, const struct way_state *state)
{
    return state->way.keys == state->kept && state->kept < KEPT_OF_A_WAY &&
           engine->way_events_kept < KEPT_OF_ALL_WAYS;
}

/* Where a run of blocks stands. The time is only worked out for the keys that are listed. */
struct walk {
    struct thread *thread;
    const uint32_t *timed;
    uint64_t clock;
};

static void pass(struct engine *engine, struct walk *walk, const uint32_t *at, uint32_t source,
                 struct way_key key, bool is_arrival)
{
    struct way_state *state = &walk->thread->way;
    const struct task *task = &walk->thread->state.task;
    bool is_kept = keeps_keys(engine, state);
    add_key(&state->way, key.key);
    if (!is_kept && !engine->way_focus.lists)
        return;
    state->kept++, engine->way_events_kept++;
    while (walk->timed < at)
        walk->clock += engine->blocks.items[*walk->timed++].instructions;
    PUSH(engine->way_events) =
        (struct way_event){key.key,   walk->clock,     *at,       source, task->process_image,
                           task->tid, key.instruction, is_arrival};
    engine->way_has_stopped = walk->clock >= engine->way_focus.until;
}

static const uint32_t *follow(struct engine *engine, struct thread *thread, const uint32_t *at,
                              const uint32_t *end)
{
    const struct sync_point *marks = engine->sync_points.items;
    const size_t known = engine->sync_points.count - 1;
    struct way_state *state = &thread->way;
    struct walk walk = {thread, at, thread->state.clock};
    const struct block *blocks = engine->blocks.items;
    while (state->redo_end && at < end && *at < known && is_redone(state, &blocks[*at]))
        at++;
    for (const uint32_t *next = at; !state->way.has_begun && next < end && *next < known; next++)
        if (marks[*next].offers & WAY_OWN)
            state->way.has_begun = true, state->way.first_block = *next;
    const struct sync_point *last = last_mark(engine, state->after_last);
    for (; at < end && *at < known; at++) {
        const struct sync_point *mark = &marks[*at];
        if (UNLIKELY((mark->wants & last->offers) | mark->keys)) {
            uint32_t source = last == &marks[known] ? NO_BLOCK : last - marks;
            struct way_key arrival = {mark->arrival + last->site, 0};
            if (arrives(last, mark))
                pass(engine, &walk, at, source, arrival, true);
            for (unsigned i = 0; i < mark->keys; i++)
                pass(engine, &walk, at, source, engine->way_keys.items[mark->first_key + i], false);
            if (engine->way_has_stopped)
                end = at + 1;
        }
        last = mark->offers ? mark : last;
    }
    state->after_last = last == &marks[known] ? 0 : last - marks + 1;
    return end;
}

/* The thread is about to run these blocks. Returns how far it may. */
const uint32_t *follow_way(struct engine *engine, struct thread *thread, const uint32_t *at,
                           const uint32_t *end)
{
    const struct way_focus *focus = &engine->way_focus;
    const struct task *task = &thread->state.task;
    bool is_wanted =
        !focus->lists || (task->process_image == focus->process_image && task->tid == focus->tid);
    if (!is_wanted || thread->context->interruptions.count)
        return end;
    return follow(engine, thread, at, end);
}

/* Only the arrival at a phrase's first block that offers anything depends on what came before. */
struct phrase_way plan_way(const struct engine *engine, const uint32_t *ids, uint32_t length)
{
    const struct sync_point *last = NULL;
    struct phrase_way plan = {0};
    struct way rest = {0};
    for (const uint32_t *at = ids; at < ids + length; at++) {
        const struct sync_point *mark = &engine->sync_points.items[*at];
        if (last) {
            if (arrives(last, mark))
                add_key(&rest, mark->arrival + last->site);
        } else if (mark->offers) {
            plan.arrival = mark->arrival, plan.enters = mark->enters, plan.wants = mark->wants;
        } else {
            plan.is_irregular |= mark->wants || mark->keys;
        }
        for (unsigned i = 0; i < mark->keys; i++)
            add_key(&rest, engine->way_keys.items[mark->first_key + i].key);
        plan.has_own |= mark->offers & WAY_OWN;
        if (mark->offers)
            last = mark, plan.after_last = *at + 1;
    }
    if (last)
        plan.site = last->site, plan.leaves = last->leaves, plan.offers = last->offers;
    plan.sum = rest.sum, plan.keys = rest.keys;
    plan.step = hash_step_for(rest.hash, rest.keys);
    return plan;
}

/* Follows phrases as far as no key has to be listed. Returns how far that was. */
const uint32_t *follow_phrases(const struct engine *engine, struct thread *thread,
                               const uint32_t *at, const uint32_t *end)
{
    struct way_state *state = &thread->way;
    if (engine->way_focus.lists || thread->context->interruptions.count || state->redo_end)
        return at;
    for (const uint32_t *ahead = at; ahead < end; ahead++)
        __builtin_prefetch(&engine->phrase_ways.items[*ahead]);
    const struct sync_point *mark = last_mark(engine, state->after_last);
    const struct phrase_way before = {.site = mark->site, .leaves = mark->leaves,
                                      .offers = mark->offers, .after_last = state->after_last};
    const struct phrase_way *last = &before;
    struct way way = state->way;
    for (bool keeps = keeps_keys(engine, state); at < end; at++) {
        const struct phrase_way *plan = &engine->phrase_ways.items[*at];
        __builtin_prefetch(&engine->phrases.items[*at]);
        /* Whether it arrives follows the program's input, so a branch would often be mispredicted.
         */
        uint64_t arrivals = !!(plan->wants & last->offers) & (plan->enters != last->leaves);
        if (plan->is_irregular || (!way.has_begun && plan->has_own) ||
            (keeps && plan->keys + arrivals))
            break;
        uint64_t key = plan->arrival + last->site;
        way.hash ^= (way.hash ^ hash_append(way.hash, hash_step_of(key))) & -arrivals;
        way.hash = hash_append(way.hash, plan->step);
        way.sum += (key & -arrivals) + plan->sum, way.keys += arrivals + plan->keys;
        last = plan->after_last ? plan : last;
    }
    state->way = way, state->after_last = last->after_last;
    return at;
}
