/* What the stack machine tells its observers. Every hook is optional, and gets the observer's own
 * state first. A hook reads the engine and changes none of it, unless it says otherwise. */
#pragma once

#include "state.h"

struct engine;
struct thread;
struct context;

enum ending {
    ENDING_STILL_RUNNING,
    ENDING_RUNNING,
    ENDING_IN_SYSCALL,
    ENDING_BY_SIGNAL,
    ENDING_BY_GAP,
};

enum kernel_event_kind {
    EVENT_RUNS,
    EVENT_LEAVES, /* its CPU; the value is the kernel's word for its state */
    EVENT_WAKES,  /* the values are the other task's process image and tid */
    EVENT_PROBE,  /* the values are what was read at the function whose number is the detail */
    EVENT_PROBE_END,
};

enum { NO_SYSCALL = UINT32_MAX, SIGNAL_FRAME = 0xffffff00u };

struct memory_access {
    uint64_t time, address, value;
    struct position position;
    uint32_t process_image, tid;
    uint32_t syscall; /* the one that stored it, or NO_SYSCALL, or SIGNAL_FRAME plus a signal */
    uint8_t size, is_store, has_value;
};

/* For a hook on records. */
#define PAYLOAD(type) (*(const type *)(record + 1))

#define HOOK(name, ...) (*name)(void *state, struct engine *, struct thread *, ##__VA_ARGS__)

struct hooks {
    /* Frames. If only one observer has these, they are compiled into the loop.
     * A frame was pushed. Only with FRAME_CALLED does that count as a call. */
    void HOOK(on_enter, struct frame *);
    /* It was popped, after so many instructions of the window, its callees' included. The frames
     * of a stack that no thread runs are entered and left by a thread whose serial is 0. */
    void HOOK(on_leave, const struct frame *, uint64_t instructions);

    /* Blocks. One that reaches into the window has run, and the clock is at its end. */
    void HOOK(on_block, uint32_t id);
    /* Far quicker: these have run. They are one block, or several that lie all inside the window
     * or all outside. After a checkpoint, a thread starts with the block that it was in. */
    void HOOK(on_blocks, const uint32_t *ids, const uint32_t *end);
    /* Quicker again: the same for phrases. Without it, on_blocks has every phrase spelled out. */
    void HOOK(on_phrases, const uint32_t *ids, const uint32_t *end);
    /* The numbers of all phrases so far are about to lose their meaning. There is no thread. */
    void HOOK(on_phrases_end);
    /* Only so many instructions of the last block ran. The clock still includes them all. */
    void HOOK(on_cut, uint32_t executed);
    /* These are about to run, up to the first word that is no id. The hook returns how far they
     * may, and may set engine.is_stopped. If no phrase may, the first is spelled out. Only one
     * observer can have these two. */
    const uint32_t *HOOK(before_blocks, const uint32_t *ids, const uint32_t *end);
    const uint32_t *HOOK(before_phrases, const uint32_t *ids, const uint32_t *end);

    /* Memory. An access comes after its block, and only if it lies in the window. */
    void HOOK(on_access, const struct memory_access *);
    /* A gap discards all memory, with a size of UINT64_MAX: anything may be written unseen. */
    void HOOK(on_memory, enum memory_change_kind, struct memory_change);

    /* Threads. These come wherever they lie, so see clip().
     * A stack has its first runner. The thread is NULL. */
    void HOOK(on_context, const struct context *);
    /* It has published its time, after any wait. */
    void HOOK(on_stamp, uint64_t host_ns);
    void HOOK(on_fork, uint32_t child_process_image);
    /* The thread's syscall has ended. The result is NULL if it never returned. */
    void HOOK(on_syscall, const int64_t *result);
    void HOOK(on_kernel_event, enum kernel_event_kind, unsigned detail, struct probe_values);
    /* It still has its frames. */
    void HOOK(on_thread_end, enum ending);

    /* Any record of wire.h but an access, if its stream has a thread at that moment. */
    void HOOK(before_record, const uint32_t *record);
    void HOOK(after_record, const uint32_t *record);

    /* No hook, but loop.h with on_enter and on_leave compiled in. */
    const uint32_t *(*run_phrases)(struct engine *, struct thread *, const uint32_t *ids,
                                   const uint32_t *end);
};
