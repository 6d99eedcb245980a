/* What each thread knows to have happened. A process's threads take turns, so the time of an
 * instruction serves as its thread's count in a vector clock. */
#pragma once

#include "base/native.h"

/* Each is a happens-before order with its own choice of edges. */
enum order {
    ORDER_SURE,          /* locks, atomics, starts, joins and syscalls */
    ORDER_RECYCLED,      /* also an allocator's, which matter only to memory that it gives out */
    ORDER_POSSIBLE,      /* the sure ones, and plain accesses that may be atomic */
    ORDER_POSSIBLY_RECYCLED,
    ORDER_FORCED, /* without locks, which another schedule may take in another order */
    ORDERS,
};

enum {
    IN_ALL_ORDERS = (1 << ORDERS) - 1,
    IF_RECYCLED = 1 << ORDER_RECYCLED | 1 << ORDER_POSSIBLY_RECYCLED,
    IF_POSSIBLE = 1 << ORDER_POSSIBLE | 1 << ORDER_POSSIBLY_RECYCLED,
    IF_FORCED = 1 << ORDER_FORCED,
};

struct knowledge {
    uint64_t before[ORDERS];
};

typedef VECTOR(struct knowledge) vector_clock; /* by strand */

struct past_clock {
    uint64_t until;
    vector_clock clock;
};

struct strand_member {
    uint64_t start;
    uint32_t tid;
};

/* A place in every clock. Once there are many, a new thread goes on with that of an ended one,
 * which can only hide a race. */
struct strand {
    vector_clock clock;
    vector_clock unfenced; /* what its next acquire fence adds */
    /* Any store may turn out to be a release, so the clocks that it had are kept for a while. */
    VECTOR(struct past_clock) history;
    VECTOR(struct strand_member) members;
    uint64_t end;
    uint32_t number, threads;
    bool has_stored; /* since its clock last changed */
};

INLINE uint64_t known_of(const vector_clock *clock, uint32_t strand, enum order order)
{
    return strand < clock->count ? clock->items[strand].before[order] : 0;
}

/* Whether it has all that a strand did before a time, in some orders. */
INLINE bool knows(const vector_clock *clock, uint32_t strand, uint64_t time, unsigned orders)
{
    for (enum order order = 0; order < ORDERS; order++)
        if (orders >> order & 1 && known_of(clock, strand, order) < time)
            return false;
    return true;
}

/* Adds what a strand had done and known before a time. */
void join_strand(vector_clock *, const struct strand *from, uint64_t time, unsigned orders);
void join_clock(vector_clock *, const vector_clock *from, unsigned orders);
/* The clock, for a change that holds from a time on. */
vector_clock *changed_clock(struct strand *, uint64_t time);
void free_strand(struct strand *);
