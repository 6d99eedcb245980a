/* What the engine is asked for, and what it gives out. layouts.py mirrors these structs. */
#pragma once

#include "wire.h"

struct position {
    uint32_t block, instruction;
};

enum { FUNCTION_ACTIVE = 1, FUNCTION_STOPS = 2, FUNCTION_WATCHED = 4, FUNCTION_PARKS = 8 };
enum { FUNCTION_GENERATED = 16 }; /* by a JIT, which gave it a name */

struct function {
    uint64_t calls, self, total;
    uint64_t flags;
};

/* How often a function called a watched one, and what that cost. */
struct caller {
    uint64_t calls, total;
};

struct call_site {
    uint64_t calls, total;
    struct position position;
    uint32_t caller, callee;
};

struct node {
    uint64_t calls, self;
    uint32_t parent, function;
};

/* Instructions of a block that ran once more, or once less, than the whole of it. */
struct partial_run {
    uint32_t id; /* the block's */
    uint16_t first, end;
    int32_t runs;
};

struct slice {
    uint64_t start, end;
    uint64_t serial;       /* in the order of their ends */
    uint64_t instructions; /* that ran on its stack meanwhile; not known for a syscall */
    uint32_t name;   /* a function, or a syscall's number */
    uint32_t context;
    uint16_t depth, flags;
    uint32_t signal;
};

struct stack_entry {
    struct position position;
    uint32_t function;
    uint16_t flags, signal;
};

struct syscall {
    uint64_t serial, start, end;
    uint64_t arguments[6];
    int64_t result;
    uint32_t number, has_returned;
    uint32_t process_image, pid, tid;
    uint32_t data, data_words, stack, stack_depth;
    uint32_t fibre; /* its context's id, or 0 on the thread's own stack */
};

enum ending { STILL_RUNNING, ENDED_RUNNING, ENDED_IN_SYSCALL, ENDED_BY_SIGNAL, ENDED_BY_GAP };

struct thread_end {
    uint64_t start, end, instructions, hash;
    uint32_t process_image, pid, tid;
    uint32_t ending, syscall, stack, stack_depth, cpu;
};

struct context_info {
    uint32_t id, process_image, pid, tid, is_fibre;
};

struct wall_time {
    uint64_t time, host_ns;
    uint32_t tid, unused;
};

/* With INSPECT_STEPS, more than accesses stand among them. layouts.py explains each. */
enum step_kind { STEP_LOAD, STEP_STORE, STEP_REPLACES, STEP_FORGETS, STEP_STAMP, STEP_IDLE_STAMP };

#define SIGNAL_FRAME 0xffffff00u

struct memory_access {
    uint64_t time, address, value;
    struct position position;
    uint32_t process_image, tid;
    uint32_t syscall; /* the one that stored it, if any; or SIGNAL_FRAME plus a signal */
    uint8_t size, is_store, has_value, kind;
    uint32_t stream;
};

/* Besides a memory_change_kind: the process image ran code of a placement, or forked another
 * process image. */
enum { NOTE_PLACEMENT = 16, NOTE_FORK };

struct memory_note {
    uint64_t time, first, second;
    uint32_t process_image, kind;
};

enum { INSPECT_RUNS = 1, INSPECT_MOMENT = 2, INSPECT_STEPS = 4 };

/* Instructions that ran in a row. */
struct block_run {
    uint64_t time;
    struct position position;
    uint32_t process_image, tid;
    uint32_t accesses;   /* how many of the next ones are its */
    uint16_t count;
    uint8_t is_resumed; /* it was given before, and only brings accesses that came late */
};

struct seen_stack {
    uint32_t process_image, pid, tid, syscall, first, depth, cpu;
};

enum kernel_event_kind { EVENT_RUNS, EVENT_LEAVES, EVENT_WAKES, EVENT_PROBE, EVENT_PROBE_END };

struct kernel_event {
    uint64_t time, values[PROBE_VALUES];
    uint32_t process_image, tid;
    uint16_t cpu, kind, detail, unused;
};

struct options {
    uint64_t from, to; /* the window for slices, syscalls and accesses */
    uint64_t shortest; /* slices below this length are only kept in the tail */
    uint64_t tail;     /* how many of the last slices to keep: 0 or a power of two */
    uint64_t pins;     /* how many slices may yet be pinned by the syscalls beneath them */
    uint64_t fold_depth, tree_nodes;
    uint8_t slices, syscalls, syscall_stacks, wall_times, accesses, fingerprint;
    uint8_t block_counts, call_sites;
    uint8_t heeds_requests; /* stop at a GAP_ASKS_START or GAP_ASKS_STOP */
    uint8_t clips_counts; /* functions, nodes and call sites count only what is in the window */
    uint8_t memory_notes, placements;
    uint8_t thread_stacks; /* with each thread's end */
};

struct totals {
    uint64_t time;  /* the latest of any thread */
    uint64_t floor; /* but for wakes (waits.c), nothing that is still to come lies before it */
    uint64_t instructions, uncertain_instructions, guessed_frames, gaps, slices;
    uint64_t stack_corrections; /* syscalls at which the computed stack pointer was off */
    uint64_t switches, blind_threads, tree_is_cut, is_damaged;
};
