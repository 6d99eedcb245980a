/* The replay engine: from block ids to call stacks.
 *
 * A stream runs one thread at a time. A thread has a clock and runs on one context at a time. A
 * context is one stack of frames: the thread's own, or a fibre's.
 *
 *   engine.c      setting up, and handing out results
 *   events.c      the records other than blocks
 *   phrases.c     the loop over phrases
 *   blocks.c      the loop over single blocks
 *   moves.h       the short ways through the commonest transfers
 *   transfers.c   what a call, return or jump does to the frames
 *   switches.c    what a new stack pointer does: unwinding, and fibres
 *   fibres.c      making fibres, and following stacks that move
 *   signals.c     interruptions, and their ends
 *   traps.c       a whole machine's traps, and the frames of privileged code
 *   ways.c        the waymarks that each thread passes, for comparing runs
 *   tasks.c       a kernel's tasks on its CPUs
 *   contexts.c    making, finding and closing threads and contexts
 *   frames.h      pushing and popping, and the counts that go with it
 *   outputs.c     slices, call trees, stacks and syscalls
 *   block_counts.c  how often each block ran
 *   call_graph.c  calls by their sites
 *   pauses.c      going on after the program stopped its recording
 *   memory.c      accesses, and what else is known of memory
 *   inspection.c  single blocks, and stacks at a moment
 *   limits.c      how large stacks may grow
 *   checkpoint.c  saved state */
#pragma once

#include "native.h"
#include "outputs.h"
#include "ways.h"
#include "wire.h"

#define NO_BLOCK UINT32_MAX
#define NO_FUNCTION UINT32_MAX
#define UNCLAIMED UINT32_MAX /* the thread id of a forked child that has not run yet */

enum { MAX_SIGNAL = 64, MAX_STREAMS = 1 << 16, MAX_BLOCK_INSTRUCTIONS = 512 };

/* A whole machine's recording starts with functions that only name frames. */
enum { NAMED_SYSCALLS = 512 }; /* One more stands for all higher numbers. */
enum {
    STAND_IN_UNTRACED, /* the callers of a task that began before tracing did */
    STAND_IN_INTERRUPT,
    STAND_IN_EXCEPTION,
    STAND_IN_SYSCALLS,
    STAND_INS = STAND_IN_SYSCALLS + NAMED_SYSCALLS + 1,
};

enum exit_kind { EXIT_PLAIN, EXIT_CALL, EXIT_RETURN, EXIT_JUMP };
enum {
    EXIT_KIND = 3,
    EXIT_SPLIT = 4,   /* the block runs on into another function */
    EXIT_RETIRED = 8, /* thread.pending already says how the last block ended */
    EXIT_SIGNAL = 16, /* as a pending exit: a handler is about to start */
};

enum {
    BLOCK_ENTRY = 1,
    BLOCK_STUB = 2,
    BLOCK_NAMED = 4,
    BLOCK_UNBOUNDED = 8,
    BLOCK_SECOND_SET = 16, /* for the disassembler */
    BLOCK_JOINS = 32, /* the entry of a function that waits for a thread's end */
    BLOCK_KERNEL = 64,
};

struct block {
    uint64_t address;
    uint32_t region; /* a jump between blocks of one region cannot be a tail call */
    int32_t stack_delta;
    uint16_t instructions, size;
    uint8_t exit, flags;
    uint16_t tail_instructions; /* with EXIT_SPLIT: how many belong to tail_function */
    uint32_t function, tail_function;
    uint32_t code; /* where its instructions' lengths, then their bytes, start in the pool */
    uint32_t placement;
};

/* What the loop needs of a block that neither ends nor starts a transfer. */
struct step {
    uint64_t advance; /* stack_delta in the high half, instructions in the low */
    uint32_t in, out; /* there is a transfer where one's `out` is not the next one's `in` */
};

struct transfer {
    uint64_t advance; /* as in struct step, from the start of a run of blocks */
    uint32_t from, to;
};

