/* Which task of a machine ran when, how deep in traps it was, and what QEMU had counted by then. */
#include "engine/observer.h"

/* It lasts until the next. */
struct task_span {
    uint64_t time;
    uint32_t process_image, tid;
    uint16_t cpu, traps;
    uint8_t in_user, trap; /* 1 + the trap_kind that began it, or 0 */
};

struct icount_sample {
    uint64_t time, icount;
};

struct task_spans {
    VECTOR(struct task_span) spans;
    VECTOR(struct icount_sample) samples; /* only where the two have drifted apart anew */
    uint64_t traced_since;
};

static void add_span(struct task_spans *self, struct engine *engine, const struct thread *thread,
                     unsigned trap)
{
    const struct thread_state *now = &thread->state;
    size_t traps = 0, count = thread->context->interruptions.count;
    while (traps < count && thread->context->interruptions.items[count - 1 - traps].trap)
        traps++;
    spend(engine, traps);
    if (self->spans.count && LAST(self->spans).time >= now->clock)
        self->spans.count--; /* It had no instruction. */
    PUSH(self->spans) = (struct task_span){
        now->clock, now->task.process_image, now->task.tid, now->cpu - 1, traps, now->in_user,
        trap};
}

static void before_record(void *state, struct engine *engine, struct thread *thread,
                          const uint32_t *record)
{
    if (HEADER_KIND(*record) == REC_GAP)
        ((struct task_spans *)state)->traced_since = thread->state.clock;
}

static void after_record(void *state, struct engine *engine, struct thread *thread,
                         const uint32_t *record)
{
    struct task_spans *self = state;
    uint32_t kind = HEADER_KIND(*record), detail = HEADER_DETAIL(*record);
    if (kind == REC_TASK || kind == REC_RESUME || kind == REC_TRAP)
        add_span(self, engine, thread, kind == REC_TRAP ? 1 + MIN(detail, TRAP_RESET) : 0);
    if (kind != REC_ICOUNT)
        return;
    struct icount_sample new = {detail & ICOUNT_AT_START ? self->traced_since : thread->state.clock,
                                record[1] | (uint64_t)record[2] << 32};
    const struct icount_sample *last = self->samples.count ? &LAST(self->samples) : NULL;
    if (!last || last->icount - last->time != new.icount - new.time)
        PUSH(self->samples) = new;
}

OBSERVER(task_spans, .before_record = before_record, .after_record = after_record)
