/* Takes memory accesses out of a row of events, and puts them back.
 *
 * A site is "the nth access after this block". Each site predicts whether an access comes, of what
 * kind, that it lies one more stride on, and that a store repeats its value. A load is predicted
 * from a small copy of the memory seen so far. The surprises list where the kind was wrong. The
 * other columns have, per access, a byte with two lengths, and as many bytes of the two errors. */
#include "base/native.h"
#include "wire.h"

enum { SITE_BITS = 15, SHADOW_BITS = 15, NO_ACCESS = 0, MOST_RANGES = 16 };

struct site {
    uint64_t address, value;
    int32_t stride;
    uint32_t header;
};

struct predictor {
    struct site sites[1 << SITE_BITS];
    uint64_t shadow[1 << SHADOW_BITS];
    uint32_t next;
    uint64_t right_in_a_row;
};

enum { SURPRISES, LENGTHS, ADDRESSES, VALUES, ACCESS_COLUMNS };

/* Errors are read and written as whole words, so those columns need 8 bytes of slack. */
struct columns {
    uint32_t *events;
    uint8_t *bytes[ACCESS_COLUMNS];
    size_t event_words, sizes[ACCESS_COLUMNS];
};

/* Which accesses to put back: those that touch any range, or all if there is none. */
struct access_filter {
    uint32_t stores_only, count;
    struct address_range {
        uint64_t start, size;
    } ranges[MOST_RANGES];
};

INLINE uint32_t first_site(uint32_t word)
{
    return word * 0x9e3779b1u >> (32 - SITE_BITS);
}

INLINE uint8_t *put_varint(uint8_t *out, uint64_t value)
{
    for (; value > 0x7f; value >>= 7)
        *out++ = value | 0x80;
    *out++ = value;
    return out;
}

