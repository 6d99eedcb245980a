/* A polynomial hash over instructions, modulo a prime. The hash of two blocks in a row equals that
 * of one block with the same instructions, so it does not matter where QEMU split them. Only their
 * bytes count, so neither does where the code was loaded. */
#include "engine.h"

#define MODULUS ((1ll << 61) - 1)

static int64_t nearest_residue(int64_t value)
{
    int64_t residue = hash_result(value);
    return residue > MODULUS / 2 ? residue - MODULUS : residue;
}

uint64_t hash_result(int64_t hash)
{
    return (hash % MODULUS + MODULUS) % MODULUS;
}

struct hash_step hash_step_for(int64_t hash, uint64_t count)
{
    int64_t power = 1;
    while (count--)
        power = hash_append(power, hash_step_of(0));
    return (struct hash_step){8 * nearest_residue(power), nearest_residue(hash)};
}

struct hash_step hash_instructions(const struct engine *engine, const struct block *block,
                                   uint32_t count)
{
    const uint8_t *lengths = engine->code.items + block->code;
    const uint8_t *byte = lengths + block->instructions;
    int64_t hash = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t value = lengths[i];
        for (const uint8_t *end = byte + lengths[i]; byte < end; byte++) {
            value = (value ^ *byte) * 0x9e3779b97f4a7c15ull;
            value ^= value >> 29;
        }
        hash = hash_append(hash, hash_step_of(value));
    }
    return hash_step_for(hash, count);
}
