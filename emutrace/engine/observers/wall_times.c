/* The host's time at each stamp. */
#include "engine/observer.h"

struct wall_time {
    uint64_t time, host_ns;
    uint32_t tid;
};

struct wall_times {
    VECTOR(struct wall_time) rows;
    uint64_t end_ns; /* at which the thread that is ending stopped waiting */
};

static void add(struct wall_times *self, const struct thread *thread, uint64_t host_ns)
{
    if (host_ns)
        PUSH(self->rows) = (struct wall_time){thread->state.clock, host_ns, thread->state.task.tid};
}

static void before_record(void *state, struct engine *engine, struct thread *thread,
                          const uint32_t *record)
{
    if (HEADER_KIND(*record) == REC_END && thread->state.in_syscall == IN_WAITING_SYSCALL)
        ((struct wall_times *)state)->end_ns = two_words(record + 1);
}

static void on_thread_end(void *state, struct engine *engine, struct thread *thread, enum ending how)
{
    struct wall_times *self = state;
    add(self, thread, self->end_ns);
    self->end_ns = 0;
}

/* The stamp before a syscall belongs at its start, and the one after it at the end of its wait. */
static void after_record(void *state, struct engine *engine, struct thread *thread,
                         const uint32_t *record)
{
    struct wall_times *self = state;
    uint32_t kind = HEADER_KIND(*record);
    if (kind == REC_STAMP)
        add(self, thread, PAYLOAD(struct stamp).host_ns);
    else if ((kind == REC_SYSCALL || kind == REC_AWAIT) && self->rows.count &&
             LAST(self->rows).tid == thread->state.task.tid)
        LAST(self->rows).time = kind == REC_AWAIT ? thread->state.clock : thread->state.syscall_start;
}

OBSERVER(wall_times, .before_record = before_record, .after_record = after_record,
         .on_thread_end = on_thread_end)
