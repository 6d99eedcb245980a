/* The reading side of the rings: merges them into one sequence of words, in an order to replay.
 *
 * A stamp opens a piece of its stream, and pieces go out in the order of their stamps. Whatever a
 * thread did before it woke another thus comes first. Block ids are rewritten on the way, from each
 * scope's own to the recording's. The guest can write to the arena, so nothing in it is trusted. */
#include <errno.h>
#include <sys/shm.h>

#include "arena.h"
#include "native.h"

enum { NOT_READY = 0, MARGIN_WORDS = 8, GROUP_WORDS = 16 };

/* Early slots get long rings, to ride out a busy controller; later ones keep memory small. */
static const struct {
    uint32_t below_slot, event_words, code_words;
} RING_SIZES[] = {{4, 1 << 22, 1 << 20},
                  {32, 1 << 19, 1 << 18},
                  {2048, 1 << 15, 1 << 15},
                  {ARENA_SLOTS, 1 << 13, 1 << 13}};

struct reader {
    struct ring *ring;
    const uint32_t *words;
    uint32_t size, tail, head;
    uint64_t last_note; /* its sequence number */
};

struct source {
    struct reader events, code;
    uint32_t scope;
    uint32_t last_block; /* the recording's id */
    bool is_live, is_dead;
};

struct id_table {
    const uint32_t *ids;
    size_t count;
};

struct found_note {
    uint64_t sequence;
    size_t offset, words;
};

struct drain {
    struct arena *arena;
    int id;
    uint32_t stream;   /* whose words went out last */
    uint64_t horizon;  /* pieces stamped from here on wait for the next round */
    uint64_t damages;
    uint64_t last_safe_note; /* after a lost one, blocks would get the wrong ids */
    /* What the arena's header must still say. */
    pthread_mutex_t controller;
    uint32_t detached, slots_used;
    struct source sources[ARENA_SLOTS];
    VECTOR(uint32_t) waiting; /* sources with something to give in this round */
    VECTOR(struct id_table) tables;
    VECTOR(uint8_t) muted; /* by the recording's block id: its accesses are left out */
    VECTOR(struct found_note) found;
    VECTOR(uint32_t) unsorted;
    VECTOR(uint32_t) notes;
};

#define FOR_EACH_LIVE_SLOT(index, arena)                                                    \
    for (uint32_t index = 0; index < ARENA_SLOTS && index < (arena)->slots_used; index++) \
        if ((arena)->slots[index].state == SLOT_LIVE)

static void publish_layout(struct drain *drain, struct reader *reader)
{
    reader->ring->offset = (const char *)reader->words - (char *)drain->arena;
    reader->ring->words = reader->size;
    reader->ring->tail = reader->tail = reader->head = 0;
}

/* Returns the arena's size. Without an arena, only measures. */
static size_t lay_out(struct drain *drain)
{
    size_t offset = sizeof(struct arena), class = 0;
    for (uint32_t index = 0; index < ARENA_SLOTS; index++) {
        class += index == RING_SIZES[class].below_slot;
        uint32_t event_words = RING_SIZES[class].event_words;
        uint32_t code_words = RING_SIZES[class].code_words;
        if (drain->arena) {
            struct source *source = &drain->sources[index];
            struct slot *slot = &drain->arena->slots[index];
            const uint32_t *words = (uint32_t *)((char *)drain->arena + offset);
            source->events = (struct reader){&slot->events, words, .size = event_words};
            source->code = (struct reader){&slot->code, words + event_words, .size = code_words};
            publish_layout(drain, &source->events);
            publish_layout(drain, &source->code);
        }
        offset += (event_words + code_words) * sizeof(uint32_t);
    }
    return offset;
}

/* The thread that opens a drain must close it, and outlive it. NULL sets errno. */
API struct drain *drain_open(void)
{
    struct drain *drain = checked(calloc(1, sizeof *drain));
    drain->id = shmget(IPC_PRIVATE, lay_out(drain), 0600 | SHM_NORESERVE);
    void *memory = drain->id < 0 ? (void *)-1 : shmat(drain->id, NULL, 0);
    int error = errno;
    shmctl(drain->id, IPC_RMID, NULL);
    if (memory == (void *)-1) {
        free(drain);
        errno = error;
        return NULL;
    }
    drain->arena = memory;
    drain->stream = UINT32_MAX;
    lay_out(drain);
    hold_for_life(&drain->arena->controller);
    drain->controller = drain->arena->controller;
    drain->last_safe_note = UINT64_MAX;
    drain->arena->magic = ARENA_MAGIC;
    return drain;
}

static bool has_controller(const struct drain *drain)
{
    return !memcmp(&drain->arena->controller, &drain->controller, sizeof drain->controller);
}

/* Guests that still run go on untraced. */
API void drain_detach(struct drain *drain)
{
    drain->arena->detached = drain->detached = true;
}

API void drain_close(struct drain *drain)
{
    drain_detach(drain);
    drain->arena->controller = drain->controller; /* Unlocking follows pointers in it. */
    pthread_mutex_unlock(&drain->arena->controller);
    shmdt(drain->arena);
    free(drain->waiting.items);
    free(drain->tables.items);
    free(drain->muted.items);
    free(drain->found.items);
    free(drain->unsorted.items);
    free(drain->notes.items);
    free(drain);
}

struct drain_status {
    int64_t arena_id;
    uint64_t processes, untraced_threads, untraced_execs, damages;
};

API void drain_status(struct drain *drain, struct drain_status *status)
{
    struct shmid_ds segment = {0};
    shmctl(drain->id, IPC_STAT, &segment);
    *status = (struct drain_status){drain->id, segment.shm_nattch - 1,
                                    drain->arena->untraced_threads, drain->arena->untraced_execs,
                                    drain->damages};
}

