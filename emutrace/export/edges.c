#include "edges.h"

/* The slices come in the order of their ends, so a slice begins just before its first descendant.
 * Fills `opener` with, for each slice, the outermost one that begins there, and `inner` with the
 * next one further in. */
static void link_beginnings(const struct slice *slices, size_t count, uint32_t *opener,
                            uint32_t *inner)
{
    VECTOR(uint32_t) open = {0}; /* the first descendants of slices whose parent has not come yet */
    for (size_t i = 0; i < count; i++) {
        uint32_t first = i;
        while (open.count && slices[opener[LAST(open)]].depth > slices[i].depth)
            first = open.items[--open.count];
        opener[i] = UINT32_MAX;
        inner[i] = opener[first];
        opener[first] = i;
        PUSH(open) = first;
    }
    free(open.items);
}

API size_t order_edges(const struct slice *slices, size_t count, uint32_t *edges)
{
    uint32_t *opener = checked(malloc((2 * count + 1) * sizeof *opener)), *inner = opener + count;
    link_beginnings(slices, count, opener, inner);
    uint32_t *out = edges;
    for (size_t i = 0; i < count; i++) {
        for (uint32_t begun = opener[i]; begun != UINT32_MAX; begun = inner[begun])
            if (!(slices[begun].flags & SLICE_BEGUN))
                *out++ = begun << 1;
        if (!(slices[i].flags & SLICE_UNFINISHED))
            *out++ = i << 1 | EDGE_ENDS;
    }
    free(opener);
    return out - edges;
}
