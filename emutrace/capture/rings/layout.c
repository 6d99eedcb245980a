/* Lays the arena out, and checks that it stays so. */
#include <errno.h>
#include <signal.h>
#include <sys/shm.h>

#include "drain.h"

/* Early slots get long rings, to ride out a busy controller; later ones keep memory small. */
static const struct {
    uint32_t below_slot, event_words, code_words;
} RING_SIZES[] = {{4, 1 << 22, 1 << 20},
                  {32, 1 << 19, 1 << 18},
                  {2048, 1 << 15, 1 << 15},
                  {ARENA_SLOTS, 1 << 13, 1 << 13}};

void publish_layout(struct drain *drain, struct reader *reader)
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

/* A thread of its own holds our lifeline, since the caller's may have robust mutexes. */
static void *keep_lifeline(void *data)
{
    struct drain *drain = data;
    hold_lifeline(&drain->arena->controller, &drain->lifelines);
    drain->controller = drain->arena->controller;
    pthread_barrier_wait(&drain->with_keeper); /* in drain_open */
    pthread_barrier_wait(&drain->with_keeper); /* in drain_close */
    return NULL;
}

static int start_keeper(struct drain *drain)
{
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 20); /* The default follows `ulimit -s`. */
    sigset_t all, mask;
    sigfillset(&all);
    pthread_barrier_init(&drain->with_keeper, NULL, 2);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    int error = pthread_create(&drain->keeper, &small, keep_lifeline, drain);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return error;
}

/* NULL sets errno. */
API struct drain *drain_open(void)
{
    struct drain *drain = checked(calloc(1, sizeof *drain));
    drain->size = lay_out(drain);
    drain->id = shmget(IPC_PRIVATE, drain->size, 0600 | SHM_NORESERVE);
    drain->arena = drain->id < 0 ? (void *)-1 : shmat(drain->id, NULL, 0);
    int error = drain->arena == (void *)-1 ? errno : start_keeper(drain);
    shmctl(drain->id, IPC_RMID, NULL);
    if (error) {
        shmdt(drain->arena);
        free(drain);
        errno = error;
        return NULL;
    }
    drain->stream = UINT32_MAX;
    lay_out(drain);
    pthread_barrier_wait(&drain->with_keeper);
    drain->last_safe_note = UINT64_MAX;
    drain->arena->magic = ARENA_MAGIC;
    return drain;
}

static bool has_controller(const struct drain *drain)
{
    const struct lifeline *found = &drain->arena->controller;
    return found->holder == drain->controller.holder &&
           found->link.next == drain->controller.link.next;
}

/* Guests that still run go on untraced. */
API void drain_detach(struct drain *drain)
{
    drain->arena->detached = drain->detached = true;
}

API void drain_close(struct drain *drain)
{
    drain_detach(drain);
    pthread_barrier_wait(&drain->with_keeper);
    pthread_join(drain->keeper, NULL);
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

static bool has_layout(const struct drain *drain, const struct reader *reader)
{
    const struct ring *ring = reader->ring;
    return ring->offset == (uint64_t)((const char *)reader->words - (char *)drain->arena) &&
           ring->words == reader->size && ring->tail == reader->tail;
}

/* A lifeline holds a thread's id, until the kernel puts its mark there instead. */
static bool has_owner(const struct slot *slot)
{
    enum { LARGEST_TID = 1 << 22 };
    uint32_t word = slot->owner.holder ^ FUTEX_WAITERS;
    return word == FUTEX_OWNER_DIED || (word > 0 && word <= LARGEST_TID);
}

/* Whether all that only we may change is as we left it, and the counters have not gone back. */
bool is_intact(struct drain *drain)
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
            (source->is_live &&
             (state != SLOT_LIVE || slot->process_image != source->process_image)))
            return false;
    }
    return true;
}
