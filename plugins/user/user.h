/* What a Linux process adds to a stream of blocks: syscalls, mappings, threads, fork and exec. */
#pragma once

#include "common/common.h"

/* process.c */
void process_begin(void);
void thread_begin(void);
void note_thread_name(uint32_t tid);
void process_end(void);

/* signals.c */
void on_block_left(enum left);
void on_pause(bool has_delivered);
void on_death(int signal);
/* With --mem, before the first block after a pause. */
void write_signal_frame(uint64_t sp_before, uint64_t sp);
/* Where the frames end that start at the handler's stack pointer. */
uint64_t top_of_signal_frames(uint64_t sp_before, uint64_t sp);
bool has_alternate_stack(void);

/* thread_ids.c */
uint64_t word_cleared_at_exit(void);

/* syscalls.c */
void on_syscall(int64_t number, const uint64_t arguments[6]);
void on_syscall_return(int64_t number, int64_t result);

/* private_files.c */
void pass_on_privacy(const struct syscall_rule *, const uint64_t arguments[6]);
bool gives_private_bytes(int descriptor);
/* How much of such a file --mem withholds from an offset on. A program is no secret. */
uint64_t private_size(int descriptor, uint64_t offset);

/* waits.c. A channel stands for a pipe, a socket or the like, and is 0 for a file. */
uint64_t channel_of(int descriptor, bool is_written);
void post_wakes(const struct syscall_rule *, const uint64_t arguments[6]);
void await_wakes(const uint64_t arguments[6], int64_t result);

/* randomness.c */
void seed_randomness(void);
void fix_randomness(int64_t number, const uint64_t arguments[6], int64_t result);
