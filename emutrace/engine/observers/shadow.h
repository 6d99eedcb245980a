/* Remembers, for each word of memory, the last store to each byte and a few loads since. */
#pragma once

#include "engine/observer.h"

enum cell_flag {
    CELL_STORE = 1,
    CELL_ATOMIC = 2,
    CELL_PLAIN = 4,     /* it can't have been atomic; with neither flag, it may have been */
    CELL_UNCHECKED = 8, /* the runtime's, which is taken to be right */
    CELL_RELEASES = 16,
    CELL_UPDATES = 32, /* it changed what the thread had just loaded from there */
    CELL_LOCKS = 64,
    CELL_RECYCLES = 128,
    CELL_MAY_OVERREACH = 256, /* a wide load, which may not have used all of its bytes */
    CELL_OF_ATOMIC = 512,     /* what is stored to the variable later is atomic too */
};

enum { STRAND_BITS = 10, LONGEST_SPAN = 255, LONGEST_FENCE = (1 << 14) - 1 };

struct cell {
    uint64_t time : 48;
    uint64_t span : 8;  /* its instruction has gone on to the next bytes, up to so much later */
    uint64_t bytes : 8; /* one bit each; 0 in a free cell */
    uint64_t site : 30, strand : STRAND_BITS, flags : 10;
    uint64_t since_fence : 14; /* it releases only what came so long before */
};

enum { SHADOW_PAGE_BITS = 12, SHADOW_WORDS = 1 << (SHADOW_PAGE_BITS - 3), IMAGE_SHIFT = 44 };

struct shadow_page {
    uint64_t key;
    struct cell *cells;
    uint32_t width; /* cells for each word */
};

struct shadow {
    VECTOR(struct shadow_page) pages;
    row_index index;
};

INLINE uint64_t page_key(uint32_t image, uint64_t address)
{
    return (uint64_t)image << IMAGE_SHIFT | address >> SHADOW_PAGE_BITS;
}

void widen_page(struct shadow_page *);

INLINE struct shadow_page *page_at(struct shadow *shadow, uint32_t image, uint64_t address)
{
    uint64_t key = page_key(image, address);
    uint32_t *slot = SLOT_OF(shadow->index, shadow->pages, key);
    if (UNLIKELY(!*slot)) {
        PUSH(shadow->pages) = (struct shadow_page){.key = key};
        *slot = shadow->pages.count;
    }
    struct shadow_page *page = &shadow->pages.items[*slot - 1];
    if (UNLIKELY(!page->width))
        widen_page(page);
    return page;
}

INLINE struct cell *cells_at(const struct shadow_page *page, uint64_t address)
{
    return page->cells + address / 8 % SHADOW_WORDS * page->width;
}

/* For a word that has no free cell. */
struct cell *make_room_for(struct shadow_page *, uint64_t address, struct cell);
void clear_shadow(struct shadow *, uint32_t image, uint64_t address, uint64_t size);
void free_shadow(struct shadow *);
