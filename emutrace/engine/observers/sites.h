/* What each instruction of each block means for the order of threads. analysis/races/sites.py
 * works that out. */
#pragma once

#include "engine/observer.h"

/* The first are the fields of an architecture's Ordering. */
enum site_flag {
    SITE_UPDATES = 1,
    SITE_ACQUIRES = 2,
    SITE_RELEASES = 4,
    SITE_ACQUIRE_FENCE = 8,
    SITE_RELEASE_FENCE = 16,
    SITE_COMPOUND = 32,
    SITE_UNSEEN = 64,
    SITE_BRANCHES = 128,
    SITE_ATOMIC_LOAD = 256, /* as a fence beside it or its source shows */
    SITE_ATOMIC_STORE = 512,
    SITE_PLAIN_STORE = 1024, /* its compiler makes atomic ones in another way */
    SITE_KEEPS_ORDER = 2048, /* on its machine, any load may acquire and any store release */
};

struct site_kind {
    uint32_t stretch; /* the same for instructions with no branch between them */
    uint32_t flags;
};

struct block_sites {
    uint32_t first, flags; /* those of all its sites */
};

struct site_table {
    const struct site_kind *sites;
    const struct block_sites *blocks;
};

INLINE uint32_t site_of(const struct site_table *table, struct position position)
{
    return table->blocks[position.block].first + position.instruction;
}

/* Damaged events may name an instruction past the end of a block. */
INLINE bool has_site(const struct engine *engine, struct position position)
{
    return position.block < engine->blocks.count &&
           position.instruction < engine->blocks.items[position.block].instructions;
}

INLINE bool is_near_stack_pointer(const struct thread *thread, uint64_t address)
{
    enum { REACH = 512 };
    return address - thread->state.sp + REACH < 2 * REACH;
}

/* Where a frame was last left, so that a tail call can be told from a new one. */
struct departure {
    uint64_t time, depth;
};

INLINE struct departure departure_of(const struct thread *thread, const struct frame *frame)
{
    return (struct departure){thread->state.clock, frame - thread->context->frames.items};
}

INLINE bool is_tail_call(const struct thread *thread, const struct frame *frame,
                         struct departure last)
{
    struct departure now = departure_of(thread, frame);
    return now.time && now.time == last.time && now.depth == last.depth;
}
