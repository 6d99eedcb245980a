/* The host's time at each stamp. */
#include "engine/observer.h"

struct wall_time {
    uint64_t time, host_ns;
    uint32_t tid;
};

struct wall_times {
    VECTOR(struct wall_time) rows;
};

static void on_stamp(void *state, struct engine *engine, struct thread *thread, uint64_t host_ns)
{
    PUSH(((struct wall_times *)state)->rows) =
        (struct wall_time){thread->state.clock, host_ns, thread->state.task.tid};
}

/* The stamp before a syscall belongs at its start, and the one after it at the end of its wait. */
static void after_record(void *state, struct engine *engine, struct thread *thread,
                         const uint32_t *record)
{
    struct wall_times *self = state;
    uint32_t kind = HEADER_KIND(*record);
    if (self->rows.count && LAST(self->rows).tid == thread->state.task.tid) {
        if (kind == REC_SYSCALL)
            LAST(self->rows).time = thread->state.syscall_start;
        else if (kind == REC_AWAIT)
            LAST(self->rows).time = thread->state.clock;
    }
}

OBSERVER(wall_times, .on_stamp = on_stamp, .after_record = after_record)
