/* Writes words as one, two or three half-words. Most are small block ids, and zstd is both quicker
 * and tighter when it does not have to match their zeros. */
#include "base/native.h"

enum { TWO_HALVES = 0xe000, THREE_HALVES = 0xffff, RUN_WORDS = 32 };

/* `out` must hold 3 * count half-words. Returns how many it got. */
API size_t narrow_words(const uint32_t *restrict words, size_t count, uint16_t *restrict halves)
{
    uint16_t *out = halves;
    for (const uint32_t *at = words, *end = words + count; at < end;) {
        if (end - at >= RUN_WORDS) {
            uint32_t is_wide = 0;
            for (int i = 0; i < RUN_WORDS; i++) {
                is_wide |= at[i] >= TWO_HALVES;
                out[i] = at[i];
            }
            if (!is_wide) {
                at += RUN_WORDS, out += RUN_WORDS;
                continue;
            }
        }
        for (const uint32_t *stop = at + MIN(end - at, RUN_WORDS); at < stop; at++) {
            uint32_t high = *at >> 16;
            if (high >= THREE_HALVES - TWO_HALVES) {
                *out++ = THREE_HALVES;
                *out++ = high;
            } else if (*at >= TWO_HALVES) {
                *out++ = TWO_HALVES + high;
            }
            *out++ = *at;
        }
    }
    return out - halves;
}

/* `words` must hold `count`. Returns how many it got, or -1 if the last is cut off. */
API ptrdiff_t widen_words(const uint16_t *restrict halves, size_t count, uint32_t *restrict words)
{
    uint32_t *out = words;
    for (const uint16_t *at = halves, *end = halves + count; at < end;) {
        if (end - at >= RUN_WORDS) {
            uint16_t is_wide = 0;
            for (int i = 0; i < RUN_WORDS; i++) {
                is_wide |= at[i] >= TWO_HALVES;
                out[i] = at[i];
            }
            if (!is_wide) {
                at += RUN_WORDS, out += RUN_WORDS;
                continue;
            }
        }
        for (const uint16_t *stop = at + MIN(end - at, RUN_WORDS); at < stop;) {
            size_t size = 1 + (*at >= TWO_HALVES) + (*at == THREE_HALVES);
            if (size > (size_t)(end - at))
                return -1;
            uint32_t high = size == 3 ? at[1] : size == 2 ? *at - TWO_HALVES : 0;
            *out++ = high << 16 | at[size - 1];
            at += size;
        }
    }
    return out - words;
}
