/* Lets one thread of a process run at a time, and one of all processes that share memory.
 *
 * A turn ends at a syscall that may block, or else after a random number of blocks and
 * instructions. Waiting threads get it in rotation. They wait in a syscall or a pause, where QEMU
 * does not take them to be running. */
#include "record.h"
#include "user/repairs/repairs.h"
#include "user/schedule/scheduler.h"

enum level { OF_PROCESS = 1, OF_SHARERS };
enum { GONE_CHECK_MS = 2, OFFERED = 1 << 30 };
/* The first turns are short, so that short runs have their races. Later ones are cheap. */
enum { SHORT_TURNS = 1000, LEAST_BITS = 5, SHORT_BITS = 8, LONG_SEGMENTS = 4, MOST_EXTRA = 12 };

static struct turn own_turn;
static bool has_threads, is_sharer;
static uint64_t turns, randomness;

static THREAD_LOCAL struct {
    bool holds[OF_SHARERS + 1];
    enum { RUNS, IS_DUE, RUNS_EXTRA, ENDS } state;
    uint32_t last_segment;
} me;

static struct turn *turn_at(enum level level)
{
    return level == OF_PROCESS ? &own_turn : &arena->sharers_turn;
}

static uint64_t roll(uint64_t choices)
{
    randomness = randomness * 6364136223846793005ull + 1442695040888963407ull;
    return (randomness >> 33) % choices;
}

/* ---- The lock. It names its holder, since a process may be killed in its turn ---- */

static uint64_t name_of(const struct slot *slot)
{
    return (uint64_t)slot->process_image << 32 | (slot - arena->slots);
}

static bool is_gone(uint64_t name)
{
    const struct slot *slot = &arena->slots[name % ARENA_SLOTS];
    return slot->state != SLOT_LIVE || name_of(slot) != name || holder_is_gone(&slot->owner);
}

/* A turn is offered to one waiter. Others take it if that one lets a nap pass, as when stopped. */
static bool try_to_lock(enum level level, uint64_t name, uint64_t earlier, uint64_t seen)
{
    bool is_free = !seen || seen == (name | OFFERED) || (seen & OFFERED && seen == earlier);
    bool has_died = !is_free && !(seen & OFFERED) && is_gone(seen);
    if (!(is_free || has_died) ||
        !atomic_compare_exchange_strong(&turn_at(level)->holder, &seen, name))
        return false;
    if (has_died && level == OF_SHARERS)
        arena->sudden_deaths++;
    else if (seen & OFFERED) /* It is offered no more turns until it asks again. */
        arena->slots[seen % ARENA_SLOTS].awaited_turn = 0;
    return true;
}

static void lock(enum level level)
{
    struct turn *turn = turn_at(level);
    struct slot *slot = self.slot;
    uint64_t name = name_of(slot), seen = 0;
    me.holds[level] = true;
    if (atomic_compare_exchange_strong(&turn->holder, &seen, name))
        return;
    turn->waiters++;
    arena->slots[seen % ARENA_SLOTS].events.limit = NULL; /* Its time may be over already. */
    long nap = level == OF_SHARERS ? GONE_CHECK_MS : PATIENCE_MS;
    for (uint64_t earlier = 0; controller_is_listening(); earlier = seen) {
        slot->awaited_turn = level;
        if (try_to_lock(level, name, earlier, seen = turn->holder))
            break;
        if (seen == turn->holder)
            futex_wait(&slot->awaited_turn, level, nap);
    }
    turn->waiters--;
    slot->awaited_turn = 0;
}

static struct slot *next_waiter(enum level level)
{
    uint32_t count = smaller(arena->slots_used, ARENA_SLOTS), own = self.slot - arena->slots;
    for (uint32_t i = 1; i < count && turn_at(level)->waiters; i++) {
        struct slot *slot = &arena->slots[(own + i) % count];
        if (slot->awaited_turn == level && !is_gone(name_of(slot)) &&
            (level == OF_SHARERS || slot->process_image == process_image))
            return slot;
    }
    return NULL;
}

