/* The little that the plugin must know about a block's instructions, from the guest's tables. */
#include "common.h"

uint32_t stack_writes_in(const uint8_t *code, size_t count, unsigned set)
{
    uint32_t verdicts = 0;
    const uint8_t *bytes = code + count;
    for (size_t i = 0; i < count; bytes += code[i++])
        verdicts |= verdict_on(bytes, code[i], guest_at_hand()->stack_writes[set]);
    if (verdicts & VERDICT_CONSTANT && verdicts & VERDICT_SKIPS)
        verdicts |= STACK_ADJUSTED;
    return verdicts & (STACK_ADJUSTED | STACK_SWITCHED);
}

/* The second set has short instructions, and long ones that start with a high half-word. */
static bool starts_long(const uint8_t *bytes)
{
    return (bytes[0] | (uint32_t)bytes[1] << 8) >= guest_at_hand()->long_prefix;
}

static int set_by_lengths(const uint8_t *code, size_t count, size_t trusted)
{
    const uint8_t *bytes = code + count;
    for (size_t i = 0; i < trusted; bytes += code[i++])
        if (code[i] == 2 || !starts_long(bytes))
            return code[i] == 2;
    return UNKNOWN_SET;
}

size_t trim_last_instruction(uint8_t *code, size_t count, const uint8_t *end)
{
    size_t given = code[count - 1];
    if (given > 2)
        code[count - 1] = starts_long(end - given) ? 4 : 2;
    return given - code[count - 1];
}

unsigned instruction_set_of(const uint8_t *code, size_t count, size_t trusted)
{
    bool has_two = guest_at_hand()->long_prefix;
    return has_two ? instruction_set_in_use(set_by_lengths(code, count, trusted)) : 0;
}
