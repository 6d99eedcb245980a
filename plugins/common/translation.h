/* Describes blocks to the controller. Only one thread may do so at a time, since the order of the
 * notes gives the blocks' ids. */
#pragma once

#include "qemu/api.h"
#include "qemu/guest_memory.h"

enum { MAX_INSTRUCTION_BYTES = 16 };

struct definition {
    uintptr_t id;
    uint64_t address;
    uint32_t stack_writes;
};

/* Some versions list a last instruction that they dropped because it crosses into the next page.
 * One that might is a block of its own, to be announced by a callback that goes with it. */
struct translation {
    struct definition body, tail;
    struct qemu_instruction *last; /* NULL if there is no tail */
};

extern bool record_accesses;
extern uint32_t next_block_id;
extern unsigned machine_mode; /* the instruction set, where a machine's registers tell it */

struct translation describe_block(struct qemu_block *);
