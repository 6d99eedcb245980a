/* What user mode and system mode both record. */
#pragma once

#include "qemu/qemu.h"

/* ---- translation.c ---- */

struct definition {
    uintptr_t id;
    uint64_t address;
    uint32_t stack_writes;
};

/* Some versions list a last instruction that they dropped because it crosses into the next page.
 * One that might is a block of its own, to be announced by a callback that goes with it. */
struct translation {
    struct definition body, tail;
    struct qemu_instruction *last; /* NULL if there is no tail */
};

extern bool record_accesses;
extern uint32_t next_block_id;
extern unsigned machine_mode; /* the instruction set, where a machine's registers tell it */

enum { MAX_INSTRUCTIONS = 512 };

bool may_drop_last(const struct qemu_block *);
struct translation describe_block(struct qemu_block *);
/* After the callback that announces it, which finishes the accesses of the instruction before. */
void watch_tail(struct qemu_instruction *);

/* ---- accesses.c ---- */

/* True if its accesses are worked out afterwards, by finish_zeroing. */
bool watch_accesses(struct qemu_instruction *, size_t index, const uint8_t *bytes, size_t size);
/* A replay has no ring. It takes the accesses to some ranges itself, and a few more. */
typedef void access_taker(uint32_t header, uint64_t address, uint64_t value);
void divert_accesses(access_taker *, const struct memory_change *ranges,
                     const struct memory_change *end, bool with_loads);
extern uint8_t *store_marks; /* if set: see WATCH_MARKS */
/* In user mode, before the first instruction. */
void guard_environment(uint64_t sp);
/* From here on, any access may show a secret. */
void inspect_all_accesses(void);
/* For an access that no callback reported. */
void write_unseen(size_t instruction, bool is_store, uint64_t address, const void *, size_t size);
/* Likewise a store by a syscall or a signal, of what memory holds now. */
void write_contents(uint64_t address, uint64_t size);
/* Says how much was loaded and stored since the last time. False if nothing was. */
bool take_traffic(struct memory_change *);
void finish_zeroing(void);

/* storage_operands.c. The first gives NULL for any other instruction. */
const struct storage_instruction *storage_instruction(uint64_t address, const uint8_t *, size_t);
bool executes_another(const struct storage_instruction *);
void write_storage_operands(size_t index, const struct storage_instruction *);

/* x87_operands.c, likewise. */
const struct x87_instruction *x87_instruction(uint64_t address, const uint8_t *, size_t);
void write_x87_operand(size_t index, const struct x87_instruction *);

/* syscall_effects.c */
void before_effects(uint32_t number, const uint64_t arguments[6]);
/* In system mode, the kernel's own stores say what it wrote, and `in_machine` is the task's process
 * image. */
void write_effects(uint32_t number, const uint64_t arguments[6], int64_t result,
                   uint32_t in_machine);

/* mapping_effects.c. `heap` tells a machine's processes apart. */
void write_mapping(struct effect, const uint64_t arguments[6], uint32_t heap);

/* What these call in one mode alone: user/thread_ids.c, user/signals.c and system/tasks.c. */
void before_clone_stores(struct effect);
void write_clone_stores(struct effect);
void clear_at_exit(uint64_t word);
void write_exit_stores(void);
void set_alternate_stack(uint64_t description);
/* As secret_bytes, for the running task. */
unsigned machine_secret_bytes(uint64_t address, size_t size, uint64_t value, bool is_store);

/* ---- environment.c ---- */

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

/* ---- private_bytes.c ---- */

extern _Atomic bool has_private_bytes;
/* While a syscall's effects are written: how much of what it stored or mapped is private. */
extern THREAD_LOCAL uint64_t private_result;

/* Keeps a machine's processes apart. */
static inline uint64_t marked_address(uint32_t owner, uint64_t address)
{
    return address >> 63 ? address : address ^ (uint64_t)(owner & INT16_MAX) << 48;
}

void mark_private(uint64_t address, uint64_t size, bool is_private);
void copy_marks(uint64_t from, uint64_t to, uint64_t size); /* of whole pages */
/* As secret_bytes. It must see every access, once there are any such bytes. */
unsigned private_bytes(uint64_t address, size_t size, uint64_t value, bool is_store);

/* ---- captures.c ---- */

enum { ALL_CAPTURES = (1 << SYSCALL_CAPTURES) - 1 };
enum { NO_PREVIEWS = 1 << SYSCALL_CAPTURES }; /* say only that the bytes are withheld */

const struct syscall_rule *rule_for(int64_t number);

/* `wanted` has a bit for each of the rule's captures. Gives those that found nothing to read,
 * and NO_PREVIEWS if the call passes private bytes on. */
unsigned write_captures(const struct syscall_rule *, unsigned wanted, bool on_return,
                        const uint64_t arguments[6], uint64_t result);

/* For a read of private bytes: see remember_private. */
void remember_result(const struct syscall_rule *, const uint64_t arguments[6], uint64_t result);

/* Reads a NULL-ended array of strings, each with its NUL. Negative if it is unreadable. */
ssize_t read_strings(uint64_t array, char *buffer, size_t limit);

/* ---- secrecy.c ---- */

/* In user mode: whether others may not read this file. */
bool is_private(int descriptor);

/* A pipe or socket, by any number but 0, is private once such bytes went in. With a `source`, it
 * is so as soon as that is. */
void make_channel_private(uint64_t channel, uint64_t source);
bool is_private_channel(uint64_t channel);

/* A program that passes private bytes straight on should not give them away either. */
void remember_private(const char *bytes, size_t size);
bool was_private(const char *bytes, size_t size);

/* Overwrites the values of -e with stars. Text that is cut may end in the middle of one. */
void hide_variables(char *bytes, size_t size, bool is_cut);

/* ---- messages.c ---- */

enum { MESSAGE_BYTES = 256 };

/* What follows /.emutrace/, inside `text`. NULL if the syscall asks nothing of the plugin. */
const char *message_in(const struct syscall_rule *, const uint64_t arguments[6],
                       char text[MESSAGE_BYTES]);

/* ---- stack_prints.c ---- */

/* In user mode, before the guest starts. */
void watch_unmappings(void);

/* Call it after the block's own callback was registered. */
void watch_stack_copies(struct qemu_block *, uint32_t stack_writes);
/* Of the switch that the last block made, unless they were written already. */
void write_stack_prints(uint64_t sp);

/* Records the stack pointer, for the reasons in self.sample. A signal's frame may lie between it
 * and the one that the last block left. */
void write_stack_sample(uint64_t sp, uint64_t sp_after_block);
