/* The replay engine: from block ids to call stacks.
 *
 * A stream runs one thread at a time. A thread has a clock and runs on one context at a time. A
 * context is one stack of frames: the thread's own, or a fibre's.
 *
 *   code.h        blocks and phrases
 *   state.h       frames, and the rest of what checkpoints store
 *   engine.c      setting up, and handing out results
 *   events.c      the records other than blocks
 *   phrases.c     the loop over phrases
 *   blocks.c      the loop over single blocks
 *   moves.h       the short ways through the commonest transfers
 *   transfers.c   what a call, return or jump does to the frames
 *   switches.c    what a new stack pointer does: unwinding, and fibres
 *   fibres.c      making fibres, and following stacks that move
 *   borrowing.c   calls that run on another stack than their caller's
 *   copies.c      fibres that take turns on one stack, by copying it
 *   signals.c     interruptions, and their ends
 *   traps.c       a whole machine's traps, and the frames of privileged code
 *   ways.c        the sync points that each thread passes, for comparing runs
 *   waits.c       how far a clock jumps when its thread has waited for another
 *   tasks.c       a kernel's tasks on its CPUs
 *   contexts.c    making, finding and closing threads and contexts
 *   frames.h      pushing and popping, and the counts that go with it
 *   outputs.c     slices, call trees, stacks and syscalls
 *   block_counts.c  how often each block ran
 *   call_graph.c  calls by their sites
 *   pauses.c      going on after the program stopped its recording
 *   memory.c      accesses, and what else is known of memory
 *   inspection.c  single blocks, and stacks at a moment
 *   limits.c      how large stacks may grow, and how long a call may take
 *   checkpoint.c  saving and restoring the state
 *   saved.h       the sections that it is saved in
 *   version_1.c   checkpoints from before there were sections */
#pragma once

#include "code.h"
#include "outputs.h"
#include "saved.h"
#include "paths.h"

enum { MAX_SIGNAL = 64, MAX_STREAMS = 1 << 16, CHANNEL_BITS = 16 };

struct context {
    struct context_state state;
    VECTOR(struct frame) frames;
    VECTOR(struct interruption) interruptions;
    VECTOR(struct borrowing) borrowings;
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
    VECTOR(uint32_t) return_sites; /* see switches.c */
    uint32_t blocks_in_sites;

    uint64_t published; /* the latest time at any stamp */
    uint64_t latest;    /* no thread but the running one is past this time */
    uint64_t earliest_wake;
    struct broad_posts broad_posts;
    VECTOR(uint64_t) post_times; /* by a channel's hash */
    uint64_t effort;    /* see spend() */
    size_t deepest;     /* about the most frames that a context has had */
    uint64_t ended_instructions;
    uint32_t stream, next_context, stops, watches;
    VECTOR(struct thread *) streams;
    VECTOR(struct thread *) threads;
    VECTOR(struct context *) contexts; /* by process image, then by the top of the stack */
    struct context *loaded;            /* whose functions are marked active */

    VECTOR(struct caller) callers;
    VECTOR(uint64_t) block_runs;
    VECTOR(struct partial_run) partial_runs;
    VECTOR(struct call_site) call_sites;
    VECTOR(uint32_t) site_index;
    VECTOR(uint32_t) tree_roots; /* a node for each process image */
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
    VECTOR(uint32_t) last_runners; /* by block: a process image */
    VECTOR(struct block_run) runs;
    VECTOR(struct seen_stack) seen_stacks;
    VECTOR(struct stack_entry) seen_frames;
    VECTOR(struct kernel_event) kernel_events;
    byte_vector saved;
    VECTOR(uint8_t) spliced_state;

