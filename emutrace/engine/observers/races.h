/* Finds accesses that nothing orders, and notes which locks a thread takes inside which.
 *
 * No table lists the ways to synchronize. A load that reads another thread's store is an edge, as
 * far as their instructions allow (race_checks.c), and so are some syscalls (races.c). */
#pragma once

#include "locks.h"
#include "shadow.h"
#include "vector_clocks.h"

/* The first few are also what a frame is, once its callers are taken into account. */
enum function_role {
    ROLE_PROGRAM,
    ROLE_COPIES,   /* for the program, as memcpy does */
    ROLE_FILLS,    /* likewise, but it may load more than it needs, as strcpy does */
    ROLE_RUNTIME,  /* its accesses order threads, and are not checked */
    ROLE_RECYCLES, /* the same, but only for memory that is used again */
    ROLE_UNHEEDED, /* its locks are its own business, as those of printf */
    ROLE_LIBRARY,  /* a part of whichever of the last three has called it */
    ROLE_BINDS,    /* unheeded, but it ends in a jump to the function that was called */
    ROLE_HELPS,    /* a part of its caller */
};

struct race {
    struct race_key {
        uint32_t lower_site, higher_site;
    } key;
    uint64_t address, earlier_time, later_time;
    uint32_t process_image, earlier_tid, later_tid;
    bool earlier_stores, later_stores, is_certain, is_on_futex;
};

/* A thread has asked for a lock while it held others. Of its repeats, the last is kept too. */
struct nesting {
    struct nesting_key {
        uint64_t locks; /* a hash */
        uint32_t serial, is_repeat;
    } key;
    uint32_t strand;
    uint32_t first_use, uses; /* those that it held, and then the one that it asked for */
    uint32_t first_known, knowns; /* its clock in ORDER_FORCED */
};

enum { RECENT_LOADS = 4, RACE_CHANNELS = 1 << 12 };

struct recent_load {
    uint64_t address, value;
    struct cell source;  /* another thread's store, if it read one */
    unsigned knew_source; /* the orders in which that had come before */
};

struct racer {
    struct strand *strand;
    uint64_t last_release_fence; /* just after it */
    uint64_t starts_at;          /* while it is in a syscall that starts a thread or a program */
    uint64_t site_time;
    uint32_t next_site, end_site; /* what it has yet to pass of its last block with a fence */
    uint32_t stretch, load_count;
    struct recent_load loads[RECENT_LOADS]; /* of that stretch */
    struct departure left;
    uint32_t left_role;
};

struct race_channel {
    uint64_t id;
    vector_clock clock;
};

struct raced_image {
    uint32_t threads;
    bool has_started_any;
};

struct race_state {
    struct shadow shadow;
    struct strand strands[1 << STRAND_BITS];
    uint32_t strand_count;
    struct race_channel channels[RACE_CHANNELS];
    VECTOR(struct racer) racers; /* by serial */
    VECTOR(struct raced_image) images;
    row_index race_index, nesting_index;
};

struct image_range {
    uint64_t start, size;
    uint32_t process_image;
};

enum { SYSCALL_NUMBERS = 512, MOST_RACES = 1000, MOST_NESTED_USES = 1 << 19 };

struct races {
    const struct locks *locks;
    const uint8_t *roles;  /* by function */
    const uint32_t *waits; /* SYSCALL_NUMBERS wait flags for each architecture */
    const uint8_t *arches; /* by process image */
    const struct image_range *variables; /* where files have theirs */
    uint32_t image_count, variable_ranges, word;
    bool lacks_races, lacks_nestings, shares_strands; /* for want of room */
    struct race_state *state;
    VECTOR(struct race) rows;
    VECTOR(struct nesting) nestings;
    VECTOR(struct lock_use) uses;
    VECTOR(uint64_t) knowns;
};

INLINE enum function_role role_now(const struct races *self, const struct thread *thread)
{
    return thread->context->frames.count ? top_frame(thread)->words[self->word] : ROLE_RUNTIME;
}

/* race_checks.c */
void check_access(struct races *, struct racer *, const struct thread *,
                  const struct memory_access *);
void settle_loads(struct races *, struct racer *, uint64_t time);
void note_futex(struct races *, uint32_t image, uint64_t address);