enum move_kind { MOVE_OTHER, MOVE_CALL, MOVE_RETURN, MOVE_JUMP, MOVE_TAIL_CALL };

/* A transfer, with all that it needs of its two blocks. */
struct move {
    struct transfer transfer;
    uint64_t address; /* where it leads; for a call, where it will return to */
    uint32_t function, region, stub_instructions;
    uint16_t last_instruction;
    uint8_t kind;
    uint8_t through_stub : 1, may_be_nameless_part : 1;
};

struct phrase {
    uint64_t advance; /* these three as in struct step */
    uint32_t in, out;
    uint32_t first_move, end_move;
    uint32_t follows, last; /* the block that its first move comes from, and its own last one */
    uint32_t first_block, length, last_runner;
    uint64_t runs; /* that its blocks' counts lack so far */
};

/* Appends some instructions to a fingerprint: hash * power + value, modulo 2^61 - 1. */
struct hash_step {
    int64_t power_times_8, value; /* both residues are the ones nearest to 0 */
};

/* Reduces only so far that it cannot overflow. */
INLINE int64_t hash_append(int64_t hash, struct hash_step step)
{
    __int128 product = (__int128)hash * step.power_times_8;
    return (int64_t)(product >> 64) + (int64_t)(((uint64_t)product >> 3) + step.value);
}

INLINE struct hash_step hash_step_of(uint64_t value)
{
    return (struct hash_step){8 * 0x0c4f5a1d92b7e36bll, value >> 4};
}

/* The keys that a phrase gives after its first `head` blocks (ways.c). */
struct phrase_way {
    struct hash_step step;
    uint64_t sum;
    uint32_t keys, after_last, head;
    bool has_own;
};

#define NO_REGION UINT32_MAX

/* ---- State. These structs are stored in checkpoints as they are. ---- */

enum {
    FRAME_GUESSED = 1,
    FRAME_SIGNAL = 2,  /* entered by an interruption, not by a call */
    FRAME_VISITOR = 4, /* a function that runs on a stack other than its own */
    FRAME_FOLDED = 8,  /* slices only: stands for all deeper frames */
    FRAME_SYSCALL = 16,    /* on a frame: a syscall's slice is given out in its stead */
    FRAME_BEGUN = 32,      /* its start was given out before */
    FRAME_UNFINISHED = 64, /* slices only: gives out just the start */
    FRAME_PINNED = 128,    /* its slice is wanted however short it is */
    FRAME_OUTERMOST = 256, /* the function's first activation on this stack */
    FRAME_JOINING = 512,   /* it began at a BLOCK_JOINS */
    FRAME_PROBED = 1024,   /* its end is a kernel event */
    FRAME_CALLED = 2048,   /* it counts as a call: it was neither inherited nor found */
    FRAME_LASTING = FRAME_GUESSED | FRAME_SIGNAL | FRAME_VISITOR | FRAME_JOINING,
};

struct frame {
    uint64_t return_address;
    uint64_t sp;    /* the caller's, before the call and after the return */
    uint64_t start; /* on the time axis */
    uint64_t mark;  /* the context's instruction count at that time */
    struct position caller;
    uint32_t function, region;
    uint16_t flags, signal;
    uint32_t previous_outermost, node, unused;
};

/* A transfer of control whose target is not known yet. */
struct pending {
    uint64_t sp;        /* after a call: as in the frame that it will push */
    uint64_t sp_before; /* with `moved`: where the stack pointer was */
    struct position from;
    uint8_t exit, moved, through_stub, after_sigreturn;
    uint32_t unused;
};

struct interruption {
    struct pending pending;
    struct place place;
    uint32_t depth; /* of the handler's frame */
    uint16_t signal;
    uint8_t trap, in_user; /* 1 + its trap_kind, or 0 for a signal; the mode that it interrupted */
};

