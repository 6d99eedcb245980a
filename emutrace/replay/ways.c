/* Boils each thread's blocks down to its way: the keys of the waymarks that it passes.
 *
 * Which blocks are waymarks is up to emutrace/comparison/waymarks.py. A way is summed up in a few
 * words, or, for one thread, listed key by key. What runs in an interruption is no part of it. */
#include "frames.h"

#define HASH_FACTOR 0x9e3779b97f4a7c15ull

API bool engine_follow(struct engine *engine, const struct waymark *marks, size_t count,
                       const struct way_key *keys, size_t key_count, const struct way_focus *focus)
{
    EXTEND(engine->waymarks, marks, count);
    EXTEND(engine->way_keys, keys, key_count);
    /* A thread starts as if it came from this one, which stands for all unknown code. */
    PUSH(engine->waymarks) = (struct waymark){.offers = WAY_FOREIGN};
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

INLINE void add_key(struct way *way, uint64_t key, bool is_passed)
{
    uint64_t mask = -(uint64_t)is_passed;
    way->hash = way->hash * (1 + ((HASH_FACTOR - 1) & mask)) + (key & mask);
    way->sum += key & mask;
    way->keys += is_passed;
}

INLINE const uint32_t *follow(struct engine *engine, struct thread *thread, const uint32_t *at,
                              const uint32_t *end, bool lists)
{
    const struct waymark *marks = engine->waymarks.items;
    const size_t known = engine->waymarks.count - 1;
    struct way_state *state = &thread->way;
    uint64_t clock = thread->state.clock;
    for (; state->redo_end && at < end && *at < known; at++) {
        if (!is_redone(state, &engine->blocks.items[*at]))
            break;
        clock += engine->blocks.items[*at].instructions;
    }
    struct way way = state->way;
    const struct waymark *last = &marks[state->after_last ? state->after_last - 1 : known];
    for (; at < end && *at < known; at++) {
        const struct waymark *mark = &marks[*at];
        uint64_t time = clock;
        if (lists)
            clock += engine->blocks.items[*at].instructions;
        if (UNLIKELY(!mark->offers))
            continue;
        if (UNLIKELY(!way.has_begun) && !(mark->offers & WAY_FOREIGN))
            way.has_begun = true, way.first_block = *at;
        bool arrives = !!(mark->wants & last->offers) & (mark->enters != last->leaves);
        uint64_t arrival = mark->arrival + last->site;
        uint32_t from = last == &marks[known] ? NO_BLOCK : last - marks;
        if (!lists)
            add_key(&way, arrival, arrives);
        else if (arrives)
            PUSH(engine->way_events) = (struct way_event){arrival, time, *at, from, 0, true};
        for (unsigned i = 0; UNLIKELY(i < mark->keys); i++) {
            struct way_key key = engine->way_keys.items[mark->first_key + i];
            if (lists)
                PUSH(engine->way_events) =
                    (struct way_event){key.key, time, *at, from, key.instruction, false};
            else
                add_key(&way, key.key, true);
        }
        last = mark;
        if (lists && time >= engine->way_focus.until) {
            engine->way_has_stopped = true;
            end = at + 1;
        }
    }
    state->way = way;
    state->after_last = last == &marks[known] ? 0 : last - marks + 1;
    return end;
}

/* The thread is about to run these blocks. Returns how far it may. */
const uint32_t *follow_way(struct engine *engine, struct thread *thread, const uint32_t *at,
                           const uint32_t *end)
{
    const struct way_focus *focus = &engine->way_focus;
    const struct task *task = &thread->state.task;
    if (thread->context->interruptions.count)
        return end;
    if (!focus->lists)
        return follow(engine, thread, at, end, false);
    bool is_wanted = task->scope == focus->scope && task->tid == focus->tid;
    return is_wanted ? follow(engine, thread, at, end, true) : end;
}
