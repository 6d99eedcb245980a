/* What the stack machine's files offer one another, which observers do not need. A file calls only
 * those that come before it here. transfers.c, after traps.c, is called by the loops alone. */
#pragma once

#include "frames.h"

/* contexts.c: making, finding and closing contexts */
void thread_wait_until(struct engine *, struct thread *, uint64_t time);
struct context *context_new(struct engine *, const struct thread *, uint64_t high, bool is_fibre);
void context_announce(struct engine *, const struct context *);
void context_wake(struct engine *, struct context *);
size_t context_search(const struct engine *, uint32_t process_image, uint64_t high);
void context_set_high(struct engine *, struct context *, uint64_t high);
void context_load(struct engine *, struct context *);
void context_park(struct thread *, uint64_t sp);
void context_resume(struct engine *, struct thread *, struct context *);
void context_close(struct engine *, struct context *);
void context_free(struct context *);
struct borrowing *last_borrowing(struct context *);
struct borrowing *top_borrowing(struct context *); /* that of the top frame */
uint64_t top_stack_high(struct context *);
void inherit_frames(struct engine *, struct thread *, const struct frame *, size_t count);
void unwind(struct engine *, struct thread *, size_t depth);

INLINE struct thread *current_thread(const struct engine *engine)
{
    return engine->stream < engine->streams.count ? engine->streams.items[engine->stream] : NULL;
}

/* Such a thread goes on at the latest time that any has published, or else see note_wake(). */
INLINE bool is_waiting(const struct thread_state *state)
{
    return state->in_syscall == IN_WAITING_SYSCALL || state->is_aside;
}

/* limits.c: how large stacks may grow, and how long a call may take */
enum { MOST_THREADS = 1 << 16 };
bool is_too_deep(const struct context *);
bool has_room_for_copy(struct engine *, const struct context *);
uint64_t effort_at_break(const struct engine *, size_t enough);
const uint32_t *stride_end(struct engine *, const uint32_t *, const uint32_t *end,
                           size_t blocks_each);

INLINE void note_depth(struct engine *engine, const struct context *context)
{
    engine->deepest = MAX(engine->deepest, context->frames.count + context->interruptions.count);
}

/* waits.c: how far a clock jumps when its thread has waited for another */
void on_post(struct engine *, struct thread *, enum channel_kind, uint64_t id);
void on_await(struct engine *, struct thread *, enum channel_kind, uint64_t id);
void post_end(struct engine *, struct thread *);
void set_post_time(struct engine *, size_t place, uint64_t time);
uint64_t time_of_process(struct engine *, uint32_t pid);
void start_clock(struct engine *, struct thread *);
struct frame *join_under_way(const struct context *);
void wait_for_ended_siblings(struct engine *, struct thread *);
void note_wake(struct engine *, const struct thread *);

/* retiring.c: the end of a block */
void retire_block(struct engine *, struct thread *);
void cut_block(struct engine *, struct thread *, uint32_t executed);
bool find_instruction(const struct engine *, const struct block *, uint64_t pc, uint32_t *index);

/* lookups.c: the frame or the context that a stack pointer lies in */
enum { SLACK = 256 }; /* what a switch routine may push or pop around the switch itself */
enum { SMALLEST_STACK = 2048 };
enum { LARGEST_DROP = 1 << 20 }; /* how far a frame is thought to grow by a plain move */
enum { PUSHED_ARGUMENTS = 16 };  /* no frame that calls setjmp is this small */
uint32_t frame_at(struct engine *, const struct context *, uint64_t floor, uint64_t sp);
uint32_t plain_frame_at(struct engine *, const struct context *, uint64_t last_sp, uint64_t sp);
uint32_t frame_to_visit(struct engine *, const struct thread *, uint64_t sp);
bool is_within_compiled_code(const struct engine *, const struct block *);
/* The borrowing by which a fibre's top frames are on its thread's own stack, or NULL. */
const struct borrowing *visit_of(struct engine *, const struct thread *);
/* Whether compiled code goes on here after a call, as it does after setjmp. */
bool is_continuation(struct engine *, const struct block *);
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

/* A covered context's key (copies.c) is this, plus the stack pointer of its top frame. */
#define COVERED (6ull << 60)
#define COVERED_END (7ull << 60)

INLINE bool is_covered(const struct context *context)
{
    return context->high >= COVERED && context->high < COVERED_END;
}

/* signals.c: interruptions, and their ends */
void note_move(struct thread *, unsigned how, uint64_t sp_before);
void on_pause(struct engine *, struct thread *, struct place);
void on_stack(struct engine *, struct thread *, struct stack, unsigned reasons);
void finish_return(struct engine *, struct thread *, struct place);
void go_on(struct engine *, struct thread *, uint64_t sp, uint32_t signal);
void on_sigreturn(struct engine *, struct thread *);
void set_stack_pointer(struct thread *, uint64_t sp);
bool end_injected_call(struct engine *, struct thread *, const struct block *);

