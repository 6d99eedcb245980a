#include "registers.h"

#include <string.h>

#include "common/stack_prints.h"
#include "guest_memory.h"
#include "stream.h"

enum { SEARCH_BYTES = 16384, MAX_ARGUMENTS = 1 << 21 };

/* A vCPU's own jump buffer lies before its register file, in one object. */
enum { VCPU_HEADER_BYTES = 1 << 17 };

ptrdiff_t pc_offset = -1;
static ptrdiff_t sp_offset = -1;
static ptrdiff_t width_offset; /* of the flag by which Arm runs 64-bit code */
static const struct narrow *narrow;

static uint64_t load(const void *file, ptrdiff_t offset)
{
    const char *at = (const char *)file + offset;
    return guest->word_size == 4 ? *(const uint32_t *)at : *(const uint64_t *)at;
}

static void store(ptrdiff_t offset, uint64_t value)
{
    memcpy((char *)self.registers + offset, &value, guest->word_size);
}

/* A new process's stack holds argc, as many pointers to strings further up, and NULL. */
static bool is_initial_stack(uint64_t address)
{
    uint64_t count, first, end;
    return guest_word(address, 0, &count) && count > 0 && count < MAX_ARGUMENTS &&
           guest_word(address, 1, &first) && first > address &&
           guest_word(address, 1 + count, &end) && end == 0;
}

void registers_calibrate(void *file, uint64_t entry_point)
{
    static uint64_t copy[SEARCH_BYTES / 8];
    size_t size = host_read((uintptr_t)file, copy, sizeof copy);
    for (size_t at = 0; at + 8 <= size && (pc_offset < 0 || sp_offset < 0);
         at += guest->word_size) {
        uint64_t value = load(copy, at);
        if (pc_offset < 0 && value == entry_point)
            pc_offset = at;
        else if (sp_offset < 0 && is_initial_stack(value))
            sp_offset = at;
    }
}

void registers_adopt(void *file)
{
    uint64_t pc;
    if (pc_offset >= 0 && sp_offset >= 0 && host_read((uintptr_t)file + pc_offset, &pc, sizeof pc))
        self.registers = file;
}

bool registers_locate(void *file, uint64_t address, const struct machine *machine)
{
    static uint64_t copy[SEARCH_BYTES / 8];
    size_t words = host_read((uintptr_t)file, copy, sizeof copy) / 8;
    sp_offset = machine->registers_offset + 8 * machine->stack_register;
    for (size_t at = machine->registers_offset / 8 + machine->register_count; at < words; at++) {
        /* x86 starts in real mode, where the program counter is an offset into a segment. */
        if (copy[at] == address || (copy[at] && copy[at] == (uint16_t)address)) {
            pc_offset = 8 * at;
            narrow = &machine->narrow;
            if (narrow->pc_register) /* It follows the next field, which has 32 bits or 64. */
                width_offset = pc_offset + (copy[at + 1] >> 32 ? 12 : 16);
            return true;
        }
    }
    return false;
}

const uint32_t *registers_narrow(const void *file)
{
    return width_offset && !((const char *)file)[width_offset] ? file : NULL;
}

struct place registers_place(const void *file)
{
    const uint32_t *own = registers_narrow(file);
    if (own)
        return (struct place){own[narrow->pc_register], own[narrow->stack_register]};
    return (struct place){load(file, pc_offset), load(file, sp_offset)};
}

/* The translator's own jumps pass other values than 1. */
bool leaves_block(const void *jump_buffer, int value)
{
    return value == 1 && self.registers &&
           (uintptr_t)self.registers - (uintptr_t)jump_buffer < VCPU_HEADER_BYTES;
}

uint64_t registers_near_sp(ptrdiff_t registers)
{
    return registers_of_thread(self.registers, registers);
}

uint64_t registers_of_thread(const void *file, ptrdiff_t registers)
{
    return load(file, sp_offset + registers * (ptrdiff_t)guest->word_size);
}

void registers_set_near_sp(ptrdiff_t registers, uint64_t value)
{
    store(sp_offset + registers * (ptrdiff_t)guest->word_size, value);
}

void registers_set_pc(uint64_t address)
{
    store(pc_offset, address);
}

uint64_t registers_signal(void)
{
    return registers_near_sp(guest->signal_register);
}

struct stack registers_stack(void)
{
    struct stack stack = {.sp = registers_near_sp(0)};
    if (self.sample & STACK_RESUMED)
        stack.signal = registers_signal();
    if (self.sample & STACK_SWITCHED && guest->owner_register)
        stack.owner = registers_near_sp(guest->owner_register);
    uint32_t owner = 0; /* Only i386 keeps it in memory. */
    if (stack.owner && guest->switches.owner_offset) {
        quick_read(guest_unsigned(stack.owner + guest->switches.owner_offset), &owner,
                   sizeof owner);
        stack.owner = owner;
    }
    return stack;
}
