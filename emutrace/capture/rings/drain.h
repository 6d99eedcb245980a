/* The reading side of the rings. The guest can write to the arena, so nothing in it is trusted.
 *
 *   layout.c  laying the arena out, and checking that it is intact
 *   notes.c   the start of a round, and its notes in their order
 *   merge.c   its events, as one sequence of words
 *   guests.c  what the controller tells and asks the plugin */
#pragma once

#include "arena.h"
#include "base/native.h"

struct reader {
    struct ring *ring;
    const uint32_t *words;
    uint32_t size, tail, head;
    uint64_t last_note; /* its sequence number */
};

struct source {
    struct reader events, code;
    uint32_t process_image;
    uint32_t last_block; /* the recording's id */
    bool is_live, is_dead;
};

struct id_table {
    const uint32_t *ids;
    size_t count;
};

struct found_note {
    uint64_t sequence;
    size_t offset, words;
};

struct drain {
    struct arena *arena;
    int id;
    size_t size;
    uint32_t stream;   /* whose words went out last */
    uint64_t horizon;  /* pieces stamped from here on wait for the next round */
    uint64_t damages;
    uint64_t last_safe_note; /* after a lost one, blocks would get the wrong ids */
    pthread_t keeper;        /* of the controller's lifeline */
    pthread_barrier_t with_keeper;
    struct robust_list_head lifelines;
    /* What the arena's header must still say. */
    struct lifeline controller;
    uint32_t detached, slots_used;
    struct source sources[ARENA_SLOTS];
    VECTOR(uint32_t) waiting; /* sources with something to give in this round */
    VECTOR(struct id_table) tables;
    VECTOR(uint8_t) muted; /* by the recording's block id: its accesses are left out */
    VECTOR(struct found_note) found;
    VECTOR(uint32_t) unsorted;
    VECTOR(uint32_t) notes;
};

#define FOR_EACH_LIVE_SLOT(index, arena)                                                    \
    for (uint32_t index = 0; index < ARENA_SLOTS && index < (arena)->slots_used; index++) \
        if ((arena)->slots[index].state == SLOT_LIVE)

/* layout.c */
void publish_layout(struct drain *, struct reader *);
bool is_intact(struct drain *);

static inline void find_head(struct drain *drain, struct reader *reader)
{
    uintptr_t base = (uintptr_t)reader->ring->base;
    uintptr_t head = ((uintptr_t)reader->ring->cursor - base) / 4;
    if (base && head < reader->size)
        reader->head = head;
    else
        drain->damages++;
}

static inline void release_space(struct reader *reader)
{
    reader->ring->tail = reader->tail;
    if (reader->ring->writer_waits && atomic_exchange(&reader->ring->writer_waits, false))
        futex_wake(&reader->ring->tail);
}

/* The number of words that lie in a row from the tail on. */
static inline uint32_t readable(struct reader *reader)
{
    if (reader->tail > reader->head && reader->words[reader->tail] == HEADER(REC_WRAP, 0, 0)) {
        reader->tail = 0;
        release_space(reader);
    }
    return (reader->tail <= reader->head ? reader->head : reader->size) - reader->tail;
}

static inline void skip_damage(struct drain *drain, struct reader *reader)
{
    drain->damages++;
    reader->tail = reader->head;
}
