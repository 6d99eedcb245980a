/* 32-bit programs on a 64-bit kernel, and x86's 32-bit syscalls from any program. */
#include "system.h"

enum { INSTRUCTION_BYTES = 2 };

/* A 64-bit argc is followed by zeros, and a 32-bit one by a pointer. */
bool is_narrow_stack(uint64_t sp)
{
    return narrow_guest() && sp >> 32 == 0 && guest_number(sp, 8) >> 32;
}

/* While QEMU translates, the vCPU that asked for it stands at that address. */
bool is_narrow_code(uint64_t address)
{
    FOR_EACH_OWN_VCPU(each)
        if (address >> 32 == 0 && narrow_guest() && place_in(each->registers).pc == address)
            return machine->narrow.pc_register ? has_narrow_registers(each->registers)
                                               : each->task->is_narrow;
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

uint32_t narrow_number_to_record(uint32_t number)
{
    uint32_t twin = number < GUEST_SYSCALLS ? machine->narrow.twins[number] : GUEST_SYSCALLS;
    return (twin + 1) << NARROW_NUMBER_BITS | smaller(number, (1 << NARROW_NUMBER_BITS) - 1);
}
