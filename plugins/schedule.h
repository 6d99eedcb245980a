/* A run in which a seed chooses the order of all threads, and time is virtual. This is its part of
 * the arena; user/schedule/scheduler.h says how it works. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { MOST_SCHEDULED = 8192, MOST_SWITCHES = 1 << 16, MOST_ALARMS = 64, POINT_KEYS = 1 << 18 };
enum { NO_THREAD = UINT32_MAX };

/* An isolated run's descriptors, after stdin, stdout and stderr. */
enum {
    ISOLATED_OUTPUT = 3, /* the other ends of those two */
    ISOLATED_ERRORS,
    ISOLATED_CONTROL,  /* a socket. A byte from init says that it awaits one, with a new plan. */
    ISOLATED_LAST_PID, /* the kernel's ns_last_pid, if that can be had */
    ISOLATED_FILES
};
enum { PROGRAM_PID = 3, KEPT_OUTPUT_BYTES = 1 << 16, OPENED_BYTES = 1 << 21 };

/* Threads are numbered in the order of their starts, from 0. */
struct thread_switch {
    uint64_t instructions; /* that the first thread had run */
    uint64_t stall;        /* in nanoseconds: time passes, and there is no next thread */
    uint32_t from, to;
    uint32_t tid;         /* the first thread's */
    uint8_t is_forced;    /* It has blocked or ended. */
    uint8_t is_chosen;    /* Without its row, a fixed plan would not have made it. */
    /* Under a fixed plan: the last point that it met, for which time, and how long ago. */
    uint32_t point;
    uint64_t visit, past_point;
};

struct switches_log {
    uint32_t count; /* It goes on counting past the last row. */
    struct thread_switch rows[MOST_SWITCHES];
};

/* An instruction is known by a key. A site is a key and the way to it, such as a lock's caller. */
enum learned { LEARNED_SEEN = 1, LEARNED_SHARED = 2, LEARNED_UNORDERED = 4, LEARNED_EXITS = 8 };
enum { SURVEY_ROWS = 1 << 14, SURVEYED_ACCESSES = 1 << 24 };

struct surveyed_site {
    uint32_t key, site;
    uint32_t is_minor; /* The C library came there on business of its own. */
};

/* In its hash tables, a newcomer takes the place of another. */
struct survey {
    uint64_t accesses;
    uint8_t learned[POINT_KEYS];
    struct surveyed_site sites[SURVEY_ROWS];
    uint64_t pairs[SURVEY_ROWS]; /* of keys */
};

/* What the controller sets. */
struct plan {
    uint32_t is_on;
    uint32_t is_isolated; /* Nothing outside the run can wake a thread. */
    uint64_t seed;
    uint64_t epoch, uptime; /* in nanoseconds, at the start */
    uint64_t given_files[3]; /* the inodes of stdin, stdout and stderr */
    uint64_t time_limit;    /* likewise, or 0 */
    uint32_t is_survey;
    /* Threads wait at this key or site, unless it is 0: until another has passed the second key. */
    uint32_t held, awaited;
    uint8_t learned[POINT_KEYS];
    /* These switches are made, and no others unless a thread blocks or spins. */
    uint32_t is_fixed;
    struct switches_log fixed; /* It comes last, so that only its rows in use need copying. */
};

enum schedule_verdict { SCHEDULE_RAN, SCHEDULE_DEADLOCKED, SCHEDULE_TIMED_OUT };

enum strategy_kind {
    STRATEGY_SAMPLES, /* A thread draws a new priority at each point. */
    STRATEGY_PCT,     /* It keeps its priority, but drops to the lowest at a few points. */
    STRATEGY_STARVES, /* One thread drops at one point, and the others sample. */
    STRATEGY_HOLDS,   /* Every thread drops at one site, or one instruction. */
};

struct strategy {
    uint32_t kind, samples_too;
    uint32_t main_runs_on; /* until it first blocks */
    uint32_t countdown;    /* of points, or of new ones, until the next drop */
    uint32_t drops_left, spacing;
    uint32_t victim, held;
    uint32_t exits_last;       /* A process ends only when its other threads can do no more. */
    uint32_t waiter, releaser; /* The last thread to be held, and one that has what it awaits. */
    uint64_t lowest, timer_priority, stall_left, quantum;
    uint8_t seen_sites[POINT_KEYS / 8];
};

enum scheduled_state {
    SCHEDULED_RUNNABLE,
    SCHEDULED_CALLING,   /* the kernel, in its turn */
    SCHEDULED_IN_KERNEL, /* asleep there */
    SCHEDULED_WAITING,   /* on a futex or the clock, which we model */
    SCHEDULED_DYING,     /* with its process */
};

enum woken_by { WOKEN_BY_THREAD, WOKEN_BY_CLOCK, WOKEN_BY_SIGNAL };

/* Time is real while a thread awaits input from outside the run. */
enum outside { OUTSIDE_NOTHING, OUTSIDE_SIGNAL, OUTSIDE_INPUT };

struct scheduled {
    _Atomic uint32_t state, has_turn, has_arrived;
    uint32_t number, pid, tid;
    uint64_t priority, instructions;
    uint64_t deadline;     /* or 0 */
    uint64_t futex, since; /* its address, or 0; and its place in the queue */
    uint32_t bitset, expected;
    uint8_t is_private, woken_by;
    uint8_t outside; /* what may end its sleep in the kernel */
    uint8_t is_stopped;
    uint8_t comes_back; /* from the lowest priority, once another has the turn */
    /* Under a fixed plan: its next row, where that ends, and the last point that it met. */
    uint32_t turn, has_stop, point;
    uint64_t stop, visit, visited_at;
};

enum alarm_kind { ALARM_OF_PROCESS, ALARM_OF_FILE, ALARM_OF_TIMER };

struct virtual_alarm {
    uint64_t deadline, interval;
    uint32_t pid, kind;
    uint64_t id;          /* a timerfd, or a POSIX timer */
    uint32_t signal, tid; /* It goes to the process, if there is no thread. */
    uint64_t value;
};

struct kept_output {
    uint64_t size, hash;
    uint8_t last[KEPT_OUTPUT_BYTES]; /* a ring */
};

struct schedule {
    struct plan plan;
    uint32_t verdict;
    uint32_t has_left_trace;     /* which another run in these namespaces might see */
    uint32_t has_status, status; /* of an isolated run's program, as wait gives it */
    struct kept_output outputs[2];
    uint32_t opened_bytes;
    uint8_t opened[OPENED_BYTES]; /* paths, each with its NUL: what a recorded one may have read */
    struct switches_log made;
    struct survey survey;

    /* Init resets these between two runs. */
    uint64_t now; /* in nanoseconds since the start */
    uint64_t randomness, waits;
    struct strategy strategy;
    struct thread_switch last; /* the thread that had the last turn, as `from` */
    uint32_t turn, is_between_turns; /* of a fixed plan */
    _Atomic uint32_t running;  /* a thread's index, or NO_THREAD in the dispatcher's turn */
    _Atomic uint32_t bell;     /* the dispatcher's */
    _Atomic uint32_t started;  /* threads */
    uint32_t dispatcher;       /* its pid, unless it is init */
    uint32_t must_check_all, has_real_timers, has_sockets, has_socket_options;
    struct virtual_alarm alarms[MOST_ALARMS];
    uint32_t live_count, most_live;
    uint16_t order[MOST_SCHEDULED]; /* indexes: those of live threads by age, then free ones */
    struct scheduled threads[MOST_SCHEDULED];
};