    VECTOR(struct sync_point) sync_points;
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
const uint32_t *run_phrases(struct engine *, struct thread *, const uint32_t *,
                            const uint32_t *end);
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
API bool engine_restore(struct engine *, const uint8_t *state, size_t size, uint64_t earliest_wake);

INLINE bool is_request(uint32_t word)
{
    return word == HEADER(REC_GAP, GAP_ASKS_START, 0) || word == HEADER(REC_GAP, GAP_ASKS_STOP, 0);
}

/* limits.c */
enum { MOST_THREADS = 1 << 16 };
enum { STACK_ENTRIES_AT_ONCE = 1 << 20 }; /* A run ends early once it has given out so many. */
bool is_too_deep(const struct context *);
bool has_room_for_copy(struct engine *, const struct context *);
uint64_t effort_at_break(const struct engine *, size_t enough);
const uint32_t *stride_end(struct engine *, const uint32_t *, const uint32_t *end,
                           size_t blocks_each);

/* Most events take a constant time. Any that looks through frames, contexts or threads says here
 * through how many, so that a replay can pause between such events, and refuse too many. */
INLINE void spend(struct engine *engine, uint64_t items)
{
    engine->effort += items;
}

INLINE void note_depth(struct engine *engine, const struct context *context)
{
    engine->deepest = MAX(engine->deepest, context->frames.count + context->interruptions.count);
}

/* call_graph.c */
void count_call_site(struct engine *, const struct frame *, uint64_t cost);
uint32_t tree_root(const struct engine *, uint32_t process_image);

/* transfers.c */
void retire_block(struct engine *, struct thread *);
void cut_block(struct engine *, struct thread *, uint32_t executed);
bool find_instruction(const struct engine *, const struct block *, uint64_t pc, uint32_t *index);
void replace_frame(struct engine *, struct thread *, uint32_t function, uint32_t region,
                   bool is_call);
void land(struct engine *, struct thread *, const struct block *);

/* switches.c. True if the landing needs no more than a check of the top frame's function. */
bool follow_stack_pointer(struct engine *, struct thread *, const struct block *);
/* The borrowing by which a fibre's top frames are on its thread's own stack, or NULL. */
const struct borrowing *visit_of(struct engine *, const struct thread *);
/* Whether compiled code goes on here after a call, as it does after setjmp. */
bool is_continuation(struct engine *, const struct block *);
void unwind_by_address(struct engine *, struct thread *, const struct block *);
/* The frame that goes on if control arrives at this block with the thread's stack pointer. */
uint32_t landing_frame(struct engine *, const struct thread *, const struct context *,
                       uint64_t last_sp, const struct block *);

enum { NEARBY_CONTEXTS = 16 }; /* Stacks may lie inside one another's frames. */
struct candidates {
    struct context *contexts[NEARBY_CONTEXTS + 1];
    size_t count;
};
/* Parked contexts whose stack holds `sp`, innermost first. */
struct candidates parked_around(const struct engine *, const struct thread *, uint64_t sp);

/* copies.c. A covered context's key is this, plus the stack pointer of its top frame. */
#define COVERED (6ull << 60)
#define COVERED_END (7ull << 60)
void cover(struct engine *, struct context *);
bool is_one_of_many_alike(struct engine *, const struct context *);
void on_stack_print(struct engine *, struct thread *, const struct stack_print *, unsigned kind);
bool resume_copy(struct engine *, struct thread *, const struct block *);
bool start_above_copy(struct engine *, struct thread *, const struct block *);
/* Whether the new stack holds the return address of a frame that reaches down to `low`. */
enum sighting { OUT_OF_SIGHT, SEEN, MISSING };
enum sighting sight_frame(const struct thread *, const struct frame *, uint64_t low);
void check_frames(struct engine *, struct thread *);

INLINE bool is_covered(const struct context *context)
{
    return context->high >= COVERED && context->high < COVERED_END;
}

/* fibres.c */
enum { SLACK = 256 }; /* what a switch routine may push or pop around the switch itself */
enum { SMALLEST_STACK = 2048 };
enum { LARGEST_DROP = 1 << 20 }; /* how far a frame is thought to grow by a plain move */
void vacate_stack(struct engine *, const struct context *heir, uint64_t high);
void move_frames(struct engine *, struct context *, size_t first, size_t end, uint64_t distance);
bool have_same_calls(struct engine *, const struct context *, const struct context *);
void mark_guesses(struct engine *, struct context *, size_t first, size_t end);
void switch_to(struct engine *, struct thread *, struct context *);
void start_fibre(struct engine *, struct thread *, uint64_t high);
bool resume_moved_stack(struct engine *, struct thread *, const struct block *);
bool resume_moved_lender(struct engine *, struct thread *, const struct block *);

/* borrowing.c */
struct borrowing *last_borrowing(struct context *);
struct borrowing *top_borrowing(struct context *); /* that of the top frame */
uint64_t top_stack_high(struct context *);
void borrow_stack(struct thread *, uint64_t high);
void return_stack(struct thread *, uint64_t sp); /* if that lies on the top frame's own */
/* Unwinds to the frame at `depth`. `last_sp` is where the frames above it were left. */
void land_in_frame(struct engine *, struct thread *, size_t depth, uint64_t last_sp);
/* Resumes a fibre under the top frame, if it was parked by an effect. */
bool nest_fibre(struct engine *, struct thread *, struct context *);
/* Parks the lender, for another thread to resume. This one goes on in the borrowed frames alone. */
void evict_borrower(struct engine *, struct thread *, struct borrowing);
/* Moves the stack of the last borrower. */
void move_lenders_stack(struct engine *, struct context *, uint64_t distance);

/* A stack may be borrowed back, as when C calls back into Go. It then goes on where it left off,
 * as it does after a frame that only grew. */
INLINE bool goes_on_from(uint64_t high, const struct borrowing *earlier)
{
    return earlier->low + SLACK - high < LARGEST_DROP;
}

/* signals.c */
void note_move(struct thread *, unsigned how, uint64_t sp_before);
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
struct interruption *trap_from_user(struct engine *, const struct context *);
void end_trap(struct engine *, struct thread *, const struct interruption *);
void forget_callers(struct engine *, struct thread *);
void push_orphan(struct engine *, struct thread *, const struct block *);
void land_privileged(struct engine *, struct thread *, const struct block *);

/* waits.c */
void on_post(struct engine *, struct thread *, enum channel_kind, uint64_t id);
void on_await(struct engine *, struct thread *, enum channel_kind, uint64_t id);
void post_end(struct engine *, struct thread *);
void set_post_time(struct engine *, size_t place, uint64_t time);
uint64_t time_of_process(struct engine *, uint32_t pid);
void start_clock(struct engine *, struct thread *);
struct frame *join_under_way(const struct context *);
void wait_for_ended_siblings(struct engine *, struct thread *);
void note_wake(struct engine *, const struct thread *);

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
void thread_fork(struct engine *, struct thread *parent, uint32_t process_image);
void thread_close(struct engine *, struct thread *, enum ending);
struct context *context_new(struct engine *, const struct thread *, uint64_t high, bool is_fibre);
void context_announce(struct engine *, const struct context *);
void context_wake(struct engine *, struct context *);
size_t context_search(const struct engine *, uint32_t process_image, uint64_t high);
void context_set_high(struct engine *, struct context *, uint64_t high);
void context_load(struct engine *, struct context *);
void context_park(struct thread *, uint64_t sp);
void context_resume(struct engine *, struct thread *, struct context *);
void context_close(struct engine *, struct context *);
void inherit_frames(struct engine *, struct thread *, const struct frame *, size_t count);
void unwind(struct engine *, struct thread *, size_t depth);
void close_everything(struct engine *, enum ending);
void forget_everything(struct engine *);

INLINE struct thread *current_thread(const struct engine *engine)
{
    return engine->stream < engine->streams.count ? engine->streams.items[engine->stream] : NULL;
}

/* No thread can be moved past this time by waiting for another. */
INLINE uint64_t latest_clock(const struct engine *engine)
{
    const struct thread *thread = current_thread(engine);
    return MAX(MAX(engine->published, engine->latest), thread ? thread->state.clock : 0);
}

INLINE uint64_t thread_instructions(const struct thread *thread)
{
    return thread->state.clock - thread->start - thread->waited;
}

/* Such a thread goes on at the latest time that any has published, or else see note_wake(). */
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
void output_memory_note(struct engine *, const struct thread *, unsigned kind,
                        struct memory_change);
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
