/* The little that the plugin must know about a block's instructions, from the guest's tables.
 * `code` is their lengths, then their bytes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* 0, or 1 for the architecture's second set. Call it while the block is being translated. */
unsigned instruction_set_of(const uint8_t *code, size_t count);

/* STACK_ADJUSTED and STACK_SWITCHED, for what the block may do to the stack pointer. */
uint32_t stack_writes_in(const uint8_t *code, size_t count, unsigned set);
