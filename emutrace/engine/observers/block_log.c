/* The blocks in their order, to hold one run against another. */
#include "engine/observer.h"

/* The instructions of a block that are still to be compared. */
struct block_visit {
    uint64_t time;
    uint32_t block;
    uint16_t instruction, end;
};

struct block_log {
    VECTOR(struct block_visit) visits;
    VECTOR(uint32_t) twins; /* by block: 1 plus the other log's block that equals it */
    const uint8_t *wanted;  /* if set, by block: whether to log it */
    uint64_t since;         /* earlier instructions are not compared */
    bool is_finished;       /* until then, the last visit may yet be cut */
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
            *--visit = (struct block_visit){time, *end, 0, count};
    }
}

static void on_cut(void *state, struct engine *engine, struct thread *thread, uint32_t executed)
{
    struct block_log *self = state;
    if (self->visits.count && LAST(self->visits).block == thread->state.last_block)
        LAST(self->visits).end = executed;
}

OBSERVER(block_log, .on_blocks = on_blocks, .on_cut = on_cut)

struct log_cursor {
    const struct engine *engine;
    struct block_log *log;
    struct block_visit *at, *end;
};

static struct log_cursor cursor_of(const struct engine *engine, struct block_log *log)
{
    size_t count = log->visits.count - (log->visits.count && !log->is_finished);
    return (struct log_cursor){engine, log, log->visits.items, log->visits.items + count};
}

/* False if no instruction is left. */
INLINE bool find_next(struct log_cursor *it)
{
    for (; it->at < it->end; it->at++) {
        struct block_visit *visit = it->at;
        if (UNLIKELY(visit->time < it->log->since) && visit->instruction < visit->end) {
            uint64_t left = visit->end - visit->instruction;
            uint64_t early = MIN(it->log->since - visit->time, left);
            visit->instruction += early, visit->time += early;
        }
        if (LIKELY(visit->instruction < visit->end))
            return true;
    }
    return false;
}

static void drop_compared(struct log_cursor it)
{
    size_t done = it.at - it.log->visits.items;
    if (done)
        memmove(it.log->visits.items, it.at, (it.log->visits.count -= done) * sizeof *it.at);
}

struct code_cursor {
    uint64_t address;
    const uint8_t *length, *bytes;
};

INLINE void step_over(struct code_cursor *it)
{
    it->address += *it->length, it->bytes += *it->length++;
}

static struct code_cursor code_of(const struct log_cursor *it)
{
    const struct block *block = &it->engine->blocks.items[it->at->block];
    const uint8_t *lengths = it->engine->code.items + block->code;
    struct code_cursor code = {block->address, lengths, lengths + block->instructions};
    for (unsigned i = 0; i < it->at->instruction; i++)
        step_over(&code);
    return code;
}

static unsigned count_equal(const struct log_cursor *ours, const struct log_cursor *theirs,
                            unsigned most)
{
    bool are_whole = !ours->at->instruction && !theirs->at->instruction;
    uint32_t *twin = &AT(ours->log->twins, ours->at->block);
    if (LIKELY(are_whole && *twin == theirs->at->block + 1))
        return most;
    struct code_cursor a = code_of(ours), b = code_of(theirs);
    for (unsigned i = 0; i < most; i++, step_over(&a), step_over(&b))
        if (a.address != b.address || *a.length != *b.length || memcmp(a.bytes, b.bytes, *a.length))
            return i;
    if (are_whole && most == ours->engine->blocks.items[ours->at->block].instructions)
        *twin = theirs->at->block + 1;
    return most;
}

/* Drops from both logs the instructions that have the same time, address and bytes, wherever QEMU
 * cut them into blocks. Returns false if both then start with ones that differ. */
API bool block_logs_agree(const struct engine *engine, struct block_log *log,
                          const struct engine *other_engine, struct block_log *other)
{
    struct log_cursor ours = cursor_of(engine, log), theirs = cursor_of(other_engine, other);
    bool agree = true;
    while (agree && find_next(&ours) && find_next(&theirs)) {
        struct block_visit *a = ours.at, *b = theirs.at;
        unsigned most = MIN(a->end - a->instruction, b->end - b->instruction);
        unsigned equal = a->time == b->time ? count_equal(&ours, &theirs, most) : 0;
        a->instruction += equal, a->time += equal, b->instruction += equal, b->time += equal;
        agree = equal == most;
    }
    find_next(&theirs);
    drop_compared(ours), drop_compared(theirs);
    return agree;
}