/* For damage that only shows in the meaning of a note. */
API void drain_report_damage(struct drain *drain)
{
    drain->damages++;
}

API struct guest *drain_guest(struct drain *drain, uint32_t index)
{
    return index < ARENA_GUESTS ? &drain->arena->guests[index] : NULL;
}

API struct system *drain_system(struct drain *drain)
{
    return &drain->arena->system;
}

/* Has the vCPU that waits on a question read guest memory. False if QEMU does not answer. */
API bool drain_read_guest(struct drain *drain)
{
    enum { PATIENCE_MS = 100, MOST_WAITS = 100 };
    _Atomic uint32_t *state = &drain->arena->system.question.state;
    *state = QUESTION_READ;
    futex_wake(state);
    for (int waits = 0; *state == QUESTION_READ && waits < MOST_WAITS; waits++)
        futex_wait(state, QUESTION_READ, PATIENCE_MS);
    return *state != QUESTION_READ;
}

API void drain_answer(struct drain *drain)
{
    drain->arena->system.question.state = QUESTION_ANSWERED;
    futex_wake(&drain->arena->system.question.state);
}

/* The caller keeps the table alive until it sets another. */
API void drain_set_ids(struct drain *drain, uint32_t scope, const uint32_t *ids, size_t count)
{
    GROW_TO(drain->tables, (size_t)scope + 1);
    drain->tables.items[scope] = (struct id_table){ids, count};
}

/* Adds a flag for each of the recording's next blocks. */
API void drain_mute(struct drain *drain, const uint8_t *flags, size_t count)
{
    EXTEND(drain->muted, flags, count);
}

API bool drain_has_scope(struct drain *drain, uint32_t scope)
{
    FOR_EACH_LIVE_SLOT(index, drain->arena)
        if (drain->arena->slots[index].scope == scope)
            return true;
    return false;
}

API void drain_sleep(struct drain *drain, long milliseconds)
{
    futex_wait(&drain->arena->doorbell, 0, milliseconds);
    drain->arena->doorbell = 0;
}

static bool has_layout(const struct drain *drain, const struct reader *reader)
{
    const struct ring *ring = reader->ring;
    return ring->offset == (uint64_t)((const char *)reader->words - (char *)drain->arena) &&
           ring->words == reader->size && ring->tail == reader->tail;
}

/* A lock holds a thread's id, until the kernel puts its mark there instead. */
static bool has_owner(const struct slot *slot)
{
    enum { LARGEST_TID = 1 << 22 };
    uint32_t word = __atomic_load_n(&slot->owner.__data.__lock, __ATOMIC_SEQ_CST);
    return word == FUTEX_OWNER_DIED || (word > 0 && word <= LARGEST_TID);
}

/* Whether all that only we may change is as we left it, and the counters have not gone back. */
static bool is_intact(struct drain *drain)
{
    const struct arena *arena = drain->arena;
    uint32_t used = arena->slots_used;
    if (arena->magic != ARENA_MAGIC || !has_controller(drain) ||
        arena->detached != drain->detached || arena->sequence < drain->horizon ||
        used < drain->slots_used || used > ARENA_SLOTS)
        return false;
    drain->slots_used = used;
    for (uint32_t index = 0; index < used; index++) {
        const struct slot *slot = &arena->slots[index];
        const struct source *source = &drain->sources[index];
        uint32_t state = slot->state;
        if (!has_layout(drain, &source->events) || !has_layout(drain, &source->code) ||
            state > SLOT_LIVE || (state == SLOT_LIVE && !has_owner(slot)) ||
            (source->is_live && (state != SLOT_LIVE || slot->scope != source->scope)))
            return false;
    }
    return true;
}

static void find_head(struct drain *drain, struct reader *reader)
{
    uintptr_t base = (uintptr_t)reader->ring->base;
    uintptr_t head = ((uintptr_t)reader->ring->cursor - base) / 4;
    if (base && head < reader->size)
        reader->head = head;
    else
        drain->damages++;
}

static void release_space(struct reader *reader)
{
    reader->ring->tail = reader->tail;
    if (reader->ring->writer_waits && atomic_exchange(&reader->ring->writer_waits, false))
        futex_wake(&reader->ring->tail);
}

/* The number of words that lie in a row from the tail on. */
static uint32_t readable(struct reader *reader)
{
    if (reader->tail > reader->head && reader->words[reader->tail] == HEADER(REC_WRAP, 0, 0)) {
        reader->tail = 0;
        release_space(reader);
    }
    return (reader->tail <= reader->head ? reader->head : reader->size) - reader->tail;
}

static void skip_damage(struct drain *drain, struct reader *reader)
{
    drain->damages++;
    reader->tail = reader->head;
}

static void collect_notes(struct drain *drain, struct reader *reader, uint64_t horizon)
{
    find_head(drain, reader);
    if (reader->tail == reader->head)
        return;
    for (uint32_t available; (available = readable(reader));) {
        const uint32_t *at = reader->words + reader->tail;
        uint32_t header = *at, words = 1 + HEADER_WORDS(header);
        if (header < HEADER(REC_SCOPE, 0, 0) || words >= reader->size - reader->tail ||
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
            source->scope = arena->slots[index].scope;
        source->is_live = true;
        source->is_dead = source->is_dead || owner_is_gone(&arena->slots[index].owner);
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
    if (source->scope < drain->tables.count)
        table = drain->tables.items[source->scope];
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
            is_damaged = !is_event_header(word) || kind >= REC_STREAM || words > end - at;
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
