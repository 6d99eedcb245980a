/* What is known of a process's memory besides its accesses. */
#include "engine/observer.h"

/* Besides a memory_change_kind: the process image ran code of a placement, or forked another. */
enum { NOTE_PLACEMENT = 16, NOTE_FORK };

struct memory_note {
    uint64_t time, first, second;
    uint32_t process_image, kind;
};

struct memory_notes {
    bool with_placements;
    VECTOR(struct memory_note) rows;
    VECTOR(uint32_t) block_runners, phrase_runners; /* the process image that last ran each */
};

static void add(struct memory_notes *self, const struct thread *thread, unsigned kind,
                uint64_t first, uint64_t second)
{
    uint64_t now = thread->state.clock;
    PUSH(self->rows) = (struct memory_note){now - (now > 0), first, second,
                                            thread->state.task.process_image, kind};
}

static void on_memory(void *state, struct engine *engine, struct thread *thread,
                      enum memory_change_kind kind, struct memory_change change)
{
    add(state, thread, kind, change.first, change.second);
}

static void on_fork(void *state, struct engine *engine, struct thread *thread, uint32_t child)
{
    add(state, thread, NOTE_FORK, child, 0);
}

/* Blocks are shared by all processes, so only running them shows which has a file loaded where. */
static void on_blocks(void *state, struct engine *engine, struct thread *thread, const uint32_t *at,
                      const uint32_t *end)
{
    struct memory_notes *self = state;
    if (!self->with_placements)
        return;
    uint32_t process_image = thread->state.task.process_image;
    GROW_TO(self->block_runners, engine->blocks.count);
    for (uint32_t *runners = self->block_runners.items, noted = UINT32_MAX; at < end; at++) {
        if (LIKELY(runners[*at] == process_image))
            continue;
        runners[*at] = process_image;
        const struct block *block = &engine->blocks.items[*at];
        if (block->placement != noted && !(block->flags & BLOCK_KERNEL))
            add(self, thread, NOTE_PLACEMENT, noted = block->placement, 0);
    }
}

static void on_phrases(void *state, struct engine *engine, struct thread *thread,
                       const uint32_t *at, const uint32_t *end)
{
    struct memory_notes *self = state;
    if (!self->with_placements)
        return;
    uint32_t process_image = thread->state.task.process_image;
    GROW_TO(self->phrase_runners, engine->phrases.count);
    for (uint32_t *runners = self->phrase_runners.items; at < end; at++) {
        if (LIKELY(runners[*at] == process_image))
            continue;
        runners[*at] = process_image;
        const struct phrase *phrase = &engine->phrases.items[*at];
        const uint32_t *ids = blocks_of(engine, phrase);
        on_blocks(self, engine, thread, ids, ids + phrase->length);
    }
}

static void on_phrases_end(void *state, struct engine *engine, struct thread *thread)
{
    ((struct memory_notes *)state)->phrase_runners.count = 0;
}

OBSERVER(memory_notes, .on_memory = on_memory, .on_fork = on_fork, .on_blocks = on_blocks,
         .on_phrases = on_phrases, .on_phrases_end = on_phrases_end)
