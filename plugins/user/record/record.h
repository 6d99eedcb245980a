/* Keeps all that a process takes in, so that it can be executed again (../replay).
 *
 * A replay uses QEMU only as a processor with memory. So whatever a syscall, a signal or a repair
 * did is logged by its effect on memory and registers, and never by its cause. Threads that share
 * memory take turns, and only the one whose turn it is runs or logs. */
#pragma once

#include "common/common.h"
#include "ops.h"

/* ---- hooks.c: for the rest of the plugin, if keeps_inputs ---- */

void install_recording(void);
/* When a process image begins, and before a later thread's first instruction. */
void record_process(void);
void record_thread(void);
void record_fork(void); /* in the child */
void record_pause(bool has_delivered);
void record_syscall(int64_t number, const uint64_t arguments[6]);
void record_made_call(const struct call *);
void record_result(int64_t number, const uint64_t arguments[6], int64_t result);

/* ---- turns.c. Each does nothing unless keeps_inputs ---- */

void take_turn(void);
void give_turn(void);
void expect_threads(void);
/* From now on, the process takes turns with all others that do. */
void join_sharers(void);
bool is_sharing(void);
void turns_after_fork(void);
void end_turn_if_due(void); /* before a block */
void pass_turn_if_due(void); /* in a pause */

/* ---- inputs.c ---- */

void log_op(struct op, const void *bytes);
/* What memory holds now. */
void log_memory(uint64_t address, uint64_t size);
void log_store(uint64_t address, uint64_t size); /* the same, where --mem shows a store */
/* Likewise, where the replay has zeros. The bytes are a file's, or with -1 the memory's. */
void log_contents(uint64_t address, uint64_t size, int file, uint64_t offset);
void log_layout(void);
void log_registers(void); /* in a pause */
void log_general_registers(void);
void tell_of_outsider(const char *what);

/* ---- mappings.c ---- */

/* The parts come before the first block, and are logged then. */
void keep_loaded_part(const struct load *);
void log_loaded_parts(void);
void log_mapping_call(const struct call *);
void log_qemus_table(uint64_t start, uint64_t size);
void watch_mappings(void);
/* 0 unless a process of the run has mapped this file shared. */
uint64_t shared_object(const struct stat *);

/* ---- outputs.c ---- */

void watch_outputs(void);
/* True if the syscall writes to a shared file, which must happen within the turn. */
bool before_output(int64_t number, const uint64_t arguments[6]);
void log_output(const uint64_t arguments[6], uint64_t result);

/* ---- counters.c ---- */

/* False if the block will be left before it runs, after a call of `first`. */
bool watch_counters(struct qemu_block *, run_callback *first);
void log_counter(void); /* before a block */

/* ---- signal_frames.c ---- */

void before_delivery(void);
void log_delivery(void);