INLINE uint64_t get_varint(const uint8_t **at, const uint8_t *end)
{
    uint64_t value = 0;
    for (unsigned shift = 0; *at < end && shift < 64; shift += 7) {
        uint8_t byte = *(*at)++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* By a number of bytes. */
static const uint64_t MASKS[16] = {0,          0xff,         0xffff,         0xffffff,
                                   0xffffffff, 0xffffffffff, 0xffffffffffff, ~0ull >> 8, ~0ull};

/* Unlike a varint, this takes no branch. Returns the length. */
INLINE unsigned put_error(uint8_t **out, uint64_t error)
{
    unsigned length = ((63 ^ __builtin_clzll(error | 1)) >> 3) + (error != 0);
    memcpy(*out, &error, sizeof error);
    *out += length;
    return length;
}

INLINE uint64_t get_error(const uint8_t **at, unsigned length)
{
    uint64_t error;
    memcpy(&error, *at, sizeof error);
    *at += length;
    return error & MASKS[length];
}

/* A stride is only worth keeping while it is short; a long jump says nothing about the next. */
INLINE void learn_address(struct site *site, uint64_t address)
{
    int64_t step = address - site->address;
    site->stride = (uint64_t)step + 64 <= 128 ? step : 0;
    site->address = address;
}

struct guess {
    uint64_t *word, remembered, mask, value;
    unsigned shift;
};

INLINE struct guess guess_value(struct predictor *predictor, const struct site *site,
                                uint32_t header)
{
    uint32_t detail = WIDE_DETAIL(header);
    struct guess guess = {.word = &predictor->shadow[site->address / 8 % (1 << SHADOW_BITS)],
                          .mask = MASKS[ACCESS_SIZE(detail)], .shift = site->address % 8 * 8};
    guess.remembered = *guess.word >> guess.shift;
    guess.value = guess.remembered ^ ((guess.remembered ^ site->value) & -(uint64_t)(detail & 1));
    return guess;
}

INLINE void learn_value(struct site *site, struct guess guess, uint64_t value)
{
    *guess.word ^= ((guess.remembered ^ value) & guess.mask) << guess.shift;
    site->value = value;
}

struct errors {
    uint64_t address, value;
};

struct splitting {
    uint32_t *events;
    uint8_t *surprises, *lengths, *addresses, *values;
};

/* Takes whole records until it has reached `stop`. Returns where it got to. */
INLINE const uint32_t *predict(struct predictor *restrict predictor, const uint32_t *restrict at,
                               const uint32_t *stop, struct splitting *out, struct errors **errors)
{
    uint32_t next = predictor->next;
    uint64_t right = predictor->right_in_a_row;
    while (at < stop) {
        uint32_t word = *at;
        bool is_access = (word & ~ACCESS_DETAIL_MASK) == ACCESS_HEADER;
        struct site *site = &predictor->sites[next % (1 << SITE_BITS)];
        uint32_t header = is_access ? word : NO_ACCESS;
        if (LIKELY(site->header == header)) {
            right++;
        } else {
            out->surprises = put_varint(out->surprises, right + 1);
            out->surprises = put_varint(out->surprises, is_access ? WIDE_DETAIL(word) + 1 : 0);
            site->header = header;
            right = 0;
        }
        if (is_access) {
            struct access access = *(const struct access *)(at + 1);
            int64_t error = access.address - site->address - site->stride;
            learn_address(site, access.address);
            struct guess guess = guess_value(predictor, site, word);
            learn_value(site, guess, access.value & guess.mask);
            *(*errors)++ = (struct errors){(uint64_t)error << 1 ^ error >> 63,
                                           (access.value ^ guess.value) & guess.mask};
            at += ACCESS_WORDS, next++;
        } else {
            *out->events++ = *at++;
            for (uint32_t left = word & RECORD_FLAG ? HEADER_WORDS(word) : 0; left; left--)
                *out->events++ = *at++;
            next = first_site(word);
        }
    }
    predictor->next = next;
    predictor->right_in_a_row = right;
    return at;
}

/* The events must hold `count` words, the surprises 12 * count bytes, and the rest 2 * count.
 * Packing is a pass of its own, since stores to computed places hold up the predictor's loads. It
 * counts leading zeros, which is slow on AMD's processors without their newer instructions. */
TUNED(void, split_accesses,
      (struct predictor *predictor, const uint32_t *at, size_t count, struct columns *columns),
      (predictor, at, count, columns))
{
    enum { GROUP = 512 };
    uint8_t **starts = columns->bytes;
    struct splitting out = {columns->events, starts[SURPRISES], starts[LENGTHS], starts[ADDRESSES],
                            starts[VALUES]};
    for (const uint32_t *end = at + count; at < end;) {
        struct errors group[GROUP], *filled = group;
        at = predict(predictor, at, at + MIN(end - at, GROUP * ACCESS_WORDS), &out, &filled);
        for (const struct errors *each = group; each < filled; each++) {
            struct errors errors = *each;
            unsigned length = put_error(&out.addresses, errors.address);
            *out.lengths++ = length | put_error(&out.values, errors.value) << 4;
        }
    }
    columns->event_words = out.events - columns->events;
    const uint8_t *ends[] = {out.surprises, out.lengths, out.addresses, out.values};
    for (int i = 0; i < ACCESS_COLUMNS; i++)
        columns->sizes[i] = ends[i] - starts[i];
}

INLINE bool passes(const struct access_filter *access_filter, uint32_t detail, uint64_t address)
{
    bool is_touched = !access_filter->count;
    for (uint32_t i = 0; i < access_filter->count; i++)
        is_touched |= (address - access_filter->ranges[i].start < access_filter->ranges[i].size) |
                      (access_filter->ranges[i].start - address < ACCESS_SIZE(detail));
    return is_touched & ((detail & 1) >= access_filter->stores_only);
}

/* Undoes the splits of one chunk, with a fresh predictor. Returns the number of words, or -1 if the
 * columns do not end together. */
API ptrdiff_t merge_accesses(struct predictor *restrict predictor, const struct columns *columns,
                             const struct access_filter *access_filter, uint32_t *restrict words,
                             size_t capacity)
{
    const uint32_t *event = columns->events, *events_end = event + columns->event_words;
    const uint8_t *ends[ACCESS_COLUMNS];
    for (int i = 0; i < ACCESS_COLUMNS; i++)
        ends[i] = columns->bytes[i] + columns->sizes[i];
    const uint8_t *surprise = columns->bytes[SURPRISES], *length = columns->bytes[LENGTHS];
    const uint8_t *address = columns->bytes[ADDRESSES], *value = columns->bytes[VALUES];
    uint32_t *out = words, *out_end = words + capacity, next = 0;
    /* Counts down to the next surprise; after the last it starts from 0 and never gets there. */
    uint64_t countdown = get_varint(&surprise, ends[SURPRISES]);
    while (out < out_end) {
        struct site *site = &predictor->sites[next % (1 << SITE_BITS)];
        if (--countdown == 0) {
            uint32_t kind = get_varint(&surprise, ends[SURPRISES]);
            site->header = kind ? ACCESS_HEADER | ((kind - 1) << 13 & ACCESS_DETAIL_MASK) : 0;
            countdown = get_varint(&surprise, ends[SURPRISES]);
        }
        if (site->header != NO_ACCESS) {
            if (out_end - out < ACCESS_WORDS || length == ends[LENGTHS] ||
                address > ends[ADDRESSES] || value > ends[VALUES])
                break;
            uint64_t code = get_error(&address, *length & 15);
            learn_address(site, site->address + site->stride + (code >> 1 ^ -(code & 1)));
            struct guess guess = guess_value(predictor, site, site->header);
            learn_value(site, guess,
                        (get_error(&value, *length++ >> 4) ^ guess.value) & guess.mask);
            if (passes(access_filter, WIDE_DETAIL(site->header), site->address)) {
                *out = site->header;
                *(struct access *)(out + 1) = (struct access){site->address, site->value};
                out += ACCESS_WORDS;
            }
            next++;
        } else {
            if (event == events_end)
                break;
            ptrdiff_t size = 1 + (*event & RECORD_FLAG ? HEADER_WORDS(*event) : 0);
            if (size > events_end - event || size > out_end - out)
                break;
            next = first_site(*event);
            *out++ = *event++;
            while (--size)
                *out++ = *event++;
        }
    }
    bool is_whole = event == events_end && length == ends[LENGTHS] && address == ends[ADDRESSES] &&
                    value == ends[VALUES];
    return is_whole ? out - words : -1;
}
