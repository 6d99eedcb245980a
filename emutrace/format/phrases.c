/* Cuts the blocks among the events into phrases, and spells phrases out again.
 *
 * A program takes the same few thousand paths over and over. Each is stored once in a chunk, and
 * then by its number, so zstd and the engine deal with one word where the guest ran 25 blocks. */
#include "base/native.h"
#include "wire.h"

enum { SLOT_BITS = 17, MOST_PROBES = 8, CHOICES = 16, LOOKUPS = 32 };

/* Odd, and with no pattern that small ids could cancel. */
#define FACTOR(i)                                                                                  \
    ((uint32_t)(((i) + 1) * 0x9e3779b97f4a7c15ull * ((i) + 77) * ((i) + 1001) >> 32) | 1)
#define FOUR_FACTORS(i) FACTOR(i), FACTOR(i + 1), FACTOR(i + 2), FACTOR(i + 3)
static const uint32_t HASH_FACTORS[PHRASE_BLOCKS] = {
    FOUR_FACTORS(0),  FOUR_FACTORS(4),  FOUR_FACTORS(8),  FOUR_FACTORS(12),
    FOUR_FACTORS(16), FOUR_FACTORS(20), FOUR_FACTORS(24), FOUR_FACTORS(28)};

struct phrase_book {
    uint32_t phrases[MOST_PHRASES][PHRASE_BLOCKS]; /* padded */
    uint16_t slots[1 << SLOT_BITS];                /* by hash: 1 + a phrase's number */
    uint32_t count;
};

API void phrase_book_clear(struct phrase_book *book)
{
    memset(book->slots, 0, sizeof book->slots);
    book->count = 0;
}

/* Ends at the block with the least hash, so that a path is cut alike wherever cutting began. */
INLINE unsigned choose_length(const uint32_t *window)
{
    uint32_t any = 0, least = UINT32_MAX;
    for (int i = 0; i < PHRASE_BLOCKS; i++)
        any |= window[i];
    if (UNLIKELY(any & RECORD_FLAG)) {
        unsigned length = 0;
        while (!(window[length] & RECORD_FLAG))
            length++;
        return length;
    }
    const uint32_t *choices = window + PHRASE_BLOCKS - CHOICES;
#pragma GCC unroll 2 /* GCC would otherwise unroll it wholly, and then not vectorize it. */
    for (uint32_t i = 0; i < CHOICES; i++) {
        uint32_t key = (choices[i] * 0x9e3779b1u & -CHOICES) | (CHOICES - 1 - i);
        least = MIN(least, key);
    }
    return PHRASE_BLOCKS - least % CHOICES;
}

INLINE uint32_t padded(const uint32_t *window, int length, int i)
{
    return window[i] | -(uint32_t)(i >= length);
}

INLINE uint32_t hash_of(const uint32_t *window, int length)
{
    uint32_t hash = 0;
    for (uint32_t i = 0; i < PHRASE_BLOCKS; i++)
        hash += padded(window, length, i) * HASH_FACTORS[i];
    return hash * 0x9e3779b1u >> (32 - SLOT_BITS);
}

INLINE bool is_same(const uint32_t *phrase, const uint32_t *window, int length)
{
    uint32_t difference = 0;
    for (int i = 0; i < PHRASE_BLOCKS; i++)
        difference |= phrase[i] ^ padded(window, length, i);
    return !difference;
}

static uint32_t *define(struct phrase_book *book, uint32_t slot, const uint32_t *window, int length,
                        uint32_t *out)
{
    if (book->count == MOST_PHRASES)
        phrase_book_clear(book);
    for (int i = 0; i < PHRASE_BLOCKS; i++)
        book->phrases[book->count][i] = padded(window, length, i);
    *out++ = HEADER(REC_PHRASE, book->count ? 0 : PHRASE_IS_FIRST, length);
    book->slots[slot] = ++book->count;
    memcpy(out, window, length * sizeof *out);
    return out + length;
}

