/* Records what lies on top of a stack when a thread leaves it, and when it comes to one.
 *
 * Some runtimes run all their fibres on one stack, and copy each one's frames out and in. Only the
 * stack's contents then say which fibre goes on. */
#pragma once

#include "translation.h"

/* In user mode, before the guest starts. */
void watch_unmappings(void);

/* Call it after the block's own callback was registered. */
void watch_stack_copies(struct qemu_block *, uint32_t stack_writes);

/* After a block that switched stacks, once the registers are whole. */
void write_stack_prints(uint64_t sp);

/* Reads near a stack pointer, or other memory that is read often. It can't fault. */
size_t quick_read(uint64_t address, void *buffer, size_t size);
