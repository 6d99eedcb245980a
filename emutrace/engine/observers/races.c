/* Follows threads, calls, fences and syscalls for race_checks.c, and notes nested locks. */
#include "races.h"

#include "arena.h"

enum { FEW_STRANDS = 256, CHANNEL_OF_READERS = LATER_DETAILS + 1, CHANNEL_OF_UNSEEN };

/* ---- Channels. Those that share a place can only hide a race. ---- */

static struct race_channel *channel_at(struct races *self, unsigned kind, uint64_t id)
{
    uint64_t hash = (id * 0x9e3779b97f4a7c15ull + kind) * 0xbf58476d1ce4e5b9ull;
    return &self->state->channels[(hash >> 32) % RACE_CHANNELS];
}

static void post(struct races *self, const struct racer *racer, const struct thread *thread,
                 unsigned kind, uint64_t id)
{
    struct race_channel *channel = channel_at(self, kind, id);
    channel->id = id;
    join_strand(&channel->clock, racer->strand, thread->state.clock + 1, IN_ALL_ORDERS);
}

static void await(struct races *self, const struct racer *racer, const struct thread *thread,
                  unsigned kind, uint64_t id, unsigned orders)
{
    const vector_clock *posted = &channel_at(self, kind, id)->clock;
    if (posted->count)
        join_clock(changed_clock(racer->strand, thread->state.clock), posted, orders);
}

/* ---- Threads ---- */

INLINE struct raced_image *image_of(struct races *self, const struct thread *thread)
{
    return &AT(self->state->images, MIN(thread->state.task.process_image, self->image_count));
}

static struct strand *choose_strand(struct races *self, uint64_t now)
{
    struct race_state *state = self->state;
    struct strand *chosen = NULL, *end = state->strands + state->strand_count;
    bool are_many = state->strand_count >= FEW_STRANDS;
    for (struct strand *each = state->strands; are_many && each < end; each++)
        if (!each->threads && each->end <= now && (!chosen || each->end < chosen->end))
            chosen = each;
    if (chosen)
        return chosen;
    if (state->strand_count == 1 << STRAND_BITS)
        return self->shares_strands = true, end - 1;
    end->number = state->strand_count++;
    return end;
}

/* It may run before the syscall that started it has returned its id. */
static void start(struct races *self, struct racer *racer, const struct thread *thread)
{
    const struct task *task = &thread->state.task;
    struct strand *strand = racer->strand = choose_strand(self, thread->state.clock);
    strand->threads++;
    PUSH(strand->members) = (struct strand_member){thread->state.clock, task->tid};
    image_of(self, thread)->threads++;
    await(self, racer, thread, CHANNEL_START, task->tid, IN_ALL_ORDERS);
    if (channel_at(self, CHANNEL_START, task->tid)->id != task->tid)
        FOR_EACH(each, self->state->racers)
            if (each->starts_at)
                join_strand(&strand->clock, each->strand, each->starts_at, IN_ALL_ORDERS);
}

INLINE struct racer *racer_of(struct races *self, const struct thread *thread)
{
    struct racer *racer = &AT(self->state->racers, thread->serial);
    if (UNLIKELY(!racer->strand))
        start(self, racer, thread);
    return racer;
}

static void on_thread_end(void *state, struct engine *engine, struct thread *thread,
                          enum ending ending)
{
    struct races *self = state;
    struct racer *racer = racer_of(self, thread);
    const struct task *task = &thread->state.task;
    post(self, racer, thread, CHANNEL_PROCESS, task->pid);
    if (racer->starts_at) /* It was an exec. */
        post(self, racer, thread, CHANNEL_START, task->pid);
    racer->starts_at = 0;
    racer->strand->threads--, racer->strand->end = thread->state.clock;
    if (!--image_of(self, thread)->threads)
        clear_shadow(&self->state->shadow, task->process_image, 0, UINT64_MAX);
}

/* ---- Calls ---- */

