#include "vector_clocks.h"

enum { HISTORY_ENTRIES = 1 << 12, SHORTEST_HISTORY = 4, LONGEST_HISTORY = 256 };

static void join_before(vector_clock *to, const vector_clock *from, uint64_t time, unsigned orders)
{
    GROW_TO(*to, from->count);
    for (enum order order = 0; order < ORDERS; order++)
        for (size_t at = 0; orders >> order & 1 && at < from->count; at++) {
            uint64_t *known = &to->items[at].before[order];
            *known = MAX(*known, MIN(from->items[at].before[order], time));
        }
}

void join_clock(vector_clock *to, const vector_clock *from, unsigned orders)
{
    join_before(to, from, UINT64_MAX, orders);
}

/* For a time that its history no longer reaches, a later clock stands in. That only hides races. */
void join_strand(vector_clock *to, const struct strand *from, uint64_t time, unsigned orders)
{
    size_t at = from->history.count;
    while (at && from->history.items[at - 1].until >= time)
        at--;
    if (at < from->history.count)
        join_before(to, &from->history.items[at].clock, time, orders);
    else
        join_clock(to, &from->clock, orders);
    GROW_TO(*to, (size_t)from->number + 1);
    for (enum order order = 0; order < ORDERS; order++)
        if (orders >> order & 1 && to->items[from->number].before[order] < time)
            to->items[from->number].before[order] = time;
}

vector_clock *changed_clock(struct strand *strand, uint64_t time)
{
    if (!strand->has_stored)
        return &strand->clock;
    size_t most = MAX(HISTORY_ENTRIES / (strand->clock.count + 1), SHORTEST_HISTORY);
    if (strand->history.count >= MIN(most, LONGEST_HISTORY)) {
        size_t dropped = strand->history.count / 2;
        for (size_t at = 0; at < dropped; at++)
            free(strand->history.items[at].clock.items);
        strand->history.count -= dropped;
        memmove(strand->history.items, strand->history.items + dropped,
                strand->history.count * sizeof *strand->history.items);
    }
    PUSH(strand->history) = (struct past_clock){.until = time};
    EXTEND(LAST(strand->history).clock, strand->clock.items, strand->clock.count);
    strand->has_stored = false;
    return &strand->clock;
}

void free_strand(struct strand *strand)
{
    FOR_EACH(each, strand->history)
        free(each->clock.items);
    free(strand->history.items), free(strand->members.items);
    free(strand->clock.items), free(strand->unfenced.items);
}
