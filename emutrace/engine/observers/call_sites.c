/* Calls by their sites. Recursion costs once, as in a function's `total`. */
#include "engine/observer.h"

struct call_site {
    uint64_t calls, total;
    struct call_site_key {
        struct position position;
        uint32_t caller, callee;
    } key;
};

struct call_sites {
    const bool *is_wanted; /* by callee, or NULL for all */
    VECTOR(struct call_site) rows;
    row_index index;
};

static void on_leave(void *state, struct engine *engine, struct thread *thread,
                     const struct frame *frame, uint64_t instructions)
{
    struct call_sites *self = state;
    if ((self->is_wanted && !self->is_wanted[frame->function]) || !caller_of(thread, frame))
        return;
    struct call_site_key key = {frame->caller, frame[-1].function, frame->function};
    uint32_t *slot = SLOT_OF(self->index, self->rows, key);
    if (!*slot) {
        PUSH(self->rows) = (struct call_site){.key = key};
        *slot = self->rows.count;
    }
    struct call_site *site = &self->rows.items[*slot - 1];
    site->calls += !!(frame->flags & FRAME_CALLED);
    site->total += frame->flags & FRAME_OUTERMOST ? instructions : 0;
}

OBSERVER(call_sites, .on_leave = on_leave)