static enum function_role role_under(enum function_role own, enum function_role callers)
{
    bool is_programs = callers < ROLE_RUNTIME;
    switch (own) {
    case ROLE_COPIES: case ROLE_FILLS:
        return is_programs ? own : callers;
    case ROLE_LIBRARY:
        return is_programs ? ROLE_RUNTIME : callers;
    case ROLE_HELPS:
        return callers;
    case ROLE_BINDS:
        return ROLE_UNHEEDED;
    default:
        return own;
    }
}

/* The library's code that starts and ends a thread recycles its stack. */
static void on_enter(void *state, struct engine *engine, struct thread *thread, struct frame *frame)
{
    struct races *self = state;
    struct racer *racer = &AT(self->state->racers, thread->serial);
    enum function_role callers =
        frame->flags & FRAME_SIGNAL                ? ROLE_RUNTIME
        : is_tail_call(thread, frame, racer->left) ? racer->left_role
        : caller_of(thread, frame)                 ? frame[-1].words[self->word]
                                                   : ROLE_RECYCLES;
    frame->words[self->word] = role_under(self->roles[frame->function], callers);
    if (frame->flags & FRAME_SIGNAL && racer->strand)
        await(self, racer, thread, CHANNEL_SIGNAL, 0, IN_ALL_ORDERS);
}

static void on_leave(void *state, struct engine *engine, struct thread *thread,
                     const struct frame *frame, uint64_t instructions)
{
    struct races *self = state;
    struct racer *racer = &AT(self->state->racers, thread->serial);
    if (self->roles[frame->function] != ROLE_BINDS)
        racer->left = departure_of(thread, frame), racer->left_role = frame->words[self->word];
}

/* ---- Fences. A block is told before its accesses, so its fences wait for those. ---- */

static void pass_fences(struct races *self, struct racer *racer, uint32_t up_to)
{
    const struct site_table *table = &self->locks->table;
    struct strand *strand = racer->strand;
    for (; racer->next_site < MIN(up_to, racer->end_site); racer->next_site++, racer->site_time++) {
        unsigned flags = table->sites[racer->next_site].flags;
        if (flags & SITE_ACQUIRE_FENCE && strand->unfenced.count) {
            join_clock(changed_clock(strand, racer->site_time), &strand->unfenced, IN_ALL_ORDERS);
            strand->unfenced.count = 0;
        }
        if (flags & SITE_RELEASE_FENCE)
            racer->last_release_fence = racer->site_time + 1, strand->has_stored = true;
        if (flags & SITE_UNSEEN) { /* It may be an update of any variable. */
            vector_clock *all = &channel_at(self, CHANNEL_OF_UNSEEN, 0)->clock;
            join_clock(changed_clock(strand, racer->site_time), all, IN_ALL_ORDERS);
            join_strand(all, strand, racer->site_time + 1, IN_ALL_ORDERS);
        }
    }
}

static void on_blocks(void *state, struct engine *engine, struct thread *thread,
                      const uint32_t *ids, const uint32_t *end)
{
    struct races *self = state;
    for (const uint32_t *id = ids; id < end; id++) {
        struct block_sites block = self->locks->table.blocks[*id];
        if (LIKELY(!(block.flags & (SITE_ACQUIRE_FENCE | SITE_RELEASE_FENCE | SITE_UNSEEN))))
            continue;
        struct racer *racer = racer_of(self, thread);
        pass_fences(self, racer, UINT32_MAX);
        racer->next_site = block.first;
        racer->end_site = block.first + engine->blocks.items[*id].instructions;
        racer->site_time = thread->state.clock;
        for (const uint32_t *later = id; later < end; later++)
            racer->site_time -= engine->blocks.items[*later].instructions;
        if (block.flags & SITE_UNSEEN)
            pass_fences(self, racer, UINT32_MAX);
    }
}

/* ---- Locks ---- */

static bool is_held_by(const struct lock_use *use, const struct thread *thread)
{
    return use->serial == thread->serial;
}

