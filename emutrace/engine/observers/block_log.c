/* When blocks ran: all from some time on, or only chosen ones. */
#include "engine/observer.h"

struct block_visit {
    uint64_t time;
    uint32_t id, executed;
};

struct block_log {
    VECTOR(struct block_visit) visits;
    const uint8_t *wanted; /* if set, by block: whether to log it */
    uint64_t since;
};

static void on_blocks(void *state, struct engine *engine, struct thread *thread, const uint32_t *at,
                      const uint32_t *end)
{
    struct block_log *self = state;
    uint64_t time = thread->state.clock;
    if (time <= self->since)
        return;
    size_t added = end - at;
    if (self->wanted)
        for (const uint32_t *each = at; each < end; each++)
            added -= !self->wanted[*each];
    if (!added)
        return;
    RESERVE(self->visits, added);
    struct block_visit *visit = self->visits.items + (self->visits.count += added);
    while (end-- > at) {
        uint16_t count = engine->blocks.items[*end].instructions;
        time -= count;
        if (!self->wanted || self->wanted[*end])
            *--visit = (struct block_visit){time, *end, count};
    }
}

static void on_cut(void *state, struct engine *engine, struct thread *thread, uint32_t executed)
{
    struct block_log *self = state;
    if (self->visits.count && LAST(self->visits).id == thread->state.last_block)
        LAST(self->visits).executed = executed;
}

OBSERVER(block_log, .on_blocks = on_blocks, .on_cut = on_cut)
