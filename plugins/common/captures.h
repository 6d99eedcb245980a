/* Copies the bytes behind a syscall's pointer arguments, as the controller's table says. */
#pragma once

#include "arena.h"

enum { MAX_ERRNO = 4095, ALL_CAPTURES = (1 << SYSCALL_CAPTURES) - 1 };
enum { NO_PREVIEWS = 1 << SYSCALL_CAPTURES }; /* say only that the bytes are withheld */

const struct syscall_rule *rule_for(int64_t number);

/* `wanted` has a bit for each of the rule's captures. Gives those that found nothing to read. */
unsigned write_captures(const struct syscall_rule *, unsigned wanted, bool on_return,
                        const uint64_t arguments[6], uint64_t result);

/* Reads a NULL-ended array of strings, each with its NUL. Negative if it is unreadable. */
ssize_t read_strings(uint64_t array, char *buffer, size_t limit);