struct context_state {
    uint64_t executed; /* up to date while it is parked */
    uint64_t left_at, sp;
    uint64_t owner; /* as in struct stack, when the fibre started */
    uint32_t id, scope, pid, tid;
    uint32_t is_fibre;
    uint8_t has_moved, has_returned; /* its stack, and its first function */
    uint8_t may_be_mixed_up, unused; /* with another that was taken to have moved */
};

enum pause { RUNNING, PAUSED, RETURNED_FROM_SIGNAL };
enum in_syscall { IN_NO_SYSCALL, IN_WAITING_SYSCALL, IN_LEAVING_SYSCALL, IN_TRACED_SYSCALL };

struct thread_state {
    uint64_t clock, sp, owner;
    uint64_t syscall_start;
    struct pending pending;
    struct place pause_place;
    struct syscall_entry syscall;
    struct task task;
    uint32_t last_block;
    uint32_t last_parked; /* a context's id */
    uint8_t exit, pause, has_registers, in_syscall;
    uint16_t cpu; /* from 1; 0 while the kernel has it on none */
    uint8_t is_system, in_user, has_seen_kernel, opens_probe;
    uint8_t is_aside; /* asleep, or on a vCPU that waits for its turn */
};

/* ---- State that is rebuilt from the above ---- */

struct context {
    struct context_state state;
    VECTOR(struct frame) frames;
    VECTOR(struct interruption) interruptions;
    uint64_t accounted; /* instructions that some function's `self` already has */
    uint64_t clipped;   /* of those, how many lay outside the window */
    uint64_t high;      /* its key in engine.contexts */
    uint32_t last_outermost;
    struct thread *runner;
};

struct thread {
    struct thread_state state;
    struct context *context, *home;
    VECTOR(uint32_t) syscall_data;
    uint64_t bias;         /* clock minus the context's instruction count */
    uint64_t start, waited;
    uint64_t sp_before;    /* with sp_was_off: what the last piece of evidence replaced */
    bool sp_was_off;
    bool was_corrected;    /* at the last syscall, which totals.stack_corrections counted */
    bool is_past_moment;   /* this and the next: see inspection.c */
    uint16_t cpu_last_seen;
    int64_t hash, hash_before;
    struct way_state way;
};

struct engine {
    struct options options;
    struct totals totals;
    VECTOR(struct block) blocks;
    VECTOR(struct step) steps;
    VECTOR(struct hash_step) hash_steps;
    VECTOR(uint8_t) code;
    VECTOR(struct function) functions;
    VECTOR(struct phrase) phrases;
    VECTOR(uint32_t) phrase_blocks;
    VECTOR(struct move) moves;

    uint64_t published; /* the latest time at any stamp */
    uint64_t ended_instructions;
    uint32_t stream, next_context, stops, watches;
    VECTOR(struct thread *) streams;
    VECTOR(struct thread *) threads;
    VECTOR(struct context *) contexts; /* by scope, then by the top of the stack */
    struct context *loaded;            /* whose functions are marked active */

    VECTOR(struct caller) callers;
    VECTOR(uint64_t) block_runs;
    VECTOR(struct partial_run) partial_runs;
    VECTOR(struct call_site) call_sites;
    VECTOR(uint32_t) site_index;
    VECTOR(uint32_t) tree_roots; /* a node for each scope */
    VECTOR(struct node) nodes;
    VECTOR(uint32_t) node_index;
    VECTOR(struct slice) slices;
    VECTOR(struct slice) tail;
    VECTOR(struct syscall) syscalls;
    VECTOR(uint32_t) syscall_data;
    VECTOR(struct stack_entry) syscall_stacks;
    VECTOR(struct thread_end) thread_ends;
    VECTOR(struct stack_entry) thread_stacks;
    VECTOR(struct context_info) new_contexts;
    VECTOR(struct wall_time) wall_times;
    VECTOR(struct memory_access) accesses;
    VECTOR(struct memory_note) memory_notes;
    VECTOR(uint32_t) last_runners; /* by block: a scope */
    VECTOR(struct block_run) runs;
    VECTOR(struct seen_stack) seen_stacks;
    VECTOR(struct stack_entry) seen_frames;
    VECTOR(struct kernel_event) kernel_events;
    VECTOR(uint8_t) saved;
    VECTOR(uint8_t) spliced_state;

