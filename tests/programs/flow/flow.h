/* A scenario says what its own stack and call counts are, in syscalls that the test finds again. */
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __clang__
#define FRAME __attribute__((noinline, used))
#else
#define FRAME __attribute__((noipa))
#endif

/* After a call, this keeps it from becoming a jump. */
#define STAY() __asm__ volatile("" ::: "memory")

/* Outermost first. `*` stands for some frames of a library. */
#define EXPECT(stack)                           \
    do {                                        \
        if (access("stack: " stack, F_OK) == 0) \
            abort();                            \
    } while (0)

#define EXPECT_CALLS(function, count)                                             \
    do {                                                                          \
        char claim[80];                                                           \
        snprintf(claim, sizeof claim, "calls: " #function " %ld", (long)(count)); \
        if (access(claim, F_OK) == 0)                                             \
            abort();                                                              \
    } while (0)

#define ROUTINE(name, body)                                                    \
    __asm__(".text\n.p2align 2\n.type " #name ", %function\n" #name ":\n" body \
            "\n.size " #name ", . - " #name)

struct scenario {
    const char *name;
    void (*run)(void);
};

#define SCENARIO(name)                                   \
    FRAME static void name(void);                        \
    __attribute__((used, section("scenarios")))          \
    static struct scenario name##_entry = {#name, name}; \
    static void name(void)

#ifdef __i386__ /* In QEMU 7.2 its threads overwrite one another's thread-local segment. */
#define THREADED_SCENARIO(name) FRAME __attribute__((unused)) static void name(void)
#else
#define THREADED_SCENARIO SCENARIO
#endif

enum { STACK_BYTES = 1 << 17 };
