/* Boils each thread's blocks down to its way: the keys of the waymarks that it passes.
 *
 * Which blocks are waymarks is up to emutrace/comparison/waymarks.py. A way is summed up in a few
 * words, and its first keys are listed; or all of one thread's are. What runs in an interruption
 * is no part of it. */
#include "frames.h"

/* Most forks come early or among few keys, and then take no second replay to find. */
enum { KEPT_OF_A_WAY = 1 << 16, KEPT_OF_ALL_WAYS = 1 << 19 };
enum { PACKED_OFFERS = 15 };

API bool engine_follow(struct engine *engine, const struct waymark *marks, size_t count,
                       const struct way_key *keys, size_t key_count, const struct way_focus *focus)
{
    EXTEND(engine->waymarks, marks, count);
    EXTEND(engine->way_keys, keys, key_count);
    /* A thread starts as if it came from this one, which stands for all unknown code. */
    PUSH(engine->waymarks) = (struct waymark){.offers = WAY_FOREIGN};
    for (size_t i = 0; focus->by_decisions && i < count; i++)
        PUSH(engine->packed_waymarks) = marks[i].arrival | marks[i].wants << 4 | marks[i].offers;
    engine->way_focus = *focus;
    return count == engine->blocks.count;
}

API void engine_total_sites(struct engine *engine)
{
    GROW_TO(engine->site_totals, engine->blocks.count);
}

void way_cut(const struct engine *engine, struct thread *thread)
{
    const struct block *block = &engine->blocks.items[thread->state.last_block];
    if (thread->way.after_last == thread->state.last_block + 1) {
        thread->way.redo_start = block->address;
        thread->way.redo_end = block->address + block->size;
    }
}

/* A block that was left early has given all its keys, so the rest of it must not give them again. */
static bool is_redone(struct way_state *way, const struct block *block)
{
    uint64_t end = block->address + block->size;
    bool is_inside = block->address >= way->redo_start && end <= way->redo_end;
    if (!is_inside || end == way->redo_end)
        way->redo_end = 0;
    return is_inside;
}

/* The sums so far fix the order of the keys, so any function of each will do that is not linear. */
INLINE void add_key(struct way *way, uint64_t key, uint64_t mask)
{
    way->sum += key & mask;
    way->hash += way->sum & key & mask;
    way->keys -= mask;
}

/* Where every decision gives a key, a test of whether one is due would often be mispredicted. */
static void sum_decisions(const struct engine *engine, struct way_state *state,
                          const uint32_t *first, const uint32_t *end)
{
    const uint64_t *marks = engine->packed_waymarks.items;
    const size_t known = engine->packed_waymarks.count;
    struct way way = state->way;
    uint64_t offers = marks[state->after_last - 1] & PACKED_OFFERS;
    const uint32_t *at = first;
    for (; at < end && *at < known; at++) {
        uint64_t mark = marks[*at];
        add_key(&way, mark & ~(uint64_t)UINT8_MAX, -(uint64_t)((mark >> 4 & offers) != 0));
        offers = mark & PACKED_OFFERS ? mark & PACKED_OFFERS : offers;
    }
    state->way = way;
    while (at > first && !(marks[at[-1]] & PACKED_OFFERS))
        at--;
    if (at > first)
        state->after_last = at[-1] + 1;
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
    bool is_kept = state->way.keys == state->kept && state->kept < KEPT_OF_A_WAY &&
                   engine->way_events_kept < KEPT_OF_ALL_WAYS;
    add_key(&state->way, key.key, UINT64_MAX);
    if (!is_kept && !engine->way_focus.lists)
        return;
    state->kept++, engine->way_events_kept++;
    while (walk->timed < at)
        walk->clock += engine->blocks.items[*walk->timed++].instructions;
    PUSH(engine->way_events) = (struct way_event){
        key.key, walk->clock, *at, source, task->scope, task->tid, key.instruction, is_arrival};
    engine->way_has_stopped = walk->clock >= engine->way_focus.until;
}

static const uint32_t *follow(struct engine *engine, struct thread *thread, const uint32_t *at,
                              const uint32_t *end)
{
    const struct waymark *marks = engine->waymarks.items;
    const size_t known = engine->waymarks.count - 1;
    struct way_state *state = &thread->way;
    struct walk walk = {thread, at, thread->state.clock};
    const struct block *blocks = engine->blocks.items;
    while (state->redo_end && at < end && *at < known && is_redone(state, &blocks[*at]))
        at++;
    for (const uint32_t *next = at; !state->way.has_begun && next < end && *next < known; next++)
        if (marks[*next].offers & WAY_OWN)
            state->way.has_begun = true, state->way.first_block = *next;
    if (engine->way_focus.by_decisions && state->way.keys > state->kept) {
        sum_decisions(engine, state, at, end);
        return end;
    }
    const struct waymark *last = &marks[state->after_last ? state->after_last - 1 : known];
    for (; at < end && *at < known; at++) {
        const struct waymark *mark = &marks[*at];
        if (UNLIKELY((mark->wants & last->offers) | mark->keys)) {
            uint32_t source = last == &marks[known] ? NO_BLOCK : last - marks;
            struct way_key arrival = {mark->arrival + last->site, 0};
            if (mark->wants & last->offers && mark->enters != last->leaves)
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
    bool is_wanted = !focus->lists || (task->scope == focus->scope && task->tid == focus->tid);
    if (!is_wanted || thread->context->interruptions.count)
        return end;
    return follow(engine, thread, at, end);
}