/* A waiter that comes too late for the offer is seen afterwards, or else finds the lock free. */
static void unlock(enum level level)
{
    me.holds[level] = false;
    struct slot *next = next_waiter(level);
    turn_at(level)->holder = next ? name_of(next) | OFFERED : 0;
    if (next || (next = next_waiter(level))) {
        next->awaited_turn = 0;
        futex_wake(&next->awaited_turn);
    }
}

static bool is_running(pid_t tid)
{
    char path[32], status[128] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", tid);
    read_line(path, status, sizeof status);
    const char *name_end = strrchr(status, ')');
    return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

static void wait_for_sleeper(enum level level)
{
    pid_t tid = atomic_exchange(&turn_at(level)->sleeper, 0);
    while (tid && tid != (pid_t)self.slot->tid && is_running(tid))
        sched_yield();
}

void hold_back_others(void)
{
    turn_at(is_sharer ? OF_SHARERS : OF_PROCESS)->sleeper = self.slot->tid;
}

/* ---- Turns ---- */

static bool needs(enum level level)
{
    return self.traced && !schedule && (level == OF_PROCESS ? has_threads : is_sharer);
}

static uint64_t channel_of(enum level level)
{
    return level == OF_PROCESS ? process_image : 0;
}

static void choose_length(void)
{
    me.state = RUNS;
    me.last_segment = self.segments;
    bool is_late = ++turns > SHORT_TURNS;
    if (is_late && roll(2))
        me.last_segment += LONG_SEGMENTS;
    else
        end_segment_after(1 + roll(2 << (LEAST_BITS + roll(SHORT_BITS) + 3 * is_late)));
}

/* The stamp puts its events after the last holder's, and the wait its clock. */
void take_turn(void)
{
    for (enum level level = OF_PROCESS; level <= OF_SHARERS; level++) {
        if (me.holds[level] || !needs(level))
            continue;
        lock(level);
        wait_for_sleeper(level);
        write_stamp(0);
        write_event(REC_AWAIT, CHANNEL_TURN, &(uint64_t){channel_of(level)}, sizeof(uint64_t));
        if (level == OF_SHARERS)
            log_after_deaths();
        choose_length();
    }
}

static void give(enum level level)
{
    if (!me.holds[level] || !self.traced)
        return;
    write_event(REC_POST, CHANNEL_TURN, &(uint64_t){channel_of(level)}, sizeof(uint64_t));
    unlock(level);
}

void give_turn(void)
{
    give(OF_SHARERS);
    give(OF_PROCESS);
}

/* One that dies in its turn has the others log all that they share. */
void leave_sharers(void)
{
    if (!is_sharer || may_hold_robust_futexes())
        return;
    note_sharer(false);
    give(OF_SHARERS);
}

void expect_threads(void)
{
    randomness = randomness ?: host_time();
    has_threads = true;
    take_turn();
}

void join_sharers(void)
{
    randomness = randomness ?: host_time();
    if (!is_sharer) {
        write_text_note(REC_NEEDS, NEED_SHARERS, process_image, "", 0);
        note_sharer(true);
    }
    is_sharer = true;
    take_turn();
}

bool is_sharing(void)
{
    return is_sharer;
}

void turns_after_fork(void)
{
    bool was_sharer = is_sharer;
    own_turn = (struct turn){0};
    memset(&me, 0, sizeof me);
    has_threads = is_sharer = false;
    randomness = 0;
    if (was_sharer)
        join_sharers();
}

bool takes_turns(void)
{
    return has_threads || is_sharer;
}

static bool is_awaited(void)
{
    return own_turn.waiters || (is_sharer && arena->sharers_turn.waiters);
}

void end_turn_if_due(void)
{
    if (me.state == RUNS && ((int32_t)(self.segments - me.last_segment) <= 0 || !is_awaited()))
        return;
    me.state = me.state >= RUNS_EXTRA ? ENDS : IS_DUE;
    request_pause();
}

/* A few more instructions let a turn end within a block, as between a load and a store. */
void pass_turn_if_due(void)
{
    if (me.state == IS_DUE) {
        me.state = RUNS_EXTRA;
        limit_next_block(1 + roll(MOST_EXTRA));
    } else if (me.state == ENDS) {
        give_turn();
        take_turn();
        me.state = RUNS;
    }
}
