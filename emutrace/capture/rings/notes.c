/* Starts a round, and puts the notes of all rings in the order in which they were written. */
#include "drain.h"

static void collect_notes(struct drain *drain, struct reader *reader, uint64_t horizon)
{
    find_head(drain, reader);
    if (reader->tail == reader->head)
        return;
    for (uint32_t available; (available = readable(reader));) {
        const uint32_t *at = reader->words + reader->tail;
        uint32_t header = *at, words = 1 + HEADER_WORDS(header);
        if (!is_note_header(header) || words >= reader->size - reader->tail ||
            words > available || words <= WORDS(sizeof(struct note)) ||
            ((const struct note *)(at + 1))->sequence < reader->last_note) {
            drain->last_safe_note = MIN(drain->last_safe_note, reader->last_note);
            skip_damage(drain, reader);
            break;
        }
        uint64_t sequence = ((const struct note *)(at + 1))->sequence;
        if (sequence >= horizon && sequence < drain->arena->sequence)
            break;
        PUSH(drain->found) = (struct found_note){sequence, drain->unsorted.count, words};
        PUSH(drain->unsorted) = header;
        EXTEND(drain->unsorted, at + 1, words - 1);
        reader->tail += words;
        reader->last_note = sequence;
    }
    release_space(reader);
}

static int by_sequence(const void *a, const void *b)
{
    const struct found_note *first = a, *second = b;
    return (first->sequence > second->sequence) - (first->sequence < second->sequence);
}

/* Starts a round: fixes how far each ring will be read, and returns the notes, which the caller
 * must act on before it takes the events. They are read last, to cover every block that ran. */
API const uint32_t *drain_begin(struct drain *drain, size_t *words)
{
    struct arena *arena = drain->arena;
    drain->damages += !is_intact(drain);
    drain->horizon = arena->sequence;
    drain->waiting.count = 0;
    FOR_EACH_LIVE_SLOT(index, arena) {
        struct source *source = &drain->sources[index];
        if (!source->is_live)
            source->process_image = arena->slots[index].process_image;
        source->is_live = true;
        source->is_dead = source->is_dead || holder_is_gone(&arena->slots[index].owner);
        find_head(drain, &source->events);
        if (source->is_dead || source->events.tail != source->events.head)
            PUSH(drain->waiting) = index;
    }

    uint64_t note_horizon = arena->sequence;
    drain->found.count = drain->unsorted.count = drain->notes.count = 0;
    FOR_EACH_LIVE_SLOT(index, arena)
        collect_notes(drain, &drain->sources[index].code, note_horizon);
    if (drain->found.count)
        qsort(drain->found.items, drain->found.count, sizeof *drain->found.items, by_sequence);
    FOR_EACH(note, drain->found)
        if (note->sequence <= drain->last_safe_note)
            EXTEND(drain->notes, drain->unsorted.items + note->offset, note->words);
    *words = drain->notes.count;
    return drain->notes.items;
}
