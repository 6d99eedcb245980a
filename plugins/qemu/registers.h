/* The guest's stack pointer and program counter, on any QEMU and at the price of one load.
 *
 * The plugin interface has no registers before QEMU 9.0, and never at the moment of a fault. But
 * translated code keeps the address of the vCPU's register file in a fixed host register, and the
 * file is up to date between blocks. Nothing is assumed about its layout: the two registers are
 * found by their known values at the program's first instruction. If that fails, the recording
 * says so, and stacks rest on return addresses alone. */
#pragma once

#include <stddef.h>

#include "arena.h"

/* Only right in a callback that comes straight from translated code and has made no frame. */
static inline __attribute__((always_inline)) void *registers_of_caller(void)
{
    void *file = 0;
#if defined(__x86_64__)
    __asm__ volatile("mov %%rbp, %0" : "=r"(file));
#elif defined(__aarch64__)
    __asm__ volatile("mov %0, x19" : "=r"(file));
#endif
    return file;
}

/* Before the program's first block: learns the layout. */
void registers_calibrate(void *file, uint64_t entry_point);
/* Before a thread's first block: sets self.registers, if the layout is known and fits. */
void registers_adopt(void *file);

/* In system mode, before any vCPU's first block. The general registers' place is given, and the
 * program counter is the first word after them with its known value. */
bool registers_locate(void *file, uint64_t address, const struct machine *);

extern ptrdiff_t pc_offset;

/* In system mode: the registers that 32-bit code has for itself, while it runs. Otherwise NULL. */
const uint32_t *registers_narrow(const void *file);
struct place registers_place(const void *file);
struct stack registers_stack(void);
uint64_t registers_near_sp(ptrdiff_t registers);
uint64_t registers_of_thread(const void *file, ptrdiff_t registers_from_sp);
void registers_set_near_sp(ptrdiff_t registers, uint64_t value);
void registers_set_pc(uint64_t address);
uint64_t registers_signal(void);

/* Every early exit from a block (a fault, a store into running code, an access that must be
 * retried) is a siglongjmp, with the registers wound back to the instruction at fault. Tells these
 * from QEMU's other jumps. */
bool leaves_block(const void *jump_buffer, int value);
