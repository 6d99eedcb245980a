/* Takes the inputs out of the events, so that only a replay reads them. */
#include "base/native.h"
#include "ops.h"

struct input_columns {
    VECTOR(struct op) ops;
    VECTOR(uint8_t) bytes; /* of all ops in a row, so that what was cut into several is whole */
};

/* Leaves each record's header, and gives the number of words that are left. */
API size_t split_inputs(struct input_columns *out, uint32_t *words, size_t count)
{
    uint32_t *kept = words;
    for (const uint32_t *at = words, *end = words + count; at < end;) {
        if (!(*at & RECORD_FLAG)) {
            *kept++ = *at++;
            continue;
        }
        size_t length = HEADER_WORDS(*at), size = length * sizeof *at;
        if (HEADER_KIND(*at) != REC_INPUT) {
            memmove(kept, at, sizeof *at + size);
            kept += 1 + length;
        } else if (size >= sizeof(struct op)) {
            struct op op = *(const struct op *)(at + 1);
            op.bytes = MIN(op.bytes, size - sizeof op);
            PUSH(out->ops) = op;
            EXTEND(out->bytes, (const uint8_t *)(at + 1) + sizeof op, op.bytes);
            *kept++ = HEADER(REC_INPUT, 0, 0);
        }
        at += 1 + length;
    }
    return kept - words;
}
