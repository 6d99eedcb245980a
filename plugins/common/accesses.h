/* What --mem records, and what syscalls do to memory. */
#pragma once

#include "arena.h"
#include "qemu/api.h"

/* accesses.c */
void watch_accesses(struct qemu_instruction *, size_t index, const uint8_t *bytes, size_t size);
/* In user mode, before the first instruction. */
void guard_environment(uint64_t sp);
/* For a store that no callback reported. */
void write_stores(size_t instruction, uint64_t address, const uint8_t *bytes, size_t size);
void write_loads(size_t instruction, uint64_t address, const uint8_t *bytes, size_t size);
/* As write_stores, of what memory holds now. */
void write_contents(size_t instruction, uint64_t address, uint64_t size);
/* Says how much was loaded and stored since the last time. False if nothing was. */
bool take_traffic(struct memory_change *);
void finish_zeroing(void);

/* storage_operands.c. The first gives NULL for any other instruction. */
const struct storage_instruction *storage_instruction(uint64_t address, const uint8_t *, size_t);
bool executes_another(const struct storage_instruction *);
void write_storage_operands(size_t index, const struct storage_instruction *);

/* syscall_effects.c */
void before_effects(uint32_t number, const uint64_t arguments[6]);
/* In system mode, the kernel's own stores say what it wrote, and `in_machine` is the task's process
 * image. */
void write_effects(uint32_t number, const uint64_t arguments[6], int64_t result,
                   uint32_t in_machine);

/* mapping_effects.c. `heap` tells a machine's processes apart. */
void write_mapping(struct effect, const uint64_t arguments[6], uint32_t heap);

/* thread_ids.c */
void before_clone(struct effect);
void after_clone(struct effect);
void clear_at_exit(uint64_t word);
void before_exit(void);

/* repairs/robust_futexes.c */
void release_robust_futexes(void);

/* signal_frames.c */
void set_alternate_stack(uint64_t description);
/* Before the first block after a pause. */
void write_signal_frame(uint64_t sp_before, uint64_t sp);

/* system/values.c. Just after an access. False if there is no way to tell. */
bool machine_value(uint32_t access, uint64_t address, size_t size, uint64_t value[2]);
/* As secret_bytes, for the running task. */
unsigned machine_secret_bytes(uint64_t address, size_t size, uint64_t value, bool is_store);