INLINE uint32_t *put_phrase(struct phrase_book *book, uint32_t slot, const uint32_t *window,
                            int length, uint32_t *out)
{
    for (int probes = 1; book->slots[slot]; slot = (slot + 1) % (1 << SLOT_BITS)) {
        uint32_t number = book->slots[slot] - 1;
        if (LIKELY(is_same(book->phrases[number], window, length))) {
            *out = number;
            return out + 1;
        }
        if (++probes > MOST_PROBES)
            break;
    }
    return define(book, slot, window, length, out);
}

/* Takes a few phrases, with a whole window for each before `end`. Looking one up misses the cache
 * twice, so each step is done for all of them before the next. */
INLINE const uint32_t *put_group(struct phrase_book *book, const uint32_t *at, const uint32_t *end,
                                 uint32_t **out)
{
    uint32_t lengths[LOOKUPS], slots[LOOKUPS], count = 0;
    for (const uint32_t *next = at;
         count < LOOKUPS && end - next >= PHRASE_BLOCKS && !(*next & RECORD_FLAG); count++) {
        lengths[count] = choose_length(next);
        slots[count] = hash_of(next, lengths[count]);
        __builtin_prefetch(&book->slots[slots[count]]);
        next += lengths[count];
    }
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t *phrase = book->phrases[(book->slots[slots[i]] - 1u) % MOST_PHRASES];
        __builtin_prefetch(phrase);
        __builtin_prefetch(phrase + PHRASE_BLOCKS / 2);
    }
    for (uint32_t i = 0; i < count; at += lengths[i++])
        *out = put_phrase(book, slots[i], at, lengths[i], *out);
    return at;
}

/* Takes whole records. `phrased` must hold 2 * count words. Returns how many it got. */
TUNED(size_t, cut_phrases,
      (struct phrase_book *book, const uint32_t *words, size_t count, uint32_t *restrict phrased),
      (book, words, count, phrased))
{
    uint32_t *out = phrased, last_words[PHRASE_BLOCKS];
    for (const uint32_t *at = words, *end = words + count; at < end;) {
        if (UNLIKELY(*at & RECORD_FLAG)) {
            size_t size = MIN(1 + HEADER_WORDS(*at), end - at);
            memcpy(out, at, size * sizeof *at);
            at += size, out += size;
        } else if (end - at >= PHRASE_BLOCKS) {
            at = put_group(book, at, end, &out);
        } else {
            memcpy(memset(last_words, 0xff, sizeof last_words), at, (end - at) * sizeof *at);
            at += put_group(book, last_words, last_words + PHRASE_BLOCKS, &out) - last_words;
        }
    }
    return out - phrased;
}

struct speller {
    size_t at;
    uint32_t count;
    uint32_t headers[MOST_PHRASES]; /* where each phrase was defined */
};

/* Undoes that for one chunk, a piece at a time, from a zeroed speller. `words` must have room for
 * any record. Returns how many it got: 0 at the end, and -1 at damage. */
API ptrdiff_t spell_phrases(struct speller *speller, const uint32_t *phrased, size_t count,
                            uint32_t *restrict words, size_t room)
{
    size_t spelled = 0, at = speller->at;
    while (at < count && room - spelled > RECORD_MAX_WORDS) {
        uint32_t word = phrased[at];
        size_t first = at, size = 1 + HEADER_WORDS(word);
        if (LIKELY(word < speller->count)) {
            first = speller->headers[word] + 1, size = HEADER_WORDS(phrased[first - 1]);
            at++;
        } else if (!(word & RECORD_FLAG) || size > count - at) {
            return -1;
        } else if (is_phrase_header(word)) {
            speller->count *= !(HEADER_DETAIL(word) & PHRASE_IS_FIRST);
            if (speller->count == MOST_PHRASES)
                return -1;
            speller->headers[speller->count++] = at;
            at += size, first++, size--;
        } else {
            at += size;
        }
        memcpy(words + spelled, phrased + first, size * sizeof *words);
        spelled += size;
    }
    speller->at = at;
    return spelled;
}