static void note_nesting(struct races *self, struct racer *racer, const struct thread *thread,
                         struct lock_use wanted)
{
    struct nesting_key key = {2 * wanted.lock + wanted.is_shared, thread->serial, false};
    uint32_t count = 1;
    FOR_EACH(use, self->locks->held)
        if (is_held_by(use, thread))
            key.locks = key.locks * 0x9e3779b97f4a7c15ull + 2 * use->lock + use->is_shared, count++;
    if (count == 1)
        return;
    key.is_repeat = *SLOT_OF(self->state->nesting_index, self->nestings, key) != 0;
    uint32_t *slot = SLOT_OF(self->state->nesting_index, self->nestings, key);
    const vector_clock *clock = &racer->strand->clock;
    if (!*slot) {
        if (self->uses.count + self->knowns.count / 8 > MOST_NESTED_USES) {
            self->lacks_nestings = true;
            return;
        }
        PUSH(self->nestings) = (struct nesting){key, racer->strand->number, self->uses.count, count,
                                                self->knowns.count, 0};
        *slot = self->nestings.count;
        GROW_TO(self->uses, LAST(self->nestings).first_use + count);
    }
    struct nesting *nesting = &self->nestings.items[*slot - 1];
    if (nesting->uses != count)
        return;
    if (nesting->knowns < clock->count) {
        nesting->first_known = self->knowns.count, nesting->knowns = clock->count;
        GROW_TO(self->knowns, nesting->first_known + clock->count);
    }
    for (uint32_t at = 0; at < clock->count; at++)
        self->knowns.items[nesting->first_known + at] = clock->items[at].before[ORDER_FORCED];
    struct lock_use *to = self->uses.items + nesting->first_use;
    FOR_EACH(use, self->locks->held)
        if (is_held_by(use, thread))
            *to++ = *use;
    *to = wanted;
}

/* Readers don't order each other, though they count themselves in one word. So their stores are
 * left out, and writers hear of them by a channel. False for such a store. */
static bool follow_lock(struct races *self, struct racer *racer, const struct thread *thread,
                        const struct locker *locker, const struct memory_access *access)
{
    const struct lock_use *use = &locker->use;
    if (locker->has_just_tried && !(locker->call & LOCK_MAY_FAIL)) {
        settle_loads(self, racer, access->time);
        note_nesting(self, racer, thread, *use);
    }
    if (locker->has_just_released && use->is_shared)
        post(self, racer, thread, CHANNEL_OF_READERS, use->address);
    else if (locker->is_trying && !(locker->call & (LOCK_SHARES | LOCK_IS_MUTEX)))
        await(self, racer, thread, CHANNEL_OF_READERS, use->address, IN_ALL_ORDERS & ~IF_FORCED);
    return !(access->is_store && use->is_shared);
}

/* ---- Memory and syscalls ---- */

static void on_access(void *state, struct engine *engine, struct thread *thread,
                      const struct memory_access *access)
{
    struct races *self = state;
    struct racer *racer = racer_of(self, thread);
    if (!image_of(self, thread)->has_started_any ||
        !has_site(engine, access->position))
        return;
    if (racer->next_site < racer->end_site) {
        uint64_t passed = MIN(access->time - racer->site_time, MAX_BLOCK_INSTRUCTIONS);
        pass_fences(self, racer, racer->next_site + passed);
    }
    const struct locker *locker = &self->locks->lockers.items[thread->serial];
    if (LIKELY(!locker->call) || follow_lock(self, racer, thread, locker, access))
        check_access(self, racer, thread, access);
}

static void on_memory(void *state, struct engine *engine, struct thread *thread,
                      enum memory_change_kind kind, struct memory_change change)
{
    struct races *self = state;
    if (kind == MEMORY_MAPPED || kind == MEMORY_UNMAPPED || kind == MEMORY_DISCARDED)
        clear_shadow(&self->state->shadow, thread->state.task.process_image, change.first,
                     change.second);
}

