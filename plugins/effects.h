/* The controller's table of what syscalls do to memory. emutrace/syscalls/effects.tsv explains it.
 */
#pragma once

#include <stdint.h>

enum effect_kind {
    EFFECT_FIXED,
    EFFECT_ONLY,
    EFFECT_CHANGED,
    EFFECT_IF_FOUND,
    EFFECT_RESULT,
    EFFECT_ARRAY,
    EFFECT_EACH,
    EFFECT_IOVEC,
    EFFECT_MESSAGE,
    EFFECT_MESSAGES,
    EFFECT_SIZED,
    EFFECT_ROOM,
    EFFECT_ENCODED,
    EFFECT_SEMAPHORES,
    EFFECT_CLONES,
    EFFECT_CLEARS_AT_EXIT,
    EFFECT_EXITS,
    EFFECT_ALTERNATE_STACK,
    EFFECT_MAPS, /* From here on, they store nothing. */
    EFFECT_UNMAPS,
    EFFECT_REMAPS,
    EFFECT_DISCARDS,
    EFFECT_FREES,
    EFFECT_BREAK,
    EFFECT_SHARES,
    EFFECT_ATTACHES,
    EFFECT_DETACHES,
    EFFECT_COPIES,
    EFFECT_WRITES_FILE,
    EFFECT_LENDS,
};

enum { SOURCE_RESULT = 6, SOURCE_NONE, MEMORY_EFFECTS = 384, EFFECT_CONDITIONS = 2 };

/* An argument or the result; or, with `load`, so many bytes at `offset` behind it. Plus `added`. */
struct operand {
    uint8_t source, load, offset, added;
};

struct condition {
    struct operand operand;
    uint32_t mask, value;
};

struct memory_effect {
    uint8_t kind, after_failure;
    uint16_t size, step;
    struct operand pointer, count;
    struct condition conditions[EFFECT_CONDITIONS];
};

/* One effect of one call, with its operands worked out. */
struct effect {
    enum effect_kind kind;
    uint64_t pointer, count, size, step, result;
};
