/* Each thread's stack as it passes the start of the window. A fault may pull its clock back, so it
 * can do that twice. The last time counts. */
#include "rows.h"

struct last_sight {
    bool was_past;
    uint16_t cpu;
};

struct moment {
    VECTOR(struct last_sight) threads;
    VECTOR(struct seen_stack) stacks;
    stack_entries frames;
};

static void look(struct moment *self, struct engine *engine, const struct thread *thread,
                 bool is_new_block)
{
    const struct thread_state *now = &thread->state;
    uint64_t moment = engine->window.start;
    struct last_sight *kept = &AT(self->threads, thread->serial), last = *kept;
    *kept = (struct last_sight){now->clock > moment, now->cpu};
    if (last.was_past || now->clock <= moment || thread->start > moment)
        return;
    struct position at = now->pending.from;
    if (!(now->exit & EXIT_RETIRED)) {
        uint32_t count = engine->blocks.items[now->last_block].instructions;
        uint64_t ahead = is_new_block ? MIN(now->clock - moment, count) : 1;
        at = (struct position){now->last_block, count - ahead};
    }
    PUSH(self->stacks) = see_stack(&self->frames, NULL, engine, thread, at);
    if (!is_new_block)
        LAST(self->stacks).cpu = last.cpu; /* It may only now have woken. */
}

static void on_block(void *state, struct engine *engine, struct thread *thread, uint32_t id)
{
    look(state, engine, thread, true);
}

static void after_record(void *state, struct engine *engine, struct thread *thread,
                         const uint32_t *record)
{
    look(state, engine, thread, false);
}

OBSERVER(moment, .on_block = on_block, .after_record = after_record)
