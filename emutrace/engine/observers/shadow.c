#include "shadow.h"

/* A page's cells double up to the first while any access lacks one, and then only for stores. */
enum { ROOMY_WIDTH = 4, NARROWEST = 2 };

void widen_page(struct shadow_page *page)
{
    uint32_t width = MAX(2 * page->width, NARROWEST);
    struct cell *cells = checked(calloc(SHADOW_WORDS * width, sizeof *cells));
    for (size_t word = 0; page->width && word < SHADOW_WORDS; word++)
        memcpy(cells + word * width, page->cells + word * page->width, page->width * sizeof *cells);
    free(page->cells);
    page->cells = cells, page->width = width;
}

/* A store is never forgotten, since it may be a release. NULL if a load must be. */
struct cell *make_room_for(struct shadow_page *page, uint64_t address, struct cell new)
{
    struct cell *cells = cells_at(page, address), *oldest = NULL;
    for (struct cell *each = cells; each < cells + page->width; each++)
        if (!(each->flags & CELL_STORE) && (!oldest || each->time < oldest->time))
            oldest = each;
    if (page->width >= ROOMY_WIDTH && (oldest || !(new.flags & CELL_STORE)))
        return oldest;
    widen_page(page);
    return cells_at(page, address) + page->width / 2;
}

static void clear_page(struct shadow_page *page)
{
    free(page->cells);
    *page = (struct shadow_page){.key = page->key};
}

void clear_shadow(struct shadow *shadow, uint32_t image, uint64_t address, uint64_t size)
{
    uint64_t first = page_key(image, address);
    uint64_t count = MIN((size >> SHADOW_PAGE_BITS) + !!(size % (1 << SHADOW_PAGE_BITS)),
                         1ull << IMAGE_SHIFT);
    if (count > shadow->pages.count) {
        FOR_EACH(page, shadow->pages)
            if (page->key - first < count)
                clear_page(page);
        return;
    }
    for (uint64_t key = first; key - first < count; key++) {
        uint32_t slot = *SLOT_OF(shadow->index, shadow->pages, key);
        if (slot)
            clear_page(&shadow->pages.items[slot - 1]);
    }
}

void free_shadow(struct shadow *shadow)
{
    FOR_EACH(page, shadow->pages)
        free(page->cells);
    free(shadow->pages.items), free(shadow->index.items);
}
