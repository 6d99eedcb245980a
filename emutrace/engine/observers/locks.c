/* A function's name says what it does to a lock. Its accesses say to which: the lock's word is the
 * first that it updates atomically. */
#include "locks.h"

enum { HASHED_CALLERS = 8 };

static uint8_t *hint_of(struct locks *self, uint64_t address)
{
    return &self->hints[address / 8 % LOCK_HINTS];
}

static uint64_t lock_at(struct locks *self, const struct memory_access *access)
{
    struct lock_key key = {access->address & -8, access->process_image};
    uint32_t *slot = SLOT_OF(self->index, self->words, key);
    if (!*slot) {
        PUSH(self->words) = (struct lock_word){key, 0};
        *slot = self->words.count;
        *hint_of(self, key.address) = true;
    }
    struct lock_word *word = &self->words.items[*slot - 1];
    word->lock = word->lock ?: ++self->made;
    return word->lock * 8 + access->address % 8;
}

static void forget_lock(struct locks *self, const struct memory_access *access)
{
    struct lock_key key = {access->address & -8, access->process_image};
    uint32_t slot = *SLOT_OF(self->index, self->words, key);
    if (slot && access->address % 8 == 0)
        self->words.items[slot - 1].lock = 0;
}

static void begin_try(struct locks *self, struct locker *locker, const struct thread *thread,
                      const struct memory_access *access)
{
    uint64_t callers = 0;
    size_t end = MIN(locker->entry.depth + 1, thread->context->frames.count);
    for (size_t depth = end - MIN(end, HASHED_CALLERS); depth < end; depth++)
        callers = (callers + thread->context->frames.items[depth].return_address) *
                  0x9e3779b97f4a7c15ull;
    locker->use = (struct lock_use){
        access->address, access->time, lock_at(self, access), callers,
        access->process_image, access->tid, thread->serial, !!(locker->call & LOCK_SHARES)};
    locker->is_trying = locker->has_just_tried = true;
}

/* A lock that is not shared may be released by another thread, or taken from a dead one. */
static struct lock_use release(struct locks *self, uint32_t serial, uint32_t image,
                               uint64_t address)
{
    for (size_t after = self->held.count; after; after--) {
        struct lock_use *use = &self->held.items[after - 1];
        if (use->address == address && use->process_image == image &&
            (use->serial == serial || !use->is_shared)) {
            struct lock_use released = *use;
            memmove(use, use + 1, (self->held.count-- - after) * sizeof *use);
            return released;
        }
    }
    return (struct lock_use){0};
}

static void take(struct locks *self, struct locker *locker)
{
    if (!locker->use.is_shared)
        release(self, 0, locker->use.process_image, locker->use.address);
    PUSH(self->held) = locker->use;
    locker->has_taken = true;
}

static void end_call(struct locks *self, struct locker *locker)
{
    bool has_succeeded =
        !(locker->call & LOCK_MAY_FAIL) || (!(locker->call & LOCK_IS_MUTEX) && locker->change);
    if (locker->is_trying && !locker->has_taken && has_succeeded)
        take(self, locker);
    *locker = (struct locker){0};
}

static void on_enter(void *state, struct engine *engine, struct thread *thread, struct frame *frame)
{
    struct locks *self = state;
    struct locker *locker = &AT(self->lockers, thread->serial);
    if (locker->has_left && !is_tail_call(thread, frame, locker->left))
        end_call(self, locker);
    locker->has_left = false;
    if (!locker->call && (locker->call = self->calls[frame->function]))
        locker->entry = departure_of(thread, frame);
}

static void on_leave(void *state, struct engine *engine, struct thread *thread,
                     const struct frame *frame, uint64_t instructions)
{
    struct locks *self = state;
    struct locker *locker = &AT(self->lockers, thread->serial);
    if (locker->call && departure_of(thread, frame).depth <= locker->entry.depth)
        locker->has_left = true, locker->left = departure_of(thread, frame);
}

static void see_taking(struct locks *self, struct locker *locker, const struct thread *thread,
                       const struct memory_access *access, bool is_atomic)
{
    bool updates = access->is_store && access->address == locker->loaded_from;
    bool seizes = updates && !locker->loaded && access->value && locker->call & LOCK_IS_MUTEX;
    /* While a process has one thread, glibc does without atomic instructions. */
    if (!locker->is_trying && (is_atomic || (seizes && access->size == sizeof(uint32_t))))
        begin_try(self, locker, thread, access);
    if (locker->is_trying && updates && access->address == locker->use.address) {
        locker->change += access->value - locker->loaded;
        if (seizes && !locker->has_taken)
            take(self, locker);
    }
    if (!access->is_store)
        locker->loaded_from = access->address, locker->loaded = access->value;
}

static void on_access(void *state, struct engine *engine, struct thread *thread,
                      const struct memory_access *access)
{
    struct locks *self = state;
    struct locker *locker = &AT(self->lockers, thread->serial);
    if (UNLIKELY(locker->has_left))
        end_call(self, locker);
    if (LIKELY(!locker->call)) {
        if (access->is_store && *hint_of(self, access->address))
            forget_lock(self, access);
        return;
    }
    locker->has_just_tried = locker->has_just_released = false;
    if (!has_site(engine, access->position))
        return;
    bool is_atomic =
        self->table.sites[site_of(&self->table, access->position)].flags & SITE_UPDATES;
    if (!(locker->call & LOCK_RELEASES)) {
        see_taking(self, locker, thread, access, is_atomic);
    } else if (!locker->use.address) {
        if (access->is_store)
            locker->use = release(self, thread->serial, access->process_image, access->address);
        locker->has_just_released = locker->use.address;
    } else if (locker->call & LOCK_TAKES && access->address == locker->use.address) {
        see_taking(self, locker, thread, access, is_atomic);
    }
}

static void on_thread_end(void *state, struct engine *engine, struct thread *thread,
                          enum ending ending)
{
    struct locks *self = state;
    struct locker *locker = &AT(self->lockers, thread->serial);
    if (locker->has_left)
        end_call(self, locker);
    if (locker->is_trying && !locker->has_taken)
        PUSH(self->awaited) = locker->use;
    *locker = (struct locker){0};
}

OBSERVER(locks, .on_enter = on_enter, .on_leave = on_leave, .on_access = on_access,
         .on_thread_end = on_thread_end)
