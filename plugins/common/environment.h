/* Keeps the values of variables that a program never uses out of the recorded accesses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct variable {
    uint64_t start, end; /* of its value */
    bool is_used;
};

struct environment {
    uint64_t low, span; /* an access of up to 8 bytes that starts elsewhere touches no value */
    size_t count;
    struct variable variables[]; /* by address */
};

/* From a NULL-ended array of strings, or from a new program's stack. */
struct environment *read_environment(uint64_t array);
struct environment *initial_environment(uint64_t sp);

/* Words that were withheld. They may be stored again from a register, as when a vector is saved. */
enum { ECHO_BITS = 10 };
extern _Atomic uint64_t echoes[1 << ECHO_BITS];

static inline _Atomic uint64_t *echo_of(uint64_t word)
{
    return &echoes[word * 0x9e3779b97f4a7c15ull >> (64 - ECHO_BITS)];
}

/* Gives a bit for each byte of an access that must be withheld. `environment` may be NULL. */
unsigned secret_bytes(struct environment *, uint64_t address, size_t size, uint64_t value,
                      bool is_store, bool by_kernel);