    VECTOR(struct waymark) waymarks;
    VECTOR(struct phrase_way) phrase_ways;
    VECTOR(struct way_key) way_keys;
    struct way_focus way_focus;
    bool way_has_stopped;
    uint64_t way_events_kept;
    VECTOR(struct way) ways; /* one for each of thread_ends */
    VECTOR(struct way_event) way_events;
    VECTOR(uint64_t) site_totals; /* by block: what the calls at its end cost */
};

/* blocks.c. Runs until a record comes, or a function at which to stop. */
const uint32_t *run_blocks(struct engine *, struct thread *, const uint32_t *, const uint32_t *end);

/* phrases.c */
bool define_phrase(struct engine *, const uint32_t *record);
const uint32_t *run_phrases(struct engine *, struct thread *, const uint32_t *, const uint32_t *end);
void count_phrases(struct engine *);

INLINE const uint32_t *blocks_of(const struct engine *engine, const struct phrase *phrase)
{
    return engine->phrase_blocks.items + phrase->first_block;
}

/* block_counts.c */
bool is_clear_of_edges(const struct engine *, const struct thread *, size_t blocks);
void count_blocks(struct engine *, const struct thread *, const uint32_t *, const uint32_t *end);
void uncount_rest(struct engine *, const struct thread *, uint32_t executed);

/* pauses.c, and checkpoint.c */
bool on_pause_record(struct engine *, const uint32_t *record);
API bool engine_restore(struct engine *, const uint8_t *state, size_t size);

INLINE bool is_request(uint32_t word)
{
    return word == HEADER(REC_GAP, GAP_ASKS_START, 0) || word == HEADER(REC_GAP, GAP_ASKS_STOP, 0);
}

/* limits.c */
enum { MOST_THREADS = 1 << 16 };
enum { STACK_ENTRIES_AT_ONCE = 1 << 20 }; /* A run ends early once it has given out so many. */
bool is_too_deep(const struct context *);
bool has_room_for_copy(const struct engine *, const struct context *);

/* call_graph.c */
void count_call_site(struct engine *, const struct frame *, uint64_t cost);
uint32_t tree_root(const struct engine *, uint32_t scope);

/* transfers.c */
void retire_block(struct engine *, struct thread *);
void cut_block(struct engine *, struct thread *, uint32_t executed);
bool find_instruction(const struct engine *, const struct block *, uint64_t pc, uint32_t *index);
void replace_frame(struct engine *, struct thread *, uint32_t function, uint32_t region,
                   bool is_call);
void land(struct engine *, struct thread *, const struct block *);

/* switches.c. True if the landing needs no more than a check of the top frame's function. */
bool follow_stack_pointer(struct engine *, struct thread *, const struct block *);
void unwind_by_address(struct engine *, struct thread *, const struct block *);

/* fibres.c */
enum { SLACK = 256 }; /* what a switch routine may push or pop around the switch itself */
void switch_to(struct engine *, struct thread *, struct context *);
void start_fibre(struct engine *, struct thread *, uint64_t high);
bool resume_moved_stack(struct engine *, struct thread *, const struct block *);

/* signals.c */
void on_pause(struct engine *, struct thread *, struct place);
void on_stack(struct engine *, struct thread *, struct stack, unsigned reasons);
void finish_return(struct engine *, struct thread *, struct place);
void go_on(struct engine *, struct thread *, uint64_t sp, uint32_t signal);
void on_sigreturn(struct engine *, struct thread *);
void set_stack_pointer(struct thread *, uint64_t sp);
bool end_injected_call(struct engine *, struct thread *, const struct block *);

