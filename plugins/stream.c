#include <sys/shm.h>

#include "common/common.h"

enum {
    SEGMENT_WORDS = 1 << 16, /* between two stamps of a thread that makes no syscall */
    CLAIM_ATTEMPTS = 30,
    STAMP_ROOM = STAMP_WORDS + 1 + WORDS(sizeof(struct memory_change)),
};

static struct slot no_slot;

THREAD_LOCAL struct stream self = {.slot = &no_slot};
struct arena *arena;
const struct guest *guest;
const struct machine *machine;
uint32_t process_image;
bool keeps_inputs;

bool arena_attach(int id, unsigned guest_index)
{
    arena = shmat(id, NULL, 0);
    if (arena == (void *)-1 || arena->magic != ARENA_MAGIC || guest_index >= ARENA_GUESTS)
        return false;
    struct shmid_ds segment = {0};
    shmctl(id, IPC_STAT, &segment);
    madvise(arena, segment.shm_segsz, MADV_DONTDUMP);
    guest = &arena->guests[guest_index];
    machine = &arena->system.machine;
    keeps_inputs = guest->inputs.are_kept;
    process_image = ++arena->process_images;
    return true;
}

bool controller_is_listening(void)
{
    if (holder_is_gone(&arena->controller))
        arena->detached = true;
    return !arena->detached;
}

void ring_doorbell(void)
{
    arena->doorbell = 1;
    futex_wake(&arena->doorbell);
}

static void rewind_ring(struct ring *ring)
{
    ring->base = (uint32_t *)((char *)arena + ring->offset);
    ring->cursor = ring->limit = ring->room = ring->base;
}

static struct slot *claim_slot(void)
{
    for (uint32_t index = 0; index < ARENA_SLOTS; index++) {
        struct slot *slot = &arena->slots[index];
        uint32_t expected = SLOT_FREE;
        if (slot->state != SLOT_FREE ||
            !atomic_compare_exchange_strong(&slot->state, &expected, SLOT_CLAIMED))
            continue;
        uint32_t used = arena->slots_used;
        while (used <= index && !atomic_compare_exchange_weak(&arena->slots_used, &used, index + 1))
            ;
        return slot;
    }
    return NULL;
}

static void take_ownership(struct slot *slot)
{
    hold_lifeline(&slot->owner, &self.lifelines);
    rewind_ring(&slot->events);
    rewind_ring(&slot->code);
    slot->must_join = slot->ending = slot->awaited_turn = 0;
    slot->process_image = process_image;
    slot->tid = syscall(SYS_gettid);
    slot->state = SLOT_LIVE;
}

static bool has_slot_to_free(void)
{
    for (struct slot *slot = arena->slots; slot < arena->slots + ARENA_SLOTS; slot++)
        if (slot->state == SLOT_LIVE && holder_is_gone(&slot->owner))
            return true;
    return false;
}

/* A thread without a slot could not describe the blocks that it translates for its whole process.
 * So it waits until it gets one, or until the controller has ended the recording. */
void stream_open(void)
{
    if (self.opened)
        return;
    self.opened = true;
    for (int attempts = 0; controller_is_listening();) {
        struct slot *slot = claim_slot();
        if (slot) {
            take_ownership(slot);
            self.slot = slot;
            self.traced = true;
            return;
        }
        if (!has_slot_to_free() && ++attempts == CLAIM_ATTEMPTS)
            arena->untraced_threads++;
        ring_doorbell();
        usleep(PATIENCE_MS * 1000);
    }
}

void stream_forget(void)
{
    self.slot = &no_slot;
    self.opened = self.traced = false;
}

static bool wait_for_reader(struct ring *ring, uint32_t tail)
{
    if (!controller_is_listening()) {
        self.slot = &no_slot;
        self.traced = false;
        return false;
    }
    ring->writer_waits = true;
    ring_doorbell();
    futex_wait(&ring->tail, tail, PATIENCE_MS);
    return true;
}

