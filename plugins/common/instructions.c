#include "instructions.h"

#include "stream.h"

enum { MODE_SEARCH_BYTES = 1024, UNDECIDED = 2 };

static uint32_t first_word(const uint8_t *bytes, size_t size)
{
    uint32_t word = 0;
    for (size_t i = 0; i < size && i < 4; i++)
        word |= (uint32_t)bytes[i] << 8 * i;
    return word;
}

uint32_t verdict_on(const uint8_t *bytes, size_t size, const struct pattern *pattern)
{
    uint32_t word = first_word(bytes, size);
    while ((word & pattern->mask) != pattern->value) /* The list ends in one that fits all. */
        pattern++;
    return pattern->verdict;
}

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
static unsigned set_by_lengths(const uint8_t *code, size_t count, size_t trusted)
{
    const uint8_t *bytes = code + count;
    for (size_t i = 0; i < trusted; bytes += code[i++])
        if (code[i] == 2 || first_word(bytes, 2) < guest_at_hand()->long_prefix)
            return code[i] == 2;
    return UNDECIDED;
}

size_t trim_last_instruction(uint8_t *code, size_t count, const uint8_t *end)
{
    size_t given = code[count - 1];
    if (given > 2)
        code[count - 1] = first_word(end - given, 2) < guest_at_hand()->long_prefix ? 2 : 4;
    return given - code[count - 1];
}

/* QEMU does not say which set it translated, but some byte of its register file does. Blocks whose
 * lengths give them away rule out the other bytes; those that are left decide the rest. */
unsigned instruction_set_of(const uint8_t *code, size_t count, size_t trusted)
{
    static bool is_ruled_out[MODE_SEARCH_BYTES], was_seen[2];
    static unsigned latest;
    if (!guest_at_hand()->long_prefix)
        return 0;
    const uint8_t *file = self.registers;
    unsigned set = set_by_lengths(code, count, trusted), votes[2] = {0, 0};
    for (size_t i = 0; file && i < MODE_SEARCH_BYTES; i++) {
        is_ruled_out[i] |= file[i] > 1 || (set != UNDECIDED && file[i] != set);
        if (!is_ruled_out[i])
            votes[file[i]]++;
    }
    if (set != UNDECIDED)
        was_seen[latest = set] = true;
    else if (was_seen[0] && was_seen[1])
        set = votes[0] == votes[1] ? latest : votes[1] > votes[0];
    else /* Constants have not been ruled out yet, so a single change counts. */
        set = votes[!latest] && was_seen[latest] ? !latest : latest;
    return set;
}
