/* Turns one track's slices into Perfetto packets that begin and end them. */
#include "edges.h"

/* Tags, which hold the field numbers of perfetto_trace.proto. */
enum {
    TRACE_PACKET = 1 << 3 | 2,
    PACKET_TIMESTAMP = 8 << 3,
    PACKET_SEQUENCE = 10 << 3,
    PACKET_TRACK_EVENT = 11 << 3 | 2,
    EVENT_CATEGORY_ID = 3 << 3,
    EVENT_ANNOTATION = 4 << 3 | 2,
    EVENT_TYPE = 9 << 3,
    EVENT_NAME_ID = 10 << 3,
    ANNOTATION_NUMBER = 4 << 3,
    ANNOTATION_NAME = 10 << 3 | 2,
};
enum { SLICE_BEGIN = 1, SLICE_END = 2 };

struct packet_cursor {
    uint64_t sequence;
    uint64_t time; /* of its last packet: time stamps are increments */
};

struct slice_labels {
    const uint32_t *name_ids;
    const uint64_t *extra_ends; /* further fields for each slice's begin event, already encoded */
    const uint8_t *extras;
    const uint8_t *category_ids; /* below 128; 0 for none */
};

static size_t varint_size(uint64_t value)
{
    return (70 - __builtin_clzll(value | 1)) / 7;
}

INLINE uint8_t *put_field(uint8_t *out, uint8_t tag, uint64_t value)
{
    *out++ = tag;
    if (LIKELY(value < 1 << 14)) { /* One byte or two, with no branch to mispredict. */
        unsigned is_long = value > 0x7f;
        out[0] = (value & 0x7f) | is_long << 7;
        out[1] = value >> 7;
        return out + 1 + is_long;
    }
    for (; value > 0x7f; value >>= 7)
        *out++ = value | 0x80;
    *out++ = value;
    return out;
}

INLINE uint8_t *put_packet(uint8_t *out, struct packet_cursor *cursor, uint64_t time, size_t event_size)
{
    uint64_t step = time > cursor->time ? time - cursor->time : 0;
    cursor->time += step;
    size_t size = 3 + varint_size(step) + varint_size(cursor->sequence) + varint_size(event_size);
    out = put_field(out, TRACE_PACKET, size + event_size);
    out = put_field(out, PACKET_TIMESTAMP, step);
    out = put_field(out, PACKET_SEQUENCE, cursor->sequence);
    return put_field(out, PACKET_TRACK_EVENT, event_size);
}

/* For a call whose length is not its count, as when it waited. */
static uint8_t *put_counted_end(uint8_t *out, struct packet_cursor *cursor, const struct slice *slice)
{
    static const char NAME[] = "instructions";
    size_t length = sizeof NAME - 1, size = 3 + length + varint_size(slice->instructions);
    out = put_field(put_packet(out, cursor, slice->end, 4 + size), EVENT_TYPE, SLICE_END);
    out = put_field(put_field(out, EVENT_ANNOTATION, size), ANNOTATION_NAME, length);
    return put_field(mempcpy(out, NAME, length), ANNOTATION_NUMBER, slice->instructions);
}

/* What a syscall did is only known at its end, which may come after its begin was written. */
INLINE uint8_t *put_end(uint8_t *out, struct packet_cursor *cursor, const struct slice *slices,
                        const struct slice_labels *labels, size_t index)
{
    unsigned flags = slices[index].flags;
    if (UNLIKELY(slices[index].instructions != slices[index].end - slices[index].start) &&
        !(flags & SLICE_SYSCALL))
        return put_counted_end(out, cursor, &slices[index]);
    uint64_t first = index ? labels->extra_ends[index - 1] : 0;
    size_t extra =
        flags & SLICE_SYSCALL && flags & SLICE_BEGUN ? labels->extra_ends[index] - first : 0;
    out = put_field(put_packet(out, cursor, slices[index].end, 2 + extra), EVENT_TYPE, SLICE_END);
    if (UNLIKELY(extra))
        memcpy(out, labels->extras + first, extra);
    return out + extra;
}

INLINE uint8_t *put_begin(uint8_t *out, struct packet_cursor *cursor, const struct slice *slices,
                          const struct slice_labels *labels, size_t index)
{
    uint64_t first = index ? labels->extra_ends[index - 1] : 0;
    size_t extra = labels->extra_ends[index] - first;
    uint32_t name = labels->name_ids[index], category = labels->category_ids[index];
    size_t size = 3 + varint_size(name) + (category ? 2 : 0) + extra;
    out = put_packet(out, cursor, slices[index].start, size);
    if (category)
        out = put_field(out, EVENT_CATEGORY_ID, category);
    out = put_field(out, EVENT_TYPE, SLICE_BEGIN);
    out = put_field(out, EVENT_NAME_ID, name);
    if (UNLIKELY(extra))
        memcpy(out, labels->extras + first, extra);
    return out + extra;
}

/* `out` needs 96 bytes a slice, and room for the extras. Packets are cut into runs of about
 * `run_bytes`; `cuts` gets the offset at which each ends. Returns the number of runs. */
API size_t perfetto_encode(struct packet_cursor *given, const struct slice *slices, size_t count,
                           const struct slice_labels *columns, uint8_t *output, size_t run_bytes,
                           uint64_t *cuts)
{
    /* Copies, which the compiler knows that the output can't overlap. */
    struct packet_cursor cursor = *given;
    const struct slice_labels labels = *columns;
    uint32_t *edges = checked(malloc((2 * count + 1) * sizeof *edges));
    size_t edge_count = order_edges(slices, count, edges), runs = 0, run_start = 0;
    uint8_t *out = output;
    for (size_t i = 0; i < edge_count; i++) {
        out = edges[i] & EDGE_ENDS ? put_end(out, &cursor, slices, &labels, edges[i] >> 1)
                                   : put_begin(out, &cursor, slices, &labels, edges[i] >> 1);
        if ((size_t)(out - output) - run_start >= run_bytes)
            cuts[runs++] = run_start = out - output;
    }
    cuts[runs++] = out - output;
    *given = cursor;
    free(edges);
    return runs;
}
