/* A kernel's tasks on its CPUs: who runs, who sleeps, and who wakes whom. */
#include "rules.h"

static void set_aside(struct engine *engine, struct thread *thread)
{
    engine->published = MAX(engine->published, thread->state.clock);
    thread->state.is_aside = true;
}

void start_task(struct engine *engine, struct thread *thread, unsigned detail)
{
    struct thread_state *state = &thread->state;
    state->is_system = true;
    state->in_user = detail & TASK_IN_USER;
    /* Only a CPU's first task comes from the firmware. */
    state->has_seen_kernel = state->task.pid;
    if (detail & TASK_IS_OLD)
        forget_callers(engine, thread);
}

void run_task(struct engine *engine, struct thread *thread, struct thread *before, unsigned cpu)
{
    if (before && before != thread)
        set_aside(engine, before);
    thread_wait_until(engine, thread, engine->published);
    thread->state.is_aside = false;
    if (thread->state.cpu != cpu + 1) {
        thread->state.cpu = cpu + 1;
        note_kernel_event(engine, thread, EVENT_RUNS);
    }
}

void on_switch(struct engine *engine, struct thread *thread, uint32_t state, unsigned detail)
{
    if (!(detail & SWITCH_BY_EXEC)) {
        engine->totals.switches++;
        NOTIFY(on_kernel_event, thread, EVENT_LEAVES, detail, (struct probe_values){{state}});
    }
    set_aside(engine, thread);
    thread->state.cpu = 0;
    if (detail & SWITCH_ENDS)
        thread_close(engine, thread,
                     detail & SWITCH_BY_SIGNAL ? ENDING_BY_SIGNAL : ENDING_IN_SYSCALL);
}

void on_probe(struct engine *engine, struct thread *thread, struct probe_values values,
              unsigned hook)
{
    retire_block(engine, thread); /* That sends the next block down the slow path. */
    thread->state.opens_probe = true;
    NOTIFY(on_kernel_event, thread, EVENT_PROBE, hook, values);
}
