/* Which thread holds which lock, and which waits for one. */
#pragma once

#include "sites.h"

/* What a function does. One that waits for a condition releases its lock, and takes it again. */
enum lock_flag {
    LOCK_TAKES = 1,
    LOCK_RELEASES = 2,
    LOCK_SHARES = 4,
    LOCK_MAY_FAIL = 8,
    LOCK_IS_MUTEX = 16, /* its word is 0 while it is free */
};

struct lock_use {
    uint64_t address, time; /* of its word, and of the thread's first try */
    uint64_t lock;          /* tells apart those that had one address */
    uint64_t callers;       /* a hash of the last few */
    uint32_t process_image, tid, serial, is_shared;
};

struct locker {
    uint32_t call; /* the lock flags of the outermost function that has any */
    bool has_left, is_trying, has_taken;
    bool has_just_tried, has_just_released; /* by its last access */
    struct departure entry, left;
    struct lock_use use;
    uint64_t loaded_from, loaded, change; /* the last is what it has added to the word */
};

struct lock_word {
    struct lock_key {
        uint64_t address, process_image;
    } key;
    uint64_t lock; /* 0 after something else was stored there */
};

enum { LOCK_HINTS = 1 << 16 };

struct locks {
    struct site_table table;
    const uint8_t *calls; /* lock flags, by function */
    uint64_t made;
    VECTOR(struct lock_use) held;
    VECTOR(struct lock_use) awaited; /* by threads when they ended */
    VECTOR(struct locker) lockers;
    VECTOR(struct lock_word) words;
    row_index index;
    uint8_t hints[LOCK_HINTS]; /* whether a hash may be a word's */
};

/* Whether the thread is taking or releasing a lock, and not waiting for a condition. */
INLINE bool is_locking(const struct locker *locker, uint64_t address)
{
    bool waits = locker->call & LOCK_TAKES && locker->call & LOCK_RELEASES;
    return locker->call && (!waits || address == locker->use.address);
}
