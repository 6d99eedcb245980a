/* What the calls at the end of each block cost. It is far quicker than call_sites.c. */
#include "engine/observer.h"

struct site_totals {
    int64_t *totals; /* by block */
    size_t count;
};

static void on_leave(void *state, struct engine *engine, struct thread *thread,
                     const struct frame *frame, uint64_t instructions)
{
    struct site_totals *self = state;
    if (frame->flags & FRAME_OUTERMOST && frame->caller.block < self->count)
        self->totals[frame->caller.block] += instructions;
}

OBSERVER(site_totals, .on_leave = on_leave)
