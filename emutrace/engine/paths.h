/* The structs of ways.c. */
#pragma once

#include <stdint.h>

/* What a block is to the one that follows it. One with none of these is passed over. */
enum { WAY_FOREIGN = 1, WAY_OWN = 2, WAY_CALLS_OUT = 4, WAY_DECIDES = 8 };

/* A block gives `arrival`, plus the `site` of the one before, if it `wants` something that the one
 * before `offers` and what it `enters` is not what that `leaves`. Then it gives its own keys. */
struct sync_point {
    uint64_t arrival, site;
    uint32_t enters, leaves, first_key;
    uint16_t keys;
    uint8_t wants, offers;
};

struct way_key {
    uint64_t key;
    uint32_t instruction;
};

/* The sum does not depend on the order of the keys; the hash does. */
struct way {
    uint64_t hash, sum, keys; /* The hash is reduced when the thread ends. */
    uint32_t first_block, has_begun; /* in code that is not foreign */
};

struct way_event {
    uint64_t key, time; /* of the block's start */
    uint32_t block, source, process_image, tid;
    uint16_t instruction, is_arrival;
};

/* With `lists`: whose keys, and the time of the block after which the engine runs no more. */
struct way_focus {
    uint64_t until;
    uint32_t process_image, tid, lists, unused;
};

struct way_state {
    struct way way;
    uint64_t redo_start, redo_end;
    uint64_t kept;       /* how many of its keys were listed */
    uint32_t after_last; /* 1 + the last block that was not passed over */
};
