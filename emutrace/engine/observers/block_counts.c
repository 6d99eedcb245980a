/* Counts how often each block ran within the window, and which ran only in part. */
#include "engine/observer.h"

/* Instructions of a block that ran once more, or once less, than the whole of it. */
struct partial_run {
    uint32_t id; /* the block's */
    uint16_t first, end;
    int32_t runs;
};

struct block_counts {
    int64_t *runs;                /* by block */
    VECTOR(uint64_t) phrase_runs; /* that `runs` lacks so far */
    VECTOR(struct partial_run) partial_runs;
};

/* Notes instructions `first` and on of a block that ended now, or would have. */
static void count_part(struct block_counts *self, struct engine *engine, struct thread *thread,
                       uint32_t id, uint32_t first, int32_t runs)
{
    uint32_t count = engine->blocks.items[id].instructions;
    uint64_t end = thread->state.clock, origin = end - count, start = origin + first;
    if (!clip(engine->window, &start, &end) || start >= end)
        return;
    if (end - start == count)
        self->runs[id] += runs;
    else
        PUSH(self->partial_runs) = (struct partial_run){id, start - origin, end - origin, runs};
}

static bool was_inside(const struct engine *engine, const struct thread *thread)
{
    return thread->state.clock > engine->window.start && thread->state.clock <= engine->window.end;
}

static void on_blocks(void *state, struct engine *engine, struct thread *thread, const uint32_t *at,
                      const uint32_t *end)
{
    struct block_counts *self = state;
    if (end - at == 1)
        count_part(self, engine, thread, *at, 0, 1);
    else if (was_inside(engine, thread))
        for (int64_t *runs = self->runs; at < end; at++)
            runs[*at]++;
}

static void on_phrases(void *state, struct engine *engine, struct thread *thread,
                       const uint32_t *at, const uint32_t *end)
{
    struct block_counts *self = state;
    GROW_TO(self->phrase_runs, engine->phrases.count);
    if (was_inside(engine, thread))
        for (uint64_t *runs = self->phrase_runs.items; at < end; at++)
            runs[*at]++;
}

static void on_phrases_end(void *state, struct engine *engine, struct thread *thread)
{
    struct block_counts *self = state;
    while (self->phrase_runs.count) {
        uint64_t runs = self->phrase_runs.items[--self->phrase_runs.count];
        const struct phrase *phrase = &engine->phrases.items[self->phrase_runs.count];
        for (uint32_t i = 0; runs && i < phrase->length; i++)
            self->runs[blocks_of(engine, phrase)[i]] += runs;
    }
}

static void on_cut(void *state, struct engine *engine, struct thread *thread, uint32_t executed)
{
    count_part(state, engine, thread, thread->state.last_block, executed, -1);
}

OBSERVER(block_counts, .on_blocks = on_blocks, .on_phrases = on_phrases,
         .on_phrases_end = on_phrases_end, .on_cut = on_cut)
