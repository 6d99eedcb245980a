/* Follows a fixed plan, whose rows are turns. A turn ends at its row's stop, or when its thread
 * blocks or yields. The first turn that can run comes next. With none left, the oldest thread runs,
 * and those that were stopped come last.
 *
 * A thread's count of instructions depends on the others, since it may find a lock taken or a
 * symbol unbound. Its visits to a point seldom do, so a stop that is given by those stays in place
 * when other rows are left out. */
#include "scheduler.h"

enum { COUNTS = 1 << 20, HINTS = 1 << 16 };

static uint32_t turn_count(void)
{
    return schedule->plan.is_fixed ? smaller(schedule->plan.fixed.count, MOST_SWITCHES) : 0;
}

static const struct thread_switch *turn_at(uint32_t index)
{
    return index < turn_count() ? &schedule->plan.fixed.rows[index] : NULL;
}

static uint32_t next_turn_of(struct scheduled *thread)
{
    while (turn_at(thread->turn) && turn_at(thread->turn)->from != thread->number)
        thread->turn++;
    return thread->turn;
}

/* ---- Stops ---- */

static void aim_at(uint32_t index)
{
    const struct thread_switch *row = turn_at(index);
    if (!row || row->from != runner->number || row->is_forced || runner->has_stop ||
        (row->visit && (row->visit != runner->visit || row->point != runner->point)))
        return;
    runner->has_stop = true, runner->turn = index;
    runner->stop = row->visit ? runner->visited_at + row->past_point : row->instructions;
}

uint64_t planned_stop(void)
{
    aim_at(next_turn_of(runner));
    return runner->has_stop ? runner->stop : NEVER;
}

static uint32_t hash_of(uint32_t number, uint32_t key, uint64_t visit)
{
    return (((uint64_t)number << 40 ^ visit << 20 ^ key) * 0x9e3779b97f4a7c15ull) >> 40;
}

uint64_t visit_point(uint32_t key, uint64_t instructions)
{
    static uint32_t counts[COUNTS];
    static bool may_stop[HINTS];
    static uint64_t base; /* It tells these counts from those before an exec. */
    if (!base) {
        base = (runner->visit | UINT32_MAX) + 1;
        for (const struct thread_switch *row = turn_at(0); row < turn_at(0) + turn_count(); row++)
            may_stop[hash_of(row->from, row->point, row->visit) % HINTS] = true;
    }
    runner->point = key, runner->visited_at = instructions;
    runner->visit = base + ++counts[hash_of(runner->number, key, 0) % COUNTS];
    if (may_stop[hash_of(runner->number, key, runner->visit) % HINTS])
        for (uint32_t index = runner->turn; turn_at(index) && !runner->has_stop; index++)
            aim_at(index);
    return runner->has_stop ? runner->stop : NEVER;
}

/* ---- Turns ---- */

static struct scheduled *last_runner(void)
{
    FOR_EACH_THREAD(each)
        if (each->number == schedule->last.from)
            return each;
    return NULL;
}

static bool has_reached_stop(const struct scheduled *thread)
{
    return thread && thread->has_stop && thread->instructions >= thread->stop;
}

/* One that blocks before its stop keeps its row. The thread is NULL if it has ended. */
static void end_turn(struct scheduled *thread)
{
    bool is_stopped = has_reached_stop(thread), is_runnable = thread && can_run(thread);
    uint32_t index = is_stopped ? thread->turn : schedule->turn;
    const struct thread_switch *row = turn_at(index);
    schedule->is_between_turns = true;
    schedule->last.is_forced = !is_stopped;
    schedule->last.is_chosen = is_stopped && is_runnable;
    if (!row || row->from != schedule->last.from || !(row->is_forced || is_stopped || is_runnable))
        return;
    if (thread && thread->turn <= index)
        thread->turn = index + 1, thread->has_stop = false;
    if (is_stopped && is_runnable)
        thread->priority = --schedule->strategy.lowest;
    if (row->stall)
        stall(row->stall);
}

struct scheduled *follow_plan(void)
{
    struct scheduled *last = last_runner();
    if (!schedule->is_between_turns) {
        if (last && can_run(last) && !highest(last))
            last->priority = fresh_priority();
        if (last && can_run(last) && last->priority == fresh_priority() && !has_reached_stop(last))
            return last;
        end_turn(last);
        if (next_deadline() <= schedule->now)
            return NULL;
    }
    const struct scheduled *yielder = schedule->last.is_forced && last && can_run(last) &&
                                      last->priority != fresh_priority() ? last : NULL;
    struct scheduled *usual = highest(NULL), *next = usual;
    FOR_EACH_THREAD(each)
        if (each != yielder && can_run(each) && next_turn_of(each) < next_turn_of(next))
            next = each;
    schedule->last.is_chosen |= next != usual;
    schedule->is_between_turns = false;
    schedule->turn = next_turn_of(next);
    next->priority = fresh_priority();
    return next;
}
