/* Keeps all that a process takes in, so that it can be executed again (../replay).
 *
 * A replay uses QEMU only as a processor with memory. So whatever a syscall, a signal or a repair
 * did is logged by its effect on memory and registers, and never by its cause. Threads that share
 * memory take turns, and only the one whose turn it is runs or logs. */
#pragma once

#include "common/common.h"
#include "ops.h"

enum { IPC_ATTACH = 21, IPC_DETACH }; /* calls of `ipc` */

/* ---- hooks.c: for the rest of the plugin, if keeps_inputs ---- */

void install_recording(void);
/* When a process image begins, and before a later thread's first instruction. */
void record_process(void);
void record_thread(void);
void record_fork(void); /* in the child */
/* In place of those in signals.c. */
void record_block_left(enum left);
void record_death(int signal);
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
bool takes_turns(void);
void leave_sharers(void); /* before an exec or the end */
/* After the next give_turn, the others wait until this thread is asleep in the kernel. */
void hold_back_others(void);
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
uint64_t object_of(const struct stat *);
bool is_shared_object(uint64_t); /* whether a process of the run has mapped it shared */
void log_over_zeros(uint64_t address, uint64_t size);
void for_touched_pages(uint64_t start, uint64_t size, void (*)(uint64_t address, uint64_t size));

/* ---- views.c ---- */

struct view {
    uint64_t start, size, object, offset;
    enum { VIEW_KEPT = 1, VIEW_LOGGED, VIEW_SHARED } kind; /* A replay has a kept file whole. */
};

void add_view(struct view);
void forget_views(uint64_t start, uint64_t size);
struct view view_from(uint64_t address); /* What is left of one from there on, or zeros. */
void log_discarded_views(uint64_t start, uint64_t size);
bool has_private_view(uint64_t object);
void log_private_views(uint64_t object, uint64_t offset, uint64_t size);
void note_sharer(bool is_living);
void note_reaped_child(uint32_t pid);
void log_after_deaths(void); /* in the sharers' turn */

/* ---- outputs.c ---- */

void watch_outputs(void);
/* True if the syscall writes to a mapped file, which must happen within the turn. */
bool before_output(int64_t number, const uint64_t arguments[6]);
void log_output(uint64_t result);
/* Around a syscall that fills a buffer outside the turn. */
void begin_reading(uint64_t start, uint64_t size);
void end_reading(void);
void forget_readings(void); /* after a fork */

/* ---- counters.c ---- */

/* False if the block will be left before it runs, after a call of `first`. */
bool watch_counters(struct qemu_block *, run_callback *first);
void log_counter(void); /* before a block */

/* ---- partial_stores.c ---- */

/* True if this QEMU needs the instruction to be the first of its block. */
bool watch_stride(struct qemu_instruction *, const uint8_t *bytes, size_t size);
void log_partial_stores(void); /* when a block is left unfinished */

/* ---- signal_frames.c ---- */

void before_delivery(void);
void log_delivery(void);
