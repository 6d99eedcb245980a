/* What a Linux process adds to a stream of blocks: syscalls, mappings, threads, fork and exec. */
#pragma once

#include "arena.h"

/* process.c */
void process_begin(void);
void thread_begin(void);
void thread_note_name(void);
void process_dies(int signal);
void process_end(void);

/* signals.c. False if this QEMU does not allow it. */
bool watch_process(void);

/* syscalls.c */
void on_syscall(int64_t number, const uint64_t arguments[6]);
void on_syscall_return(int64_t number, int64_t result);

/* waits.c */
void post_wakes(const struct syscall_rule *, const uint64_t arguments[6]);
void await_wakes(const uint64_t arguments[6], int64_t result);

/* randomness.c */
void randomness_option(const char *option);
void fix_randomness(int64_t number, const uint64_t arguments[6], int64_t result);