/* traps.c */
void on_trap(struct engine *, struct thread *, struct place, enum trap_kind);
void on_resume(struct engine *, struct thread *, struct resume, unsigned detail);
/* The outermost of the traps that the context is in, or NULL. */
struct interruption *trap_from_user(const struct context *);
unsigned end_trap(struct engine *, struct thread *, const struct interruption *);
void forget_callers(struct engine *, struct thread *);
void push_orphan(struct engine *, struct thread *, const struct block *);
void land_privileged(struct engine *, struct thread *, const struct block *);

/* tasks.c */
void start_task(struct engine *, struct thread *, unsigned detail);
void run_task(struct engine *, struct thread *, struct thread *before, unsigned cpu);
void on_switch(struct engine *, struct thread *, uint32_t state, unsigned detail);
void on_probe(struct engine *, struct thread *, struct probe_values, unsigned hook);
void output_kernel_event(struct engine *, const struct thread *, enum kernel_event_kind,
                         unsigned detail, struct probe_values);

/* contexts.c */
struct thread *thread_new(struct engine *, struct task);
void thread_give_home(struct engine *, struct thread *, uint64_t high);
void thread_wait_until(struct engine *, struct thread *, uint64_t time);
void thread_fork(struct engine *, struct thread *parent, uint32_t scope);
void thread_close(struct engine *, struct thread *, enum ending);
struct context *context_new(struct engine *, const struct thread *, uint64_t high, bool is_fibre);
void context_announce(struct engine *, const struct context *);
size_t context_search(const struct engine *, uint32_t scope, uint64_t high);
void context_set_high(struct engine *, struct context *, uint64_t high);
void context_load(struct engine *, struct context *);
void context_park(struct thread *, uint64_t sp);
void context_resume(struct engine *, struct thread *, struct context *);
void context_close(struct engine *, struct context *);
void inherit_frames(struct engine *, struct thread *, const struct frame *, size_t count);
void unwind(struct engine *, struct thread *, size_t depth);
void close_everything(struct engine *, enum ending);
void forget_everything(struct engine *);

INLINE uint64_t thread_instructions(const struct thread *thread)
{
    return thread->state.clock - thread->start - thread->waited;
}

/* Such a thread goes on no earlier than the latest time that any has published. */
INLINE bool is_waiting(const struct thread_state *state)
{
    return state->in_syscall == IN_WAITING_SYSCALL || state->is_aside;
}

/* outputs.c */
uint32_t tree_child(struct engine *, uint32_t parent, uint32_t function);
void output_syscall(struct engine *, struct thread *, const int64_t *result);
void output_thread_end(struct engine *, struct thread *, enum ending);
/* Outermost first. Each frame is at the last instruction that it ran. */
void describe_stack(const struct thread *, struct stack_entry *);

/* events.c */
API size_t engine_run(struct engine *, const uint32_t *words, size_t count, size_t enough);

/* memory.c */
void on_access(struct engine *, const struct thread *, uint32_t detail, struct access);
void output_memory_note(struct engine *, const struct thread *, unsigned kind, struct memory_change);
void note_placements(struct engine *, const struct thread *, const uint32_t *, const uint32_t *end);

/* ways.c */
const uint32_t *follow_way(struct engine *, struct thread *, const uint32_t *, const uint32_t *end);
struct phrase_way plan_way(const struct engine *, const uint32_t *ids, uint32_t length);
const uint32_t *follow_phrases(const struct engine *, struct thread *, const uint32_t *,
                               const uint32_t *end);
struct way way_result(const struct thread *);
void way_cut(const struct engine *, struct thread *);

/* fingerprint.c */
struct hash_step hash_instructions(const struct engine *, const struct block *, uint32_t count);
/* The one step that appends as much as `count` others, which take 0 to `hash`. */
struct hash_step hash_step_for(int64_t hash, uint64_t count);
uint64_t hash_result(int64_t hash);
