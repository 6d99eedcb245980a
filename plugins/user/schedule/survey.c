/* In a survey, learns which instructions touch memory that another thread touches too, and which
 * pairs of accesses no atomic instruction orders. It only guides later seeds, so it may err. */
#include "scheduler.h"

enum { CELLS = 1 << 18, LANES = 32, SYNC_CELLS = 1 << 12, KEY_BITS = 24, IN_LIBRARY = 1 << 7 };

struct clock {
    uint32_t lanes[LANES]; /* Threads take them in turn. */
};

struct past_access {
    uint32_t key, thread, time;
    uint8_t bytes, kind;
};

/* What last happened to eight bytes. The reads are of two threads. */
struct cell {
    uint64_t address;
    struct past_access write, reads[2];
};

static struct cell cells[CELLS];
static struct clock clocks[LANES], released[SYNC_CELLS];
static uint32_t last_syscall;
static struct birth {
    uint32_t parent, time;
} births[MOST_SCHEDULED];

static void note_pair(uint32_t first, uint32_t second)
{
    struct survey *it = &schedule->survey;
    uint32_t low = smaller(first, second);
    uint64_t pair = (uint64_t)low << 32 | (first ^ second ^ low);
    it->pairs[mixed(pair) % SURVEY_ROWS] = pair;
}

/* A thread's start comes after all that its parent has done, under any schedule. */
static bool precedes_start(const struct past_access *past)
{
    const struct birth *birth = &births[runner->number % MOST_SCHEDULED];
    return runner->number && past->thread == birth->parent && past->time <= birth->time;
}

static void compare(const struct past_access *past, const struct past_access *now)
{
    if (!(past->bytes & now->bytes) || past->thread == now->thread || precedes_start(past))
        return;
    unsigned kinds = past->kind | now->kind, flags = LEARNED_SHARED;
    bool is_within_lock = kinds & POINT_ATOMIC && kinds & IN_LIBRARY;
    if (!is_within_lock && past->time > clocks[now->thread % LANES].lanes[past->thread % LANES])
        flags |= LEARNED_UNORDERED;
    schedule->survey.learned[past->key] |= flags;
    schedule->survey.learned[now->key] |= flags;
    if (flags & LEARNED_UNORDERED && !(past->kind & now->kind & IN_LIBRARY))
        note_pair(past->key, now->key);
}

static void acquire_and_release(struct clock *own, struct clock *shared)
{
    for (int i = 0; i < LANES; i++)
        if (own->lanes[i] < shared->lanes[i])
            own->lanes[i] = shared->lanes[i];
    *shared = *own;
}

static void on_access(UNUSED unsigned vcpu, uint32_t access, uint64_t address, void *data)
{
    if (schedule->started < 2 || !runner)
        return;
    struct survey *survey = &schedule->survey;
    uint32_t lane = runner->number % LANES, size = 1 << qemu_plugin_mem_size_shift(access);
    struct past_access now = {(uintptr_t)data % POINT_KEYS, runner->number, ++survey->accesses,
                              ((1 << smaller(size, 8)) - 1) << address % 8,
                              (uintptr_t)data >> KEY_BITS};
    if (now.time == SURVEYED_ACCESSES)
        schedule->plan.time_limit = schedule->now;
    survey->learned[now.key] |= LEARNED_SEEN | (shares_memory ? LEARNED_SHARED : 0);
    clocks[lane].lanes[lane] = now.time;
    struct cell *cell = &cells[mixed(address / 8) % CELLS];
    if (cell->address != address / 8)
        *cell = (struct cell){.address = address / 8};
    compare(&cell->write, &now);
    if (qemu_plugin_mem_is_store(access)) {
        compare(&cell->reads[0], &now), compare(&cell->reads[1], &now);
        cell->write = now;
    } else {
        if (cell->reads[0].thread != now.thread)
            cell->reads[1] = cell->reads[0];
        cell->reads[0] = now;
    }
    if (now.kind & POINT_ATOMIC)
        acquire_and_release(&clocks[lane], &released[mixed(address) % SYNC_CELLS]);
}

static void on_syscall_instruction(UNUSED unsigned vcpu, void *key)
{
    last_syscall = (uintptr_t)key;
}

void survey_instruction(struct qemu_instruction *instruction, uint32_t key, uint32_t kind,
                        bool is_in_library)
{
    if (kind == POINT_SYSCALL)
        return call_at_instruction(instruction, on_syscall_instruction, key);
    uintptr_t data = key | (kind | is_in_library * IN_LIBRARY) << KEY_BITS;
    qemu_plugin_register_vcpu_mem_cb(instruction, on_access, CALLBACK_PLAIN, WATCH_LOADS_AND_STORES,
                                     (void *)data);
}

void survey_syscall(unsigned flags)
{
    if (schedule->plan.is_survey)
        schedule->survey.learned[last_syscall] |= LEARNED_SEEN | flags;
}

void survey_start(uint32_t child)
{
    if (!schedule->plan.is_survey)
        return;
    births[child % MOST_SCHEDULED] = (struct birth){runner->number, schedule->survey.accesses};
    clocks[child % LANES] = clocks[runner->number % LANES];
}

void survey_site(uint32_t key, uint32_t site, bool is_minor)
{
    struct survey *it = &schedule->survey;
    it->sites[mixed(site) % SURVEY_ROWS] = (struct surveyed_site){key, site, is_minor};
}
