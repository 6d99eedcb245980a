/* The stack machine's state, which observers may read.
 *
 * A stream runs one thread at a time. A thread has a clock and runs on one context at a time. A
 * context is one stack of frames: the thread's own, or a fibre's. */
#pragma once

#include "hooks.h"
#include "saved.h"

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
    uint32_t serial;       /* from 1, for observers to find what they keep for it */
};

struct observer {
    const struct hooks *hooks;
    void *state;
};

struct window {
    uint64_t start, end;
};

struct totals {
    uint64_t time;  /* the latest of any thread */
    uint64_t floor; /* but for wakes (waits.c), nothing that is still to come lies before it */
    uint64_t instructions, uncertain_instructions, guessed_frames, gaps;
    uint64_t stack_corrections; /* syscalls at which the computed stack pointer was off */
    uint64_t switches, blind_threads, unawaited_ends; /* of threads, by one whose clock is behind */
};

struct engine {
    struct window window;
    bool clips_counts;   /* frames and functions count only what is in the window */
    bool heeds_requests; /* a run stops at a GAP_ASKS_START or GAP_ASKS_STOP */
    bool is_stopped;     /* by an observer: no more blocks run */
    bool is_damaged;
    /* Of fibres' frames (copies.c). One shows only after a wrong turn, unless it is expected. */
    bool expects_late_copies, found_late_copies;
    struct totals totals;

    VECTOR(struct observer) observers;
    struct hooks hooked;            /* not for calling: a hook is set if any observer has it */
    struct observer frame_observer; /* the only one, or a stand-in for none or for several */
    struct observer guide;          /* the one that has before_blocks */
    bool spells_out_phrases;
    uint64_t backlog; /* see BACKLOG_AT_ONCE */

    VECTOR(struct block) blocks;
    VECTOR(struct block_summary) summaries;
    VECTOR(uint8_t) code;
    VECTOR(struct function) functions;
    VECTOR(struct phrase) phrases;
    VECTOR(uint32_t) phrase_blocks;
    VECTOR(struct move) moves;
    VECTOR(uint32_t) return_sites; /* see lookups.c */
    uint32_t blocks_in_sites;

    uint64_t published; /* the latest time at any stamp */
    uint64_t latest;    /* no thread but the running one is past this time */
    /* The earliest time at which a thread has gone on behind the others. A recording keeps these,
     * so that a playback knows when nothing more will fall in its window. */
    uint64_t earliest_wake;
    struct broad_posts broad_posts;
    VECTOR(uint64_t) post_times; /* by a channel's hash */
    uint64_t effort;             /* see spend() */
    size_t deepest;              /* about the most frames that a context has had */
    uint64_t ended_instructions;
    uint32_t stream, next_context, last_thread, stops;
    VECTOR(struct thread *) streams;
    VECTOR(struct thread *) threads;
    VECTOR(struct context *) contexts; /* by process image, then by the top of the stack */
    struct context *loaded;            /* whose functions are marked active */
    byte_vector saved, spliced_state;
};

/* An observer adds to the backlog for the stack entries that it gives out. A run ends early, so
 * that they can be taken, once it has grown by so much. */
enum { BACKLOG_AT_ONCE = 1 << 20 };

/* Calls one hook of every observer that has it, with a thread and the hook's own arguments. */
#define NOTIFY(hook, ...)                                                 \
    do {                                                                  \
        if (engine->hooked.hook)                                          \
            FOR_EACH(each_, engine->observers)                            \
                if (each_->hooks->hook)                                   \
                    each_->hooks->hook(each_->state, engine, __VA_ARGS__); \
    } while (0)

/* Most events take a constant time. Any that looks through frames, contexts or threads says here
 * through how many, so that a playback can pause between such events, and refuse too many. */
INLINE void spend(struct engine *engine, uint64_t items)
{
    engine->effort += items;
}

INLINE const uint32_t *blocks_of(const struct engine *engine, const struct phrase *phrase)
{
    return engine->phrase_blocks.items + phrase->first_block;
}

INLINE uint64_t thread_instructions(const struct thread *thread)
{
    return thread->state.clock - thread->start - thread->waited;
}

INLINE bool is_windowed(const struct engine *engine)
{
    return engine->window.start || engine->window.end != UINT64_MAX;
}

INLINE uint64_t within(struct window window, uint64_t time)
{
    return MIN(MAX(time, window.start), window.end);
}

/* False if a span lies outside the window. Otherwise cuts it to fit. */
INLINE bool clip(struct window window, uint64_t *start, uint64_t *end)
{
    if (*start >= window.end || (*end <= window.start && *start < window.start))
        return false;
    *start = MAX(*start, window.start);
    *end = MIN(*end, window.end);
    return true;
}