static unsigned waits_of(const struct races *self, const struct thread *thread)
{
    uint32_t image = thread->state.task.process_image, number = thread->state.syscall.number;
    return image < self->image_count && number < SYSCALL_NUMBERS
               ? self->waits[self->arches[image] * SYSCALL_NUMBERS + number]
               : 0;
}

/* A futex orders threads no further than the code around it does. */
static unsigned orders_of_futex(const struct races *self, const struct thread *thread)
{
    enum function_role role = role_now(self, thread);
    bool locks = thread->serial < self->locks->lockers.count &&
                 is_locking(&self->locks->lockers.items[thread->serial],
                            thread->state.syscall.arguments[0]);
    return role == ROLE_UNHEEDED   ? 0
           : role == ROLE_RECYCLES ? IF_RECYCLED
           : locks                 ? IN_ALL_ORDERS & ~IF_FORCED
                                   : IN_ALL_ORDERS;
}

static void begin_syscall(struct races *self, struct racer *racer, const struct thread *thread)
{
    unsigned waits = waits_of(self, thread);
    pass_fences(self, racer, UINT32_MAX);
    if (waits & WAIT_STARTS) {
        racer->starts_at = thread->state.clock + 1;
        image_of(self, thread)->has_started_any = true;
    }
    if (waits & WAIT_WAKES)
        post(self, racer, thread, CHANNEL_READY, 0);
    if (waits & WAIT_FUTEX)
        note_futex(self, thread->state.task.process_image, thread->state.syscall.arguments[0]);
}

static void after_record(void *state, struct engine *engine, struct thread *thread,
                         const uint32_t *record)
{
    struct races *self = state;
    uint32_t kind = HEADER_KIND(*record), channel = HEADER_DETAIL(*record);
    if (kind == REC_SYSCALL)
        return begin_syscall(self, racer_of(self, thread), thread);
    bool is_edge = channel <= CHANNEL_FUTEX || channel == CHANNEL_PROCESS;
    if ((kind != REC_POST && kind != REC_AWAIT) || !is_edge)
        return;
    uint64_t id = record[1] | (uint64_t)record[2] << 32;
    if (kind == REC_POST)
        post(self, racer_of(self, thread), thread, channel, id);
    else
        await(self, racer_of(self, thread), thread, channel, id,
              channel == CHANNEL_FUTEX ? orders_of_futex(self, thread) : IN_ALL_ORDERS);
}

static void on_syscall(void *state, struct engine *engine, struct thread *thread,
                       const int64_t *result)
{
    struct races *self = state;
    if (!result)
        return;
    struct racer *racer = racer_of(self, thread);
    unsigned waits = waits_of(self, thread);
    if (racer->starts_at && *result > 0)
        post(self, racer, thread, CHANNEL_START, *result);
    racer->starts_at = 0;
    /* The recording names such a wait only if it slept. */
    if ((waits & WAIT_POLLS && *result > 0) || (waits & WAIT_BLOCKS && *result >= 0))
        await(self, racer, thread, CHANNEL_READY, 0, IN_ALL_ORDERS);
}

OBSERVER(races, .on_enter = on_enter, .on_leave = on_leave, .on_blocks = on_blocks,
         .on_access = on_access, .on_memory = on_memory, .on_syscall = on_syscall,
         .on_thread_end = on_thread_end, .after_record = after_record)

API struct race_state *race_state_new(void)
{
    return checked(calloc(1, sizeof(struct race_state)));
}

API void race_state_free(struct race_state *state)
{
    free_shadow(&state->shadow);
    for (uint32_t at = 0; at < state->strand_count; at++)
        free_strand(&state->strands[at]);
    for (uint32_t at = 0; at < RACE_CHANNELS; at++)
        free(state->channels[at].clock.items);
    free(state->racers.items), free(state->images.items);
    free(state->race_index.items), free(state->nesting_index.items);
    free(state);
}
