/* A polynomial hash modulo 2^61 - 1. That of two pieces in a row follows from each one's own. */
#pragma once

#include "base/native.h"

#define HASH_MODULUS ((1ll << 61) - 1)

/* Appending it gives hash * power + value. */
struct hash_piece {
    int64_t power_times_8, value; /* both residues are the ones nearest to 0 */
};

/* Reduces only so far that it cannot overflow. */
INLINE int64_t hash_append(int64_t hash, struct hash_piece piece)
{
    __int128 product = (__int128)hash * piece.power_times_8;
    return (int64_t)(product >> 64) + (int64_t)(((uint64_t)product >> 3) + piece.value);
}

INLINE struct hash_piece hash_piece_of(uint64_t value)
{
    return (struct hash_piece){8 * 0x0c4f5a1d92b7e36bll, value >> 4};
}

INLINE uint64_t hash_result(int64_t hash)
{
    return (hash % HASH_MODULUS + HASH_MODULUS) % HASH_MODULUS;
}

INLINE int64_t nearest_residue(int64_t value)
{
    int64_t residue = hash_result(value);
    return residue > HASH_MODULUS / 2 ? residue - HASH_MODULUS : residue;
}

/* The one piece that appends as much as `count` values, which take 0 to `hash`. */
INLINE struct hash_piece hash_piece_for(int64_t hash, uint64_t count)
{
    int64_t power = 1;
    while (count--)
        power = hash_append(power, hash_piece_of(0));
    return (struct hash_piece){8 * nearest_residue(power), nearest_residue(hash)};
}