/* borrowing.c: calls that run on another stack than their caller's */
void borrow_stack(struct thread *, uint64_t high);
void return_stack(struct thread *, uint64_t sp); /* if that lies on the top frame's own */
/* Unwinds to the frame at `depth`. `last_sp` is where the frames above it were left. */
void land_in_frame(struct engine *, struct thread *, size_t depth, uint64_t last_sp);
/* Resumes a fibre under the top frame, if it was parked by an effect. */
bool nest_fibre(struct engine *, struct thread *, struct context *);
/* Parks the lender, for another thread to resume. This one goes on in the borrowed frames alone. */
void evict_borrower(struct engine *, struct thread *, struct borrowing);
void move_frames(struct engine *, struct context *, size_t first, size_t end, uint64_t distance);
/* Moves the stack of the last borrower. */
void move_lenders_stack(struct engine *, struct context *, uint64_t distance);

/* A stack may be borrowed back, as when C calls back into Go. It then goes on where it left off,
 * as it does after a frame that only grew. */
INLINE bool goes_on_from(uint64_t high, const struct borrowing *earlier)
{
    return earlier->low + SLACK - high < LARGEST_DROP;
}

/* fibres.c: making fibres, and following stacks that move */
enum { FEW_COVERED = 64 };
uint64_t key_for(uint64_t sp);
void cover(struct engine *, struct context *);
void vacate_stack(struct engine *, const struct context *heir, uint64_t high);
bool have_same_calls(struct engine *, const struct context *, const struct context *);
void mark_guesses(struct engine *, struct context *, size_t first, size_t end);
void switch_to(struct engine *, struct thread *, struct context *);
void start_fibre(struct engine *, struct thread *, uint64_t high);
bool resume_moved_stack(struct engine *, struct thread *, const struct block *);
bool resume_moved_lender(struct engine *, struct thread *, const struct block *);

/* copies.c: fibres that take turns on one stack */
void on_stack_print(struct engine *, struct thread *, const struct stack_print *, unsigned kind);
bool resume_copy(struct engine *, struct thread *, const struct block *);
bool start_above_copy(struct engine *, struct thread *, const struct block *);
/* Whether the new stack holds the return address of a frame that reaches down to `low`. */
enum sighting { OUT_OF_SIGHT, SEEN, MISSING };
enum sighting sight_frame(const struct thread *, const struct frame *, uint64_t low);
void check_frames(struct engine *, struct thread *, size_t end, uint64_t low);

/* switches.c: what a new stack pointer does.
 * True if the landing needs no more than a check of the top frame's function. */
bool follow_stack_pointer(struct engine *, struct thread *, const struct block *);
void unwind_by_address(struct engine *, struct thread *, const struct block *);

/* traps.c: a whole machine's traps, and the frames of privileged code */
void on_trap(struct engine *, struct thread *, struct place, enum trap_kind);
void on_resume(struct engine *, struct thread *, struct resume, unsigned detail);
/* The outermost of the traps that the context is in, or NULL. */
struct interruption *trap_from_user(struct engine *, const struct context *);
void end_syscall(struct engine *, struct thread *, const int64_t *result);
void abandon_frames(struct engine *, struct thread *);
void forget_callers(struct engine *, struct thread *);
void push_orphan(struct engine *, struct thread *, const struct block *);
void land_privileged(struct engine *, struct thread *, const struct block *);

/* threads.c: making, forking and closing threads */
struct thread *thread_new(struct engine *, struct task);
void thread_give_home(struct engine *, struct thread *, uint64_t high);
void thread_fork(struct engine *, struct thread *parent, uint32_t process_image);
void thread_close(struct engine *, struct thread *, enum ending);
void close_everything(struct engine *, enum ending);
void forget_everything(struct engine *);

/* tasks.c: a kernel's tasks on its CPUs */
void start_task(struct engine *, struct thread *, unsigned detail);
void run_task(struct engine *, struct thread *, struct thread *before, unsigned cpu);
void on_switch(struct engine *, struct thread *, uint32_t state, unsigned detail);
void on_probe(struct engine *, struct thread *, struct probe_values, unsigned hook);

/* blocks.c: running single blocks, until a record comes, or a function at which to stop. */
const uint32_t *run_blocks(struct engine *, struct thread *, const uint32_t *, const uint32_t *end);
/* Whether observers need the next blocks one at a time. */
bool must_single_step(const struct engine *, const struct thread *, size_t blocks);

/* phrases.c: running phrases */
bool define_phrase(struct engine *, const uint32_t *record);
const uint32_t *run_phrases(struct engine *, struct thread *, const uint32_t *,
                            const uint32_t *end);

/* checkpoint.c: saving and restoring the state, in the sections of saved.h */
API bool engine_restore(struct engine *, const uint8_t *state, size_t size, uint64_t earliest_wake);

/* events.c. With FORM_DEFINITIONS, the phrases have run already, as single blocks. */
enum event_form { FORM_BLOCKS, FORM_PHRASES, FORM_DEFINITIONS };
