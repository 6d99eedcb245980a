/* What the engine knows of the code: blocks, and what it works out from them ahead of the loops. */
#pragma once

#include "base/native.h"

enum { NO_BLOCK = UINT32_MAX, NO_FUNCTION = UINT32_MAX, NO_REGION = UINT32_MAX };
enum { MAX_BLOCK_INSTRUCTIONS = 512 };

/* A whole machine's recording starts with functions that only name frames. */
enum { NAMED_SYSCALLS = 512 }; /* One more stands for all higher numbers. */
enum {
    STAND_IN_UNTRACED, /* the callers of a task that began before tracing did */
    STAND_IN_INTERRUPT,
    STAND_IN_EXCEPTION,
    STAND_IN_SYSCALLS,
    STAND_INS = STAND_IN_SYSCALLS + NAMED_SYSCALLS + 1,
};

/* How a block passes control on. Direct jumps and branches count as plain. */
enum exit { EXIT_PLAIN, EXIT_CALL, EXIT_RETURN, EXIT_JUMP };
enum {
    EXIT_KIND = 3,
    EXIT_SPLIT = 4,   /* the block runs on into another function */
    EXIT_RETIRED = 8, /* thread.pending already says how the last block ended */
    EXIT_SIGNAL = 16, /* as a pending exit: a handler is about to start */
};

enum block_flag {
    BLOCK_ENTRY = 1,
    BLOCK_STUB = 2,
    BLOCK_NAMED = 4,
    BLOCK_UNBOUNDED = 8,
    BLOCK_SECOND_SET = 16, /* its instruction set is not the first, but one such as Thumb */
    BLOCK_JOINS = 32, /* the entry of a function that waits for a thread's end */
    BLOCK_KERNEL = 64,
    BLOCK_RENAMED = 128, /* a checkpoint may still have its old function */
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

struct position {
    uint32_t block, instruction;
};

enum function_flag {
    FUNCTION_ACTIVE = 1,    /* it has a frame in the loaded context */
    FUNCTION_STOPS = 2,     /* a run stops just before it is entered */
    FUNCTION_PARKS = 4,     /* what it calls on its thread's own stack never returns */
    FUNCTION_GENERATED = 8, /* by a JIT, which gave it a name */
    FUNCTION_PREEMPTS = 16, /* a fibre that is left in it goes on, perhaps on a moved stack */
};

/* The counts that every question gets. `total` has recursion once. */
struct function {
    uint64_t calls, self, total;
    uint64_t flags;
};

/* Plus the function: its pieces that have frames of their own, such as f.part.0. */
enum { APART_REGIONS = 0x40000000 };

/* Whether going from a region to a block only reaches another piece of a call that has begun. */
INLINE bool continues_call(uint32_t region, const struct block *to)
{
    return to->region == (APART_REGIONS | to->function) &&
           (!(to->flags & BLOCK_ENTRY) || region == to->function);
}

/* Whether a call of this block from its own region is no call of a function. Where functions have
 * no bounds, only one that drops its return address at once can be told. */
INLINE bool stays_in_function(const struct block *to)
{
    return to->flags & BLOCK_UNBOUNDED ? to->stack_delta > 0 && to->exit != EXIT_RETURN
                                       : !(to->flags & BLOCK_ENTRY);
}

/* What the loop needs of a block that neither ends nor starts a transfer. */
struct block_summary {
    uint64_t advance; /* stack_delta in the high half, instructions in the low */
    uint32_t in, out; /* there is a transfer where one's `out` is not the next one's `in` */
};

struct transfer {
    uint64_t advance; /* as in struct block_summary, from the start of a run of blocks */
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
    uint64_t advance; /* these three as in struct block_summary */
    uint32_t in, out;
    uint32_t first_move, end_move;
    uint32_t follows, last; /* the block that its first move comes from, and its own last one */
    uint32_t first_block, length;
};
