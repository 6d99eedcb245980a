/* How a seed chooses priorities. No strategy finds every kind of bug, so the seeds mix them. */
#include "scheduler.h"

/* Priorities above this are drawn. Those below it were dropped to, each lower than the last. */
#define DRAWN (1ull << 62)

enum { COUNTS = 1 << 16, ALWAYS_MET = 4, SWITCHES_PER_HALVING = 2048, MOST_HALVINGS = 12 };
enum { SHORTEST_QUANTUM_BITS = 15, LONGEST_QUANTUM_BITS = 22 };

uint64_t draw(uint64_t choices)
{
    return mixed(schedule->randomness += 0x9e3779b97f4a7c15ull) % choices;
}

uint64_t fixed_draw(uint64_t name, uint64_t choices)
{
    return mixed(mixed(schedule->plan.seed + 1) ^ name) % choices;
}

/* Programs come in all sizes, so every order of magnitude is as likely, the small ones more so. */
static uint32_t draw_scale(unsigned least_bits, unsigned most_bits)
{
    unsigned span = most_bits - least_bits + 1;
    return 1u << (least_bits + smaller(draw(span), draw(span)));
}

void choose_strategy(void)
{
    static const uint64_t STALLS[] = {0, 2000000, 20000000, 120000000};
    static const uint8_t MIX[] = {STRATEGY_SAMPLES, STRATEGY_SAMPLES, STRATEGY_SAMPLES,
                                  STRATEGY_PCT,     STRATEGY_STARVES, STRATEGY_HOLDS};
    const struct plan *plan = &schedule->plan;
    struct strategy *it = &schedule->strategy;
    schedule->randomness = mixed(schedule->plan.seed);
    it->lowest = DRAWN;
    it->quantum = 2 << LONGEST_QUANTUM_BITS;
    if (schedule->plan.is_fixed)
        return;
    it->kind = plan->held ? STRATEGY_HOLDS : MIX[draw(sizeof MIX)];
    it->samples_too = it->kind == STRATEGY_SAMPLES || (it->kind != STRATEGY_PCT && draw(2));
    it->main_runs_on = draw(2);
    it->exits_last = draw(2);
    it->spacing = draw_scale(3, 14);
    it->countdown = draw(it->kind == STRATEGY_STARVES ? draw_scale(2, 12) : it->spacing);
    it->drops_left = it->kind == STRATEGY_PCT ? 1 + draw(3) : 1;
    it->victim = draw(draw_scale(2, 5));
    it->waiter = it->releaser = NO_THREAD;
    if ((it->held = plan->held))
        it->countdown = draw(4) ? 0 : draw(draw_scale(1, 6));
    it->stall_left = STALLS[draw(sizeof STALLS / sizeof *STALLS)];
    it->timer_priority = fresh_priority();
    it->quantum = 1 << (LONGEST_QUANTUM_BITS - draw(LONGEST_QUANTUM_BITS - SHORTEST_QUANTUM_BITS));
}

/* Under a fixed plan all are equal, so the oldest thread goes first. */
uint64_t fresh_priority(void)
{
    return DRAWN + (schedule->plan.is_fixed ? 0 : draw(DRAWN));
}

static void drop_priority(void)
{
    runner->priority = --schedule->strategy.lowest;
}

/* What it waits for may happen at once, and the race come just after. */
void step_aside(void)
{
    drop_priority();
    runner->comes_back = schedule->strategy.samples_too && draw(2);
}

/* A bug is as likely in code that runs once as in a hot loop, so a thread meets an instruction ever
 * more rarely. In a long run, all are met more rarely, since a switch takes microseconds. */
static bool is_met(uint32_t key)
{
    static uint16_t counts[COUNTS];
    uint16_t *count = &counts[mixed((uint64_t)runner->number << 32 | key) % COUNTS];
    *count += *count < UINT16_MAX;
    uint64_t odds = (uint64_t)(*count + ALWAYS_MET - 1) / ALWAYS_MET
                    << smaller(schedule->made.count / SWITCHES_PER_HALVING, MOST_HALVINGS);
    return odds == 1 || !draw(odds);
}

/* Without an aim, the seed chooses among the sites in the order of their coming. */
static bool is_held_at(uint32_t key, uint32_t site)
{
    struct strategy *it = &schedule->strategy;
    uint8_t *seen = &it->seen_sites[site % POINT_KEYS / 8], bit = 1 << site % 8;
    if (!it->held && !(*seen & bit) && !it->countdown--)
        it->held = site, it->countdown = 0;
    *seen |= bit;
    if (it->held != key && it->held != site)
        return false;
    if (it->countdown)
        return it->countdown--, false;
    it->waiter = runner->number;
    return true;
}

/* The second access of a pair has been made, so the first follows at once. */
static bool releases_waiter(void)
{
    struct strategy *it = &schedule->strategy;
    if (it->releaser != runner->number)
        return false;
    FOR_EACH_THREAD(each)
        if (each->number == it->waiter && can_run(each))
            rival_priority = each->priority = UINT64_MAX - 1;
    it->waiter = it->releaser = NO_THREAD;
    drop_priority();
    return true;
}

static bool drops_at(uint32_t key, uint32_t site)
{
    struct strategy *it = &schedule->strategy;
    if (it->exits_last && schedule->plan.learned[key] & LEARNED_EXITS)
        return true;
    if (it->kind == STRATEGY_HOLDS)
        return is_held_at(key, site);
    bool counts = it->kind == STRATEGY_PCT ||
                  (it->kind == STRATEGY_STARVES && runner->number == it->victim);
    if (!counts || !it->drops_left || it->countdown--)
        return false;
    it->drops_left--;
    it->countdown = draw(it->spacing);
    return true;
}

void meet_point(uint32_t key, uint32_t site)
{
    struct strategy *it = &schedule->strategy;
    if (releases_waiter())
        return;
    if (key == schedule->plan.awaited && it->waiter != NO_THREAD && it->waiter != runner->number) {
        it->releaser = runner->number;
        return;
    }
    if (!is_met(site))
        return;
    if (drops_at(key, site))
        drop_priority();
    else if (!runner->number && it->main_runs_on)
        runner->priority = UINT64_MAX;
    else if (it->samples_too || runner->priority >= UINT64_MAX - 1)
        runner->priority = fresh_priority();
}