/* Waits until `words` and one hot write fit in a row. */
static bool make_room(struct ring *ring, uint32_t words)
{
    for (;;) {
        uint32_t head = ring->cursor - ring->base, tail = ring->tail;
        uint32_t end = (tail > head ? tail : ring->words) - 1;
        if (head + words + HOT_WORDS <= end) {
            uint32_t last = end - HOT_WORDS + 1, segment = head + words + SEGMENT_WORDS;
            ring->room = ring->base + (last < segment ? last : segment);
            return true;
        }
        if (tail <= head && tail > 0) {
            ring->base[head] = HEADER(REC_WRAP, 0, 0);
            ring->cursor = ring->base;
        } else if (!wait_for_reader(ring, tail)) {
            return false;
        }
    }
}

static void append(struct ring *ring, uint32_t header, const void *payload, size_t size)
{
    uint32_t *at = LOAD(ring->cursor);
    at[HEADER_WORDS(header)] = 0; /* the padding */
    at[0] = header;
    memcpy(at + 1, payload, size);
    PUBLISH(ring->cursor, at + 1 + HEADER_WORDS(header));
}

static void append_stamp(unsigned detail)
{
    struct memory_change traffic;
    if (take_traffic(&traffic))
        append(&self.slot->events, HEADER(REC_MEMORY, MEMORY_TRAFFIC, WORDS(sizeof traffic)),
               &traffic, sizeof traffic);
    struct stamp stamp = {arena->sequence++, host_time()};
    append(&self.slot->events, HEADER(REC_STAMP, detail, STAMP_WORDS - 1), &stamp, sizeof stamp);
}

void stream_update_limit(void)
{
    if (!self.traced)
        return;
    /* Another thread sets must_join and then clears the limit, so do it the other way round. */
    struct slot *slot = self.slot;
    slot->events.limit = slot->events.room;
    if (self.sample || self.is_unsettled || slot->must_join)
        atomic_store_explicit(&slot->events.limit, NULL, memory_order_relaxed);
}

/* Leaves room for `words`. Each new segment of the ring starts with a stamp. */
static bool reserve_events(uint32_t words)
{
    if (self.zeroing)
        finish_zeroing();
    if (!self.traced)
        return false;
    struct ring *ring = &self.slot->events;
    if (LOAD(ring->cursor) + words < ring->room)
        return true;
    if (!make_room(ring, STAMP_ROOM + words))
        return false;
    self.segments++;
    append_stamp(0);
    stream_update_limit();
    return true;
}

void end_segment_after(uint32_t words)
{
    struct ring *ring = &self.slot->events;
    if (self.traced && LOAD(ring->cursor) + words < ring->room)
        ring->room = LOAD(ring->cursor) + words;
    stream_update_limit();
}

bool stream_refill(void)
{
    return reserve_events(0);
}

void write_block(uint32_t id)
{
    if (!stream_refill())
        return;
    uint32_t *at = LOAD(self.slot->events.cursor);
    *at = id;
    PUBLISH(self.slot->events.cursor, at + 1);
}

void write_event(enum record_kind kind, unsigned detail, const void *payload, size_t size)
{
    if (kind == REC_LEFT)
        self.zeroing = 0; /* It faulted. */
    if (reserve_events(1 + WORDS(size)))
        append(&self.slot->events, HEADER(kind, detail, WORDS(size)), payload, size);
}

void write_stamp(unsigned detail)
{
    if (reserve_events(STAMP_ROOM))
        append_stamp(detail);
}

void write_note(enum record_kind kind, unsigned detail, struct note *payload, size_t size)
{
    stream_open();
    if (!self.traced || !make_room(&self.slot->code, 1 + WORDS(size)))
        return;
    payload->sequence = arena->sequence++;
    append(&self.slot->code, HEADER(kind, detail, WORDS(size)), payload, size);
}

void write_text_note(enum record_kind kind, unsigned detail, uint32_t image, const void *bytes,
                     size_t size)
{
    struct PACKED {
        struct note note;
        char bytes[NOTE_TEXT_BYTES];
    } it = {.note.process_image = image};
    memcpy(it.bytes, bytes, size = smaller(size, NOTE_TEXT_BYTES));
    write_note(kind, detail, &it.note, sizeof it.note + size);
}
