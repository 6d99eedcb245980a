/* Under a seed, one thread of all processes runs at a time, and the seed chooses which.
 *
 * The runnable thread with the highest priority runs. Priorities change at points: before a
 * syscall, an atomic instruction or an access that may be shared (points.c, strategies.c). Futexes
 * and time are modelled (futexes.c, clocks.c). Every other syscall goes to the kernel, and a
 * process of ours, the dispatcher, sees there who sleeps and who was woken (dispatcher.c). So no
 * choice depends on the host's speed. Only who has the turn changes the schedule. */
#pragma once

#include "common/common.h"

extern struct schedule *schedule; /* NULL without a seed */
extern THREAD_LOCAL struct scheduled *runner; /* the calling thread */

#define NEVER UINT64_MAX
#define LONGEST_WAIT (1ull << 61)
#define FOR_EACH_THREAD(each)                                                                   \
    for (uint16_t *at_ = schedule->order; at_ < schedule->order + schedule->live_count; at_++) \
        for (struct scheduled *each = &schedule->threads[*at_]; each; each = NULL)

/* ---- events.c ---- */

/* Puts the scheduler around the plugin's other callbacks, if there is a seed. */
void install_scheduler(struct qemu_events *);
void begin_scheduled_thread(void);
/* Has this thread choose again in a pause. With `settles`, once the kernel has come to rest. */
void choose_soon(bool settles);

void mark_syscalls(uint8_t traits[GUEST_SYSCALLS], unsigned trait, const char *names);

/* ---- branches.c ---- */

extern bool has_branched; /* Until then, nothing may depend on the plan. */
void watch_for_branch(void);
void branch(void);
void branch_if_late(void);

/* ---- threads.c ---- */

struct scheduled *add_thread(uint32_t pid, uint32_t tid);
void remove_thread(struct scheduled *);
uint64_t next_deadline(void);
void wake(struct scheduled *, enum woken_by);
void interrupt_wait(struct scheduled *);
bool can_run(const struct scheduled *);
struct scheduled *highest(const struct scheduled *except); /* of those that can run */
void stall(uint64_t nanoseconds);
/* Gives the turn to whoever is to run. False if that is for the dispatcher to find out. */
bool pass_turn(void);
void call_dispatcher(void);
/* These three leave the turn, and return in the next. */
void yield_turn(bool settles);
enum woken_by wait_until(uint64_t deadline); /* or until it is woken */
void await_turn(void);
void leave_turn(void); /* before it is passed on */
/* Around what may sleep in the kernel. */
void enter_kernel(bool may_sleep, enum outside);
void leave_kernel(void);
extern THREAD_LOCAL uint64_t rival_priority; /* the highest of what else could run */

/* ---- strategies.c ---- */

uint64_t draw(uint64_t choices);
/* One that is the same in every schedule of a seed. */
uint64_t fixed_draw(uint64_t name, uint64_t choices);
void choose_strategy(void);
uint64_t fresh_priority(void);
void step_aside(void); /* for a thread that yields or spins */
void meet_point(uint32_t key, uint32_t site);

static inline uint64_t mixed(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ull;
    value = (value ^ value >> 27) * 0x94d049bb133111ebull;
    return value ^ value >> 31;
}

/* ---- survey.c ---- */

void survey_instruction(struct qemu_instruction *, uint32_t key, uint32_t kind, bool is_in_library);
void survey_site(uint32_t key, uint32_t site, bool is_minor);
/* These two do nothing in another run. */
void survey_syscall(unsigned learned);
void survey_start(uint32_t child);

/* ---- plans.c ---- */

/* Gives who is to run, or NULL if a timer must fire first. */
struct scheduled *follow_plan(void);
/* These give the running thread's count at the end of its turn, or NEVER. */
uint64_t planned_stop(void);
uint64_t visit_point(uint32_t key, uint64_t instructions);

/* ---- points.c ---- */

void watch_points(struct qemu_block *);
void note_library(uint64_t start, uint64_t size, int descriptor);
/* Adds what the thread has run to its count and to the clock. */
void count_instructions(void);
void begin_slice(uint64_t deadline);
void finish_points(void); /* in a pause */
extern bool shares_memory;

/* ---- futexes.c, clocks.c, timeouts.c, dispatcher.c ---- */

void model_futexes(void);
void wake_joiners(uint32_t tid);

void model_clocks(void);
uint64_t virtual_time(clockid_t);
/* From a guest's timespec. 0 if it is not valid. */
uint64_t deadline_at(const struct call *, uint64_t address, bool is_absolute, clockid_t);
uint64_t deadline_after(uint64_t nanoseconds);

void model_timeouts(void);

/* alarms.c */
void model_alarms(void);
void ring_alarm(struct virtual_alarm *); /* in the dispatcher */
void forget_timers(void);                /* after an exec */

/* outside.c */
void watch_outside(void);
bool has_packets_in_flight(void);
enum outside outside_of(int64_t number, const uint64_t arguments[6]);

void start_dispatcher(void);
_Noreturn void be_dispatcher(void);

/* ---- init.c. All but the first do nothing unless the run is isolated ---- */

/* These two return in the program's process. One of them forks it. */
void become_init(void);
void serve_as_init(void);
bool take_output(void);
void reap_as_init(void);
void end_as_init(void);
