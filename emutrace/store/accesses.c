/* Takes memory accesses out of a row of events, and puts them back.
 *
 * A site is "the nth access after this block". Each site predicts whether an access comes, of what
 * kind, and that it lies one more stride on. The first column lists where the kind was wrong; the
 * second has one varint per access, which is 0 when the address was right. */
#include "native.h"
#include "wire.h"

enum { SITE_BITS = 16, NO_ACCESS = 0, VARINT_MAX_BYTES = 10 };

struct site {
    uint64_t address;
    int32_t stride;
    uint32_t header;
};

struct predictor {
    struct site sites[1 << SITE_BITS];
    uint32_t next;
    uint64_t right_in_a_row;
};

struct columns {
    uint32_t *events;
    uint8_t *surprises, *addresses;
    size_t event_words, surprise_bytes, address_bytes;
};

API size_t predictor_size(void)
{
    return sizeof(struct predictor);
}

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

/* A stride is only worth keeping while it is short; a long jump says nothing about the next. */
INLINE void learn(struct site *site, uint64_t address)
{
    int64_t step = address - site->address;
    site->stride = (uint64_t)step + 64 <= 128 ? step : 0;
    site->address = address;
}

/* The columns must hold `count` words, 12 * count bytes and 4 * count bytes. */
API void split_accesses(struct predictor *predictor, const uint32_t *words, size_t count,
                        struct columns *columns)
{
    uint32_t *events = columns->events, next = predictor->next;
    uint8_t *surprises = columns->surprises, *addresses = columns->addresses;
    uint64_t right = predictor->right_in_a_row;
    for (const uint32_t *at = words, *end = words + count; at < end;) {
        uint32_t word = *at;
        bool is_access = (word & ~ACCESS_DETAIL_MASK) == ACCESS_HEADER;
        struct site *site = &predictor->sites[next % (1 << SITE_BITS)];
        uint32_t header = is_access ? word : NO_ACCESS;
        if (LIKELY(site->header == header)) {
            right++;
        } else {
            surprises = put_varint(surprises, right + 1);
            surprises = put_varint(surprises, is_access ? HEADER_DETAIL(word) + 1 : 0);
            site->header = header;
            right = 0;
        }
        if (is_access) {
            uint64_t address = ((const struct access *)(at + 1))->address;
            int64_t error = address - site->address - site->stride;
            addresses = put_varint(addresses, (uint64_t)error << 1 ^ error >> 63);
            learn(site, address);
            at += ACCESS_WORDS, next++;
        } else {
            *events++ = *at++;
            for (uint32_t left = word & RECORD_FLAG ? HEADER_WORDS(word) : 0; left; left--)
                *events++ = *at++;
            next = first_site(word);
        }
    }
    predictor->next = next;
    predictor->right_in_a_row = right;
    columns->event_words = events - columns->events;
    columns->surprise_bytes = surprises - columns->surprises;
    columns->address_bytes = addresses - columns->addresses;
}

/* Undoes the splits of one chunk, with a fresh predictor. Returns the number of words. */
API size_t merge_accesses(struct predictor *predictor, const struct columns *columns,
                          uint32_t *words, size_t capacity)
{
    const uint32_t *event = columns->events, *events_end = event + columns->event_words;
    const uint8_t *surprise = columns->surprises, *address = columns->addresses;
    const uint8_t *surprises_end = surprise + columns->surprise_bytes;
    const uint8_t *addresses_end = address + columns->address_bytes;
    uint32_t *out = words, *out_end = words + capacity, next = 0;
    /* Counts down to the next surprise; after the last it starts from 0 and never gets there. */
    uint64_t countdown = get_varint(&surprise, surprises_end);
    while (out < out_end) {
        struct site *site = &predictor->sites[next % (1 << SITE_BITS)];
        if (--countdown == 0) {
            uint32_t kind = get_varint(&surprise, surprises_end);
            site->header = kind ? ACCESS_HEADER | ((kind - 1) << 13 & ACCESS_DETAIL_MASK) : 0;
            countdown = get_varint(&surprise, surprises_end);
        }
        if (site->header != NO_ACCESS) {
            if (out_end - out < ACCESS_WORDS || address == addresses_end)
                break;
            uint64_t code = get_varint(&address, addresses_end);
            learn(site, site->address + site->stride + (code >> 1 ^ -(code & 1)));
            *out = site->header;
            ((struct access *)(out + 1))->address = site->address;
            out += ACCESS_WORDS, next++;
        } else {
            if (event == events_end)
                break;
            ptrdiff_t size = 1 + (*event & RECORD_FLAG ? HEADER_WORDS(*event) : 0);
            if (size > events_end - event || size > out_end - out)
                break;
            next = first_site(*event);
            while (size--)
                *out++ = *event++;
        }
    }
    return out - words;
}
