/* Merges the rings' events into one sequence of words, in an order to play back.
 *
 * A stamp opens a piece of its stream, and pieces go out in the order of their stamps. Whatever a
 * thread did before it woke another thus comes first. Block ids are rewritten on the way, from each
 * process image's own to the recording's. */
#include "drain.h"

enum { NOT_READY = 0, MARGIN_WORDS = 8, GROUP_WORDS = 16 };

/* The caller keeps the table alive until it sets another. */
API void drain_set_ids(struct drain *drain, uint32_t process_image, const uint32_t *ids,
                       size_t count)
{
    GROW_TO(drain->tables, (size_t)process_image + 1);
    drain->tables.items[process_image] = (struct id_table){ids, count};
}

/* Adds a flag for each of the recording's next blocks. */
API void drain_mute(struct drain *drain, const uint8_t *flags, size_t count)
{
    EXTEND(drain->muted, flags, count);
}

/* Lower goes first: the rest of an open piece, then pieces by their stamps, then deaths. When a
 * thread died is not known, and one that was killed while it waited must not seem to go early. */
static uint64_t turn_of(struct drain *drain, struct source *source)
{
    uint32_t available = readable(&source->events);
    if (!available)
        return source->is_dead && !drain->damages ? UINT64_MAX - 1 : NOT_READY;
    const uint32_t *at = source->events.words + source->events.tail;
    if (available < STAMP_WORDS || !(*at & RECORD_FLAG) || HEADER_KIND(*at) != REC_STAMP)
        return 1;
    uint64_t sequence = ((const struct stamp *)(at + 1))->sequence;
    if (sequence < drain->horizon)
        return sequence + 2;
    return sequence < drain->arena->sequence ? NOT_READY : 1; /* No such stamp was given out. */
}

static bool next_stream(struct drain *drain, uint32_t *stream)
{
    uint64_t best = UINT64_MAX;
    for (size_t i = drain->waiting.count; i-- > 0;) {
        uint32_t index = drain->waiting.items[i];
        uint64_t turn = turn_of(drain, &drain->sources[index]);
        if (turn == NOT_READY) {
            drain->waiting.items[i] = drain->waiting.items[--drain->waiting.count];
        } else if (turn < best) {
            best = turn;
            *stream = index;
        }
    }
    return best != UINT64_MAX;
}

/* Nearly all words are block ids, so try several at a time. */
INLINE bool copy_group(const uint32_t *restrict at, uint32_t *restrict out, struct id_table table)
{
    __builtin_prefetch(at + 512);
#pragma GCC unroll GROUP_WORDS
    for (int i = 0; i < GROUP_WORDS; i++) {
        uint32_t word = at[i] - FIRST_BLOCK_ID;
        if (UNLIKELY(word >= table.count))
            return false;
        out[i] = table.ids[word];
    }
    return true;
}

/* Copies up to the next stamp, the ring's end or the output's. */
static uint32_t *copy_piece(struct drain *drain, struct source *source, uint32_t *out, size_t room)
{
    struct reader *reader = &source->events;
    struct id_table table = {0};
    if (source->process_image < drain->tables.count)
        table = drain->tables.items[source->process_image];
    const uint32_t *start = reader->words + reader->tail, *at = start;
    const uint32_t *end = start + readable(reader), *stop = MIN(end, start + room);
    bool is_damaged = false, has_accesses = false;
    const uint8_t *muted = drain->muted.items;
    uint32_t last = source->last_block, muted_count = drain->muted.count;
    while (at < stop) {
        while (!has_accesses && stop - at > GROUP_WORDS && copy_group(at, out, table))
            at += GROUP_WORDS, out += GROUP_WORDS, last = out[-1];
        uint32_t word = *at;
        if (word - FIRST_BLOCK_ID < table.count) {
            *out++ = last = table.ids[word - FIRST_BLOCK_ID];
            at++;
        } else if ((word & ~ACCESS_DETAIL_MASK) == ACCESS_HEADER && end - at >= ACCESS_WORDS) {
            __builtin_prefetch(at + 256);
            *out = word;
            memcpy(out + 1, at + 1, sizeof(struct access));
            out += last < muted_count && muted[last] ? 0 : ACCESS_WORDS;
            at += ACCESS_WORDS;
            has_accesses = true;
        } else {
            uint32_t words = 1 + HEADER_WORDS(word), kind = HEADER_KIND(word);
            if (word & RECORD_FLAG && (kind == REC_STAMP || kind == REC_WRAP) && at != start)
                break;
            is_damaged = !is_plugins_event(word) || words > end - at;
            if (is_damaged)
                break;
            *out = word;
            memcpy(out + 1, at + 1, (words - 1) * sizeof *at);
            out += words, at += words;
        }
    }
    source->last_block = last;
    reader->tail = at - reader->words;
    if (is_damaged || reader->tail == reader->size)
        skip_damage(drain, reader);
    if (source->is_dead && !readable(reader)) {
        /* Whoever waits for this thread must come after its last instruction. */
        *out = HEADER(REC_STAMP, 0, STAMP_WORDS - 1);
        *(struct stamp *)(out + 1) = (struct stamp){0, 0};
        out += STAMP_WORDS;
    }
    release_space(reader);
    return out;
}

static uint32_t *end_stream(struct drain *drain, uint32_t index, uint32_t *out)
{
    struct slot *slot = &drain->arena->slots[index];
    struct source *source = &drain->sources[index];
    uint64_t now = host_time();
    *out++ = HEADER(REC_END, slot->ending & (END_AT_BOUNDARY | END_BY_SIGNAL), WORDS(sizeof now));
    memcpy(out, &now, sizeof now);
    source->is_live = source->is_dead = false;
    publish_layout(drain, &source->events);
    publish_layout(drain, &source->code);
    slot->state = SLOT_FREE;
    return out + WORDS(sizeof now);
}

/* Gives the next of this round's events; 0 when the round is over. */
API size_t drain_events(struct drain *drain, uint32_t *output, size_t capacity)
{
    uint32_t *out = output, *full = output + capacity - RECORD_MAX_WORDS - 2 * MARGIN_WORDS;
    for (uint32_t index = 0; out < full && next_stream(drain, &index);) {
        size_t room = full - out;
        if (index != drain->stream) {
            *out++ = HEADER(REC_STREAM, 0, 1);
            *out++ = drain->stream = index;
        }
        struct source *source = &drain->sources[index];
        out = readable(&source->events) ? copy_piece(drain, source, out, room)
                                        : end_stream(drain, index, out);
    }
    return out - output;
}
