/* The writing side of the rings. A stream belongs to a host thread: one vCPU, or with icount all.
 */
#pragma once

#include "base.h"

enum { HOT_WORDS = ACCESS_WORDS }; /* the most that a hot callback writes */

struct stream {
    struct slot *slot; /* until it is opened, and once detached: a slot with no room */
    void *registers;   /* QEMU's register file for this vCPU, if it was found */
    void *cpu;         /* in system mode: QEMU's own object for it, if that can be had */
    const struct guest *narrow; /* while we deal with a 32-bit program in a machine */
    struct robust_list_head lifelines;
    uint64_t paused_sp;
    uint64_t faulted_at; /* in user mode: the address of the latest access that the host refused */
    const char *block_frame; /* on the host's stack: any that is in a block lies about as deep */
    uint32_t segments; /* of its ring, so far */
    uint32_t sample;   /* STACK_* reasons to record the stack pointer before the next block */
    uint32_t zeroing;  /* an instruction whose stores are still to be recorded (accesses.c) */
    bool has_begun, opened, traced, in_syscall, paused;
    bool is_unsettled; /* the next block must call settle_syscall */
    bool is_repeating; /* this block is none of the program's doing, and is not recorded */
};

extern THREAD_LOCAL struct stream self;
extern struct arena *arena;
extern const struct guest *guest;
extern const struct machine *machine; /* in system mode */
extern uint32_t process_image;
extern bool keeps_inputs; /* under `record` */

/* That of a machine's 32-bit programs, or NULL if it has none. */
static inline const struct guest *narrow_guest(void)
{
    return machine->narrow.guest ? &arena->guests[machine->narrow.guest % ARENA_GUESTS] : NULL;
}

/* The architecture of the code, or of the syscall, that is at hand. */
static inline const struct guest *guest_at_hand(void)
{
    return self.narrow ? self.narrow : guest;
}

static inline void prefetch_for_writing(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

bool arena_attach(int id, unsigned guest_index);
bool controller_is_listening(void);
void ring_doorbell(void);

/* Gives the calling thread a slot of its own, if it never asked before. */
void stream_open(void);
/* In a forked child: forgets the parent's slot. */
void stream_forget(void);

/* Makes sure that the hot callbacks have room. False if this thread is not traced. */
bool stream_refill(void);
/* Sends the next block down the slow path if there is something to record before it. */
void stream_update_limit(void);
/* Has the slow path taken, and a segment counted, after at most so many words. */
void end_segment_after(uint32_t words);

/* The registers are only whole between blocks, so the next block reads the new stack pointer. */
static inline void sample_next(uint32_t reason)
{
    self.sample |= reason;
    atomic_store_explicit(&self.slot->events.limit, NULL, memory_order_relaxed);
}

void write_block(uint32_t id);
void write_event(enum record_kind, unsigned detail, const void *payload, size_t size);
void write_stamp(unsigned detail);
/* Fills in the sequence number of the struct note that starts the payload. */
void write_note(enum record_kind, unsigned detail, struct note *payload, size_t size);
/* A struct note, and then up to NOTE_TEXT_BYTES of these bytes. */
enum { NOTE_TEXT_BYTES = 256 };
void write_text_note(enum record_kind, unsigned detail, uint32_t image, const void *, size_t size);

#define FOR_EACH_SIBLING(each)                                                              \
    for (struct slot *each = arena->slots;                                                  \
         each < arena->slots + ARENA_SLOTS && each < arena->slots + arena->slots_used; each++) \
        if (each->state == SLOT_LIVE && each->process_image == process_image)
