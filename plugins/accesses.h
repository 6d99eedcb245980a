/* What --mem records, and what syscalls do to memory. */
#pragma once

#include "arena.h"
#include "qemu_api.h"

/* accesses.c */
void watch_accesses(struct qemu_instruction *, size_t index, const uint8_t *bytes, size_t size);
/* For a store that no callback reported. */
void write_stores(size_t instruction, uint64_t address, const uint8_t *bytes, size_t size);
/* Says how much was loaded and stored since the last time. False if nothing was. */
bool take_traffic(struct memory_change *);
void finish_zeroing(void);

/* syscall_effects.c */
void before_effects(uint32_t number, const uint64_t arguments[6]);
/* For a syscall that succeeded. In system mode, the kernel's own stores say what it wrote. */
void write_effects(uint32_t number, const uint64_t arguments[6], uint64_t result, bool with_stores);

/* system/values.c. Just after an access. False if there is no way to tell. */
bool machine_value(uint32_t access, uint64_t address, size_t size, uint64_t value[2]);
