/* Executes a recorded process again, from the controller's script (ops.h).
 *
 * QEMU starts on a stub that has one syscall instruction, and is then confined. The script maps the
 * process's memory and sets its registers. None of its syscalls is made, no signal is delivered and
 * no instruction that faulted is run: the script has their effects. So one vCPU runs all threads,
 * by swapping register files, and a fork of QEMU is a whole copy of the process. */
#pragma once

#include "common/common.h"
#include "ops.h"

/* start.c. In place of all that the plugin does otherwise. */
void install_replay(int socket);
/* In a pause: has QEMU make a syscall of ours, and goes on with `then` in the next pause. */
void make_syscall(const char *name, const uint64_t arguments[6], void (*then)(int64_t result));
bool is_in_stub(void);
void run_stub(void); /* from the callback of its block */
/* Arm's exclusive monitor, which QEMU clears whenever it leaves its loop. */
void keep_monitor(void);
void restore_monitor(void);
void clear_monitor(void);

/* channel.c */
void open_channel(int socket);
/* These wait for the controller. What they give lasts until the next call of either. */
uint32_t peek_word(void);
const void *take_bytes(size_t size);
const struct op *take_op(void);
/* In a fork: gives up the parent's socket and script. */
int take_socket(void);
void answer(struct op, const void *bytes);
_Noreturn void fail(enum failure, uint64_t found, uint64_t recorded);
_Noreturn void answer_and_exit(struct op);

/* path.c */
void check_path(struct qemu_block *);
/* In a pause: whether the script has more to run before its next op. */
bool continue_path(void);
void begin_part(const struct op *);
bool is_path_done(void);
void on_early_exit(void);
uint64_t present_time(void);
uint64_t block_time(void); /* when the running block began */
void set_time(uint64_t);
void forget_translations(void);

/* watch.c */
extern unsigned watching; /* WATCH_* */
extern bool is_comparing;
void change_watch(const struct op *);
/* True if it needs finish_instruction. */
bool watch_instruction(struct qemu_instruction *, size_t index, const uint8_t *bytes, size_t size);
/* Reports what shows only after the last instruction: if self.zeroing, or is_comparing. */
void finish_instruction(void);
void report_write(const struct op *);
void send_accesses(void);
void note_first_stack(void);

/* predicated.c */
void probe_predicates(void); /* just after make_syscall */
run_callback find_predicates;
bool is_predicated(uint32_t word);
void write_predicated(size_t index, uint32_t word);

/* snapshot.c */
void note_mapping(const struct op *); /* from OP_MAP to OP_ADVISE */
void advise_wiped(int advice);        /* on all that the guest's forks get as zeros */
void save_process(void);
void save_op(struct op, const void *bytes);

/* script.c */
/* In a pause: does ops until there is something to run. */
void follow_script(void);

/* threads.c */
void begin_threads(void);
uint32_t present_thread(void);
void switch_thread(uint32_t tid);
void end_thread(uint32_t tid);
void end_other_threads(void);
void tell_threads(void);
void tell_register_file(uint32_t tid);
void change_registers(const struct op *);
void note_syscall(int64_t number, const uint64_t arguments[6]);
void check_syscall(const struct op *);
void restore_syscall(const struct op *);
void save_threads(void);

/* memory.c */
void reserve_addresses(const struct op *);
/* One of the ops from OP_MAP to OP_MOVE. It needs make_syscall. */
void change_mappings(const struct op *);
void change_shared(const struct op *);
extern int files_pool, shared_pool;

/* decoder.c */
bool is_decoder(void);
void install_decoder(void);

/* stars.c */
enum { MOST_STAR_ROWS = 64 };
size_t measure_stars(bool in_output, uint32_t lengths[MOST_STAR_ROWS]);

/* confinement.c */
void confine(void);
