/* Finds the address that a fault's signal reports. QEMU keeps the last such signal in its thread's
 * state, to which the vCPU's object points, just after two pointers of its own. */
#include "private.h"

enum { STATE_BYTES = 1024, LAST_CODE = 15, FAULT_TYPE = 3 << 16 };

static int passage[2];

/* QEMU has removed the handler that catches our own faults, so the kernel does the copying. */
static size_t read_safely(uintptr_t address, void *buffer, size_t size)
{
    ssize_t count = write(passage[1], (const void *)address, size);
    return count > 0 && read(passage[0], buffer, count) == count ? count : 0;
}

static bool is_pointer(uintptr_t value)
{
    char byte;
    return value >= PAGE && value % sizeof value == 0 && read_safely(value, &byte, 1);
}

/* A newer QEMU has turned it to the guest's byte order by now. */
static bool read_signal(const char *info, int signal, uint64_t *address)
{
    uint32_t fields[3];
    memcpy(fields, info, sizeof fields);
    bool is_swapped = guest->big_endian && fields[0] == __builtin_bswap32(signal);
    uint32_t code = (is_swapped ? __builtin_bswap32(fields[2]) : fields[2]) & ~FAULT_TYPE;
    if ((!is_swapped && fields[0] != (uint32_t)signal) || fields[1] || code - 1 >= LAST_CODE)
        return false;
    size_t size = guest->word_size;
    *address = 0;
    memcpy(address, info + (size == 8 ? 16 : 12), size);
    *address = is_swapped ? __builtin_bswap64(*address) >> (64 - 8 * size) : *address;
    return true;
}

static bool search_state(uintptr_t state, int signal, uint64_t *address)
{
    uintptr_t words[STATE_BYTES / sizeof(uintptr_t)];
    size_t count = read_safely(state, words, sizeof words) / sizeof *words;
    for (size_t i = 2; i + 4 < count; i++)
        if (read_signal((char *)&words[i] + guest->word_size, signal, address) &&
            !(uint32_t)words[i] && is_pointer(words[i - 1]) && is_pointer(words[i - 2]))
            return true;
    return false;
}

bool find_fault_address(int signal, uint64_t *address)
{
    uintptr_t registers = (uintptr_t)self.registers & -sizeof(uintptr_t), state;
    if (pipe2(passage, O_CLOEXEC)) /* The process ends before it could see these. */
        return false;
    for (size_t back = sizeof state; back < VCPU_HEADER_BYTES; back += sizeof state) {
        if (!read_safely(registers - back, &state, sizeof state))
            break;
        if (is_pointer(state) && search_state(state, signal, address))
            return true;
    }
    return false;
}
