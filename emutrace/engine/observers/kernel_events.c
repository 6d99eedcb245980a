/* A kernel's scheduling, and the calls of its probed functions. */
#include "engine/observer.h"

struct kernel_event {
    uint64_t time, v0, v1, v2, v3;
    uint32_t process_image, tid;
    uint16_t cpu, kind, detail;
};

struct kernel_events {
    VECTOR(struct kernel_event) rows;
};

static void on_kernel_event(void *state, struct engine *engine, struct thread *thread,
                            enum kernel_event_kind kind, unsigned detail, struct probe_values read)
{
    const struct thread_state *now = &thread->state;
    /* Who runs or sleeps when a window opens was settled before it. */
    bool lasts = kind == EVENT_RUNS || kind == EVENT_LEAVES;
    if (now->clock < engine->window.end && (now->clock >= engine->window.start || lasts))
        PUSH(((struct kernel_events *)state)->rows) = (struct kernel_event){
            within(engine->window, now->clock),
            read.values[0], read.values[1], read.values[2], read.values[3],
            now->task.process_image, now->task.tid, now->cpu - 1, kind, detail};
}

OBSERVER(kernel_events, .on_kernel_event = on_kernel_event)
