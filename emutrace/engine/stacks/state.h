/* What the engine must know to go on. Checkpoints store the structs here (saved.h), so a new field
 * goes at the end of one that no other contains, and takes 0 to mean that it was not saved. */
#pragma once

#include "code.h"
#include "wire.h"

#define UNCLAIMED UINT32_MAX /* the thread id of a forked child that has not run yet */

enum frame_flag {
    FRAME_GUESSED = 1,
    FRAME_SIGNAL = 2,           /* entered by an interruption, not by a call */
    FRAME_VISITOR = 4,          /* a function that runs on a stack other than its own */
    FRAME_SYSCALL = 16,         /* it stands in for the trap of a syscall that is ending */
    FRAME_OUTERMOST = 256,      /* the function's first activation on this stack */
    FRAME_JOINING = 512,        /* it began at a BLOCK_JOINS */
    FRAME_PROBED = 1024,        /* its end is a kernel event */
    FRAME_CALLED = 2048,        /* it counts as a call: it was neither inherited nor found */
    FRAME_UNUSED = 4096,        /* a copy, on a stack that is closed without having run */
    FRAME_CALLS_WITHIN = 16384, /* it has called a place in its own function */
    FRAME_LASTING =
        FRAME_GUESSED | FRAME_SIGNAL | FRAME_VISITOR | FRAME_JOINING | FRAME_CALLS_WITHIN,
};

enum { FRAME_WORDS = 2, SAVED_FRAME_BYTES = 40 };

struct frame {
    uint64_t return_address;
    uint64_t sp;    /* the caller's, before the call and after the return */
    struct position caller;
    uint32_t function, region;
    uint16_t flags, signal;
    /* A checkpoint has none of the rest. */
    uint32_t previous_outermost;
    uint64_t start; /* on the time axis */
    uint64_t mark;  /* the context's instruction count at that time */
    uint32_t words[FRAME_WORDS]; /* each is for the observer that claimed it to set and read */
};

/* In a pending transfer's `moved`, besides STACK_ADJUSTED and STACK_SWITCHED. See copies.c. */
enum { STACK_PRINTED = 32, STACK_SAVED = 64 };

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

/* A frame whose callees run on another stack. */
struct borrowing {
    uint64_t sp, low; /* its part of its own stack */
    uint64_t high;    /* where the other one starts */
    uint32_t depth, unused;
};

struct context_state {
    uint64_t executed; /* up to date while it is parked */
    uint64_t left_at, sp;
    uint64_t owner; /* as in struct stack, when the fibre started */
    uint32_t id, process_image, pid, tid;
    uint32_t is_fibre;
    uint8_t has_moved, has_returned; /* its stack, and its first function */
    uint8_t may_be_mixed_up, unused; /* with another that was taken to have moved */
    uint64_t handler_sp;     /* that of the frame which took an effect of this fibre, if any did */
    uint32_t is_dormant;     /* see borrowing.c */
    uint32_t shift_depth;    /* how many frames it had when it called to have others copied in */
    struct stack_print left; /* as it was parked; with no word size if none was recorded */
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
    uint8_t names_waits; /* see waits.c */
    uint64_t posts_seen; /* how many broad posts came before its syscall */
    struct stack_print found; /* with STACK_PRINTED */
    uint32_t has_seen_copies;
    uint8_t relies_on_print, has_seen_late_copies; /* which come after the switch and its print */
};

struct broad_posts {
    uint64_t count;
    struct post {
        uint64_t time, serial;
    } last[BROAD_CHANNELS];
};

_Static_assert(offsetof(struct frame, signal) == 34 && offsetof(struct interruption, trap) == 54 &&
                   offsetof(struct context_state, may_be_mixed_up) == 54 &&
                   offsetof(struct thread_state, is_aside) == 166,
               "a stored field has moved");
