/* A variable that a replay lacks is a row of stars. At a difference, the lengths of the rows that
 * the thread has at hand say which variable it was using. */
#include "replay.h"

enum { LONGEST_ROW = 1 << 17, SEARCHED_OUTPUT = 1 << 12 };

static bool is_star(uint64_t address)
{
    char byte;
    return guest_read(address, &byte, 1) && byte == '*';
}

static uint32_t row_at(uint64_t address)
{
    uint64_t start = address, end = address;
    while (end - start < LONGEST_ROW && is_star(start - 1))
        start--;
    while (end - start < LONGEST_ROW && is_star(end))
        end++;
    return end - start;
}

size_t measure_stars(bool in_output, uint32_t lengths[MOST_STAR_ROWS])
{
    const struct syscall_abi *abi = &guest->abi;
    size_t count = 0;
    if (in_output) {
        uint64_t buffer = guest_register(abi->argument_registers[1]);
        uint64_t size = smaller(guest_register(abi->argument_registers[2]), SEARCHED_OUTPUT);
        for (uint64_t at = 0; at < size && count < MOST_STAR_ROWS; at++)
            if (is_star(buffer + at))
                at += lengths[count++] = row_at(buffer + at);
        return count;
    }
    for (uint32_t i = 0; i < abi->general_registers && count < MOST_STAR_ROWS; i++)
        count += !!(lengths[count] = row_at(guest_register((ptrdiff_t)i - abi->stack_register)));
    return count;
}
