/* 32-bit programs on a 64-bit kernel, and x86's 32-bit syscalls from any program. */
#include "common/instructions.h"
#include "qemu/guest_memory.h"
#include "qemu/registers.h"
#include "system.h"

enum { SAVED_SECOND_ARGUMENT = 2, INSTRUCTION_BYTES = 2 };

const struct guest *narrow_guest(void)
{
    return machine->narrow.guest ? &arena->guests[machine->narrow.guest % ARENA_GUESTS] : NULL;
}

uint32_t narrow_register(int32_t from_sp)
{
    const uint32_t *own = registers_narrow(self.registers);
    unsigned index = machine->narrow.stack_register + from_sp;
    return own ? own[index] : general_register(index);
}

/* A 64-bit argc is followed by zeros, and a 32-bit one by a pointer. */
bool is_narrow_stack(uint64_t sp)
{
    return narrow_guest() && sp >> 32 == 0 && read_number(sp, 8) >> 32;
}

/* While QEMU translates, the vCPU that asked for it stands at that address. */
bool is_narrow_code(uint64_t address)
{
    for (const struct vcpu *each = vcpus; address >> 32 == 0 && each < vcpus + vcpu_count; each++)
        if (each->thread == &here && registers_place(each->registers).pc == address)
            return narrow_guest() && (machine->narrow.pc_register
                                          ? registers_narrow(each->registers) != NULL
                                          : each->task->is_narrow);
    return false;
}

/* Linux takes x86's fast 32-bit syscalls only from its vDSO, where the slow kind follows them. */
bool is_fast_narrow_syscall(uint64_t instruction)
{
    uint8_t next[INSTRUCTION_BYTES];
    return narrow_guest() && instruction >> 32 == 0 &&
           guest_read(instruction + INSTRUCTION_BYTES, next, sizeof next) == sizeof next &&
           verdict_on(next, sizeof next, narrow_guest()->abi.instructions);
}

struct syscall_entry narrow_syscall(uint64_t sp, bool is_fast)
{
    const struct syscall_abi *abi = &narrow_guest()->abi;
    struct syscall_entry entry = {.number = narrow_register(abi->number_register)};
    for (int i = 0; i < 6; i++)
        entry.arguments[i] = narrow_register(abi->argument_registers[i]);
    if (is_fast) { /* The instruction needs those registers, so the vDSO has pushed them. */
        entry.arguments[1] = read_number(sp + 4 * SAVED_SECOND_ARGUMENT, 4);
        entry.arguments[5] = read_number(sp, 4);
    }
    return entry;
}

uint32_t narrow_number_to_record(uint32_t number)
{
    uint32_t twin = number < GUEST_SYSCALLS ? machine->narrow.twins[number] : GUEST_SYSCALLS;
    return (twin + 1) << NARROW_NUMBER_BITS | smaller(number, (1 << NARROW_NUMBER_BITS) - 1);
}
