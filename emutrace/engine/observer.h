/* All that an observer includes. stacks/hooks.h lists what it can be told.
 *
 * Its state is one struct, which Python makes, fills with options, reads, and frees along with the
 * vectors in it. Whatever Python does not set starts as 0. */
#pragma once

#include "stacks/loop.h"

/* Exports observe_NAME, which attaches a `struct NAME` with these hooks. */
#define OBSERVER(name, ...)                                                                  \
    DEFINE_HOOKS(name##_hooks, name##_hooks.on_enter || name##_hooks.on_leave, __VA_ARGS__); \
    API void observe_##name(struct engine *engine, struct name *state)                       \
    {                                                                                        \
        attach(engine, &name##_hooks, state);                                                \
    }

/* An item of a vector that grows with zeros as needed: by thread->serial, a function, or a block.
 */
#define AT(vector, index) (*({ GROW_TO(vector, (size_t)(index) + 1); &(vector).items[index]; }))

/* NULL for the first frame of a stack. */
INLINE const struct frame *caller_of(const struct thread *thread, const struct frame *frame)
{
    return frame == thread->context->frames.items ? NULL : frame - 1;
}

/* A hash table of the rows of a vector, by their member `key`, which must have no padding. */
typedef VECTOR(uint32_t) row_index;

/* The slot with 1 plus the row's number. If it holds 0, a row that is added must be put in it. */
#define SLOT_OF(index, rows, wanted)                                                        \
    slot_of(&(index), (const char *)(rows).items + offsetof(__typeof__(*(rows).items), key), \
            sizeof *(rows).items, (rows).count, &(wanted), sizeof(wanted))

INLINE uint32_t *probe_index(const row_index *index, const char *keys, size_t row_size,
                             const void *key, size_t size)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)key + at, MIN(sizeof word, size - at));
        hash = (hash + word) * 0x9e3779b97f4a7c15ull;
    }
    for (size_t at = hash >> 32;; at++) {
        uint32_t *slot = &index->items[at & (index->count - 1)];
        if (!*slot || !memcmp(keys + (*slot - 1) * row_size, key, size))
            return slot;
    }
}

INLINE uint32_t *slot_of(row_index *index, const char *keys, size_t row_size, size_t rows,
                         const void *key, size_t size)
{
    if (UNLIKELY(2 * rows >= index->count)) {
        size_t slots = MAX(1024, 2 * index->count);
        index->count = 0;
        GROW_TO(*index, slots);
        for (size_t row = 0; row < rows; row++)
            *probe_index(index, keys, row_size, keys + row * row_size, size) = row + 1;
    }
    return probe_index(index, keys, row_size, key, size);
}
