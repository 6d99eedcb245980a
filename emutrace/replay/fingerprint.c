/* A polynomial hash over instructions, modulo a prime. The hash of two blocks in a row equals that
 * of one block with the same instructions, so it does not matter where QEMU split them. Only their
 * bytes count, so neither does where the code was loaded. */
#include "engine.h"

#define BASE 0x0c4f5a1d92b7e36bull

uint64_t hash_powers[MAX_BLOCK_INSTRUCTIONS + 1];

__attribute__((constructor)) static void compute_powers(void)
{
    hash_powers[0] = 1;
    for (int i = 1; i <= MAX_BLOCK_INSTRUCTIONS; i++)
        hash_powers[i] = (unsigned __int128)hash_powers[i - 1] * BASE % HASH_MODULUS;
}

uint64_t hash_instructions(const struct engine *engine, const struct block *block, uint32_t count)
{
    const uint8_t *lengths = engine->code.items + block->code;
    const uint8_t *byte = lengths + block->instructions;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t value = lengths[i];
        for (const uint8_t *end = byte + lengths[i]; byte < end; byte++) {
            value = (value ^ *byte) * 0x9e3779b97f4a7c15ull;
            value ^= value >> 29;
        }
        hash = hash_append(hash, 1, value % HASH_MODULUS);
    }
    return hash % HASH_MODULUS;
}
