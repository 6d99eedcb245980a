/* A block that starts among the instructions of Thumb's `it` clears their conditions in the register
 * file before any callback. If we leave that block and start it again, they must be put back. */
#include <search.h>

#include "private.h"

enum { SEARCH_WORDS = 256, NOT_ZERO = 0x40000000, LATER_FLAGS = 3 };

struct start {
    uint32_t address, conditions;
};

static size_t conditions_at; /* in words, or 0 */
static void *starts;         /* a tree, which the turn guards */

static uint32_t *conditions(void)
{
    return (uint32_t *)self.registers + conditions_at;
}

static int by_address(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(uint32_t));
}

static struct start *start_at(uint32_t address)
{
    struct start **found = tfind(&address, &starts, by_address);
    return found ? *found : NULL;
}

/* They follow the flags, of which only "not zero" has a bit set at first. */
void find_thumb_conditions(void)
{
    for (size_t at = 0; guest->long_prefix && at < SEARCH_WORDS; at++)
        if (((const uint32_t *)self.registers)[at] == NOT_ZERO)
            conditions_at = at + LATER_FLAGS;
}

void note_thumb_conditions(const struct qemu_block *block)
{
    if (!conditions_at || !self.registers)
        return;
    struct start new = {block_address(block), *conditions()}, *known = start_at(new.address);
    if (known)
        *known = new;
    else if (new.conditions)
        tsearch(memcpy(malloc(sizeof new), &new, sizeof new), &starts, by_address);
}

void restore_thumb_conditions(uint64_t address)
{
    const struct start *known = start_at(address);
    if (known)
        *conditions() = known->conditions;
}
