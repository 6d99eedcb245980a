/* The little that the plugin must know about a block's instructions, from the guest's tables.
 * `code` is their lengths, then their bytes. */
#pragma once

#include <stddef.h>

#include "arena.h"

/* That of the first pattern which one instruction fits. */
uint32_t verdict_on(const uint8_t *bytes, size_t size, const struct pattern *);

/* 0, or 1 for the architecture's second set. Call it while the block is being translated.
 * Only the first `trusted` lengths count as evidence. */
unsigned instruction_set_of(const uint8_t *code, size_t count, size_t trusted);

/* Gives the last instruction, of the second set, its true length. Returns the bytes cut off. */
size_t trim_last_instruction(uint8_t *code, size_t count, const uint8_t *end);

/* STACK_ADJUSTED and STACK_SWITCHED, for what the block may do to the stack pointer. */
uint32_t stack_writes_in(const uint8_t *code, size_t count, unsigned set);
