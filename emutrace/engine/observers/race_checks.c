/* Holds each access against those that the shadow remembers, and takes the edge that it gives. */
#include "races.h"

#define UNTAGGED 0x00ffffffffffffffull /* Arm ignores a pointer's top byte. */

struct checked_access {
    struct races *races;
    struct racer *racer;
    const struct memory_access *access;
    struct recent_load *updated; /* the load whose value a store changes */
    enum function_role role;
    bool acquires;
};

static bool is_variable(const struct races *self, uint32_t image, uint64_t address)
{
    const struct image_range *each = self->variables, *end = each + self->variable_ranges;
    while (each < end && (each->process_image != image || address - each->start >= each->size))
        each++;
    return each < end;
}

static uint32_t tid_of(const struct strand *strand, uint64_t time)
{
    size_t at = strand->members.count - 1;
    while (at && strand->members.items[at].start > time)
        at--;
    return strand->members.items[at].tid;
}

static unsigned orders_with(const struct strand *strand, struct cell earlier)
{
    unsigned orders = 0;
    for (enum order order = 0; order < ORDERS; order++)
        orders |= (known_of(&strand->clock, earlier.strand, order) > earlier.time) << order;
    return orders;
}

static void report(const struct checked_access *it, uint64_t address, struct cell old,
                   struct cell new, bool is_certain)
{
    struct races *self = it->races;
    struct race_key key = {MIN(old.site, new.site), MAX(old.site, new.site)};
    uint32_t *slot = SLOT_OF(self->state->race_index, self->rows, key);
    if (*slot && self->rows.items[*slot - 1].is_certain >= is_certain)
        return;
    if (!*slot && self->rows.count >= (size_t)MOST_RACES << is_certain) {
        self->lacks_races = true;
        return;
    }
    if (!*slot) {
        (void)PUSH(self->rows);
        *slot = self->rows.count;
    }
    self->rows.items[*slot - 1] = (struct race){
        key, (address & -8) + __builtin_ctz(old.bytes & new.bytes), old.time, new.time,
        it->access->process_image, tid_of(&self->state->strands[old.strand], old.time),
        it->access->tid, old.flags & CELL_STORE, new.flags & CELL_STORE, is_certain, false};
}

/* Two that may be atomic race for certain only if both are updates, since then one can be lost. */
static void check_pair(const struct checked_access *it, uint64_t address, struct cell old,
                       struct cell new)
{
    unsigned either = old.flags | new.flags;
    if (either & CELL_UNCHECKED || (either & (CELL_ATOMIC | CELL_PLAIN)) == CELL_ATOMIC)
        return;
    unsigned orders = orders_with(it->racer->strand, old);
    if (LIKELY(orders & 1 << ORDER_SURE))
        return;
    if (it->updated && it->updated->source.bytes && it->updated->source.time == old.time)
        orders = it->updated->knew_source;
    bool is_recycled =
        orders & IF_RECYCLED && !is_variable(it->races, it->access->process_image, address);
    if (is_recycled && orders & 1 << ORDER_RECYCLED)
        return;
    bool may_be_ordered = orders & 1 << (is_recycled ? ORDER_POSSIBLY_RECYCLED : ORDER_POSSIBLE);
    bool is_plain = either & CELL_PLAIN || old.flags & new.flags & CELL_UPDATES;
    report(it, address, old, new, is_plain && !may_be_ordered && !(either & CELL_MAY_OVERREACH));
}

static void follow(struct races *self, struct strand *strand, struct cell store, uint64_t released,
                   uint64_t now, unsigned orders)
{
    if (!knows(&strand->clock, store.strand, released, orders))
        join_strand(changed_clock(strand, now), &self->state->strands[store.strand], released,
                    orders);
}

static void read_from(const struct checked_access *it, struct cell store, struct cell load)
{
    if (!(store.flags & CELL_RELEASES) || load.flags & CELL_PLAIN)
        return;
    struct strand *strand = it->racer->strand;
    uint64_t released = store.time + store.span + 1 - store.since_fence;
    unsigned either = store.flags | load.flags, orders = IN_ALL_ORDERS;
    bool is_meant = either & CELL_ATOMIC || store.flags & load.flags & CELL_UNCHECKED ||
                    store.since_fence;
    if (!is_meant)
        orders &= IF_POSSIBLE;
    if (either & CELL_LOCKS)
        orders &= ~IF_FORCED;
    if (it->role == ROLE_RECYCLES ||
        (it->role == ROLE_PROGRAM && store.flags & CELL_RECYCLES && !(either & CELL_ATOMIC)))
        orders &= IF_RECYCLED;
    if (!it->acquires) { /* What depends on its value comes later even without a fence. */
        if (!knows(&strand->clock, store.strand, released, orders) &&
            !knows(&strand->unfenced, store.strand, released, orders))
            join_strand(&strand->unfenced, &it->races->state->strands[store.strand], released,
                        orders);
        orders &= IF_POSSIBLE;
    }
    follow(it->races, strand, store, released, load.time, orders);
}

/* What a thread has read, other than to update it, may be why it goes on as it does. */
void settle_loads(struct races *self, struct racer *racer, uint64_t time)
{
    for (uint32_t at = 0; self->locks->made && at < MIN(racer->load_count, RECENT_LOADS); at++) {
        struct cell store = racer->loads[at].source;
        if (store.bytes && !(store.flags & CELL_UNCHECKED))
            follow(self, racer->strand, store, store.time + 1, time, IF_FORCED);
    }
    racer->load_count = 0;
}

static void remember(struct shadow_page *page, uint64_t address, struct cell new)
{
    struct cell *cells = cells_at(page, address), *room = NULL;
    for (struct cell *each = cells; each < cells + page->width; each++) {
        if (!each->bytes) {
            room = room ?: each;
        } else if (each->site == new.site && each->strand == new.strand &&
                   each->flags == new.flags && new.time - each->time <= LONGEST_SPAN &&
                   new.bytes > each->bytes && !new.span) {
            each->bytes |= new.bytes, each->span = new.time - each->time;
            return;
        }
    }
    new.span = 0;
    if (room || (room = make_room_for(page, address, new)))
        *room = new;
}

static void check_word(const struct checked_access *it, uint64_t address, struct cell new)
{
    struct racer *racer = it->racer;
    struct shadow_page *page =
        page_at(&it->races->state->shadow, it->access->process_image, address);
    struct cell *cells = cells_at(page, address), *end = cells + page->width;
    bool may_be_atomic = !(new.flags & (CELL_PLAIN | CELL_UNCHECKED));
    for (struct cell *each = cells; each < end && may_be_atomic; each++)
        if (each->flags & CELL_OF_ATOMIC && each->bytes & new.bytes)
            new.flags |= CELL_ATOMIC | (new.flags & CELL_STORE ? CELL_OF_ATOMIC : 0);
    for (struct cell *each = cells; each < end; each++) {
        if (!(each->bytes & new.bytes))
            continue;
        bool is_own = each->strand == new.strand, was_store = each->flags & CELL_STORE;
        if (!is_own && (was_store || new.flags & CELL_STORE))
            check_pair(it, address, *each, new);
        if (!is_own && was_store && !(new.flags & CELL_STORE)) {
            if (it->role == ROLE_PROGRAM) {
                struct recent_load *load = &racer->loads[(racer->load_count - 1) % RECENT_LOADS];
                load->source = *each, load->knew_source = orders_with(racer->strand, *each);
            }
            read_from(it, *each, new);
        }
        bool is_replaced =
            new.flags & CELL_STORE ||
            (!was_store && !(new.flags & CELL_UNCHECKED) &&
             (is_own || known_of(&racer->strand->clock, each->strand, ORDER_SURE) > each->time));
        if (is_replaced) {
            new.span |= each->site == new.site; /* A repeat is no part of that cell's span. */
            each->bytes &= ~new.bytes;
        }
    }
    if (new.flags & CELL_STORE || !(new.flags & CELL_UNCHECKED))
        remember(page, address, new);
}

/* The kernel stores a thread's id or a futex atomically, and anything wider as memcpy would. */
static unsigned flags_of_kernels(const struct memory_access *access)
{
    return access->syscall >= SIGNAL_FRAME      ? CELL_UNCHECKED
           : access->size == sizeof(uint32_t) ? CELL_UNCHECKED | CELL_ATOMIC | CELL_RELEASES
                                                : CELL_PLAIN;
}

static unsigned flags_of(const struct checked_access *it, const struct thread *thread,
                         unsigned site)
{
    const struct memory_access *access = it->access;
    unsigned own = access->is_store ? SITE_RELEASES : SITE_ACQUIRES;
    bool is_atomic = site & (SITE_UPDATES | own);
    if (it->role == ROLE_COPIES || it->role == ROLE_FILLS)
        return CELL_PLAIN;
    if (it->role != ROLE_PROGRAM)
        return CELL_UNCHECKED | CELL_RELEASES | (is_atomic ? CELL_ATOMIC : 0);
    unsigned releases =
        site & (SITE_UPDATES | SITE_RELEASES | SITE_KEEPS_ORDER) ? CELL_RELEASES : 0;
    if (is_atomic || site & (access->is_store ? SITE_ATOMIC_STORE : SITE_ATOMIC_LOAD)) {
        /* An atomic function that is not optimized also stores its arguments, on the stack. */
        bool lasts = access->is_store && !is_near_stack_pointer(thread, access->address);
        return releases | CELL_ATOMIC | (lasts ? CELL_OF_ATOMIC : 0);
    }
    if (site & SITE_COMPOUND || access->address & (access->size - 1))
        return access->is_store ? CELL_PLAIN : CELL_PLAIN | CELL_MAY_OVERREACH;
    return access->is_store && site & SITE_PLAIN_STORE ? CELL_PLAIN : releases;
}

/* Notes a load. For a store, finds the load that it goes with. */
static void pair_up(struct checked_access *it, struct cell *new, uint32_t stretch)
{
    struct racer *racer = it->racer;
    const struct memory_access *access = it->access;
    if (racer->stretch != stretch)
        settle_loads(it->races, racer, access->time), racer->stretch = stretch;
    if (!access->is_store) {
        if (racer->load_count >= RECENT_LOADS &&
            racer->loads[racer->load_count % RECENT_LOADS].source.bytes)
            settle_loads(it->races, racer, access->time);
        racer->loads[racer->load_count++ % RECENT_LOADS] =
            (struct recent_load){.address = access->address, .value = access->value};
        return;
    }
    for (uint32_t at = 0; at < MIN(racer->load_count, RECENT_LOADS); at++)
        if (racer->loads[at].address == access->address && racer->loads[at].value != access->value)
            it->updated = &racer->loads[at], new->flags |= CELL_UPDATES;
}

/* A store releases what came before its thread's last fence, if not more. */
static void describe_programs(struct checked_access *it, struct cell *new, struct site_kind site)
{
    uint64_t fence = it->racer->last_release_fence;
    pair_up(it, new, site.stretch);
    it->acquires = site.flags & (SITE_UPDATES | SITE_ACQUIRES | SITE_KEEPS_ORDER);
    if (fence && (new->flags & (CELL_STORE | CELL_RELEASES | CELL_PLAIN)) == CELL_STORE) {
        new->flags |= CELL_RELEASES;
        new->since_fence = MIN(it->access->time + 1 - fence, LONGEST_FENCE);
    }
}

static bool is_heeded(const struct checked_access *it, const struct thread *thread)
{
    return it->role == ROLE_FILLS ? it->access->is_store
                                  : it->role != ROLE_UNHEEDED ||
                                        thread->state.in_syscall == IN_LEAVING_SYSCALL;
}

void check_access(struct races *self, struct racer *racer, const struct thread *thread,
                  const struct memory_access *access)
{
    struct checked_access it = {self, racer, access, NULL, role_now(self, thread), true};
    if (!is_heeded(&it, thread))
        return;
    const struct site_table *table = &self->locks->table;
    uint32_t number = site_of(table, access->position);
    struct site_kind site = table->sites[number];
    bool is_kernels = access->syscall != NO_SYSCALL;
    struct cell new = {.time = access->time, .site = number, .strand = racer->strand->number};
    new.flags = is_kernels ? flags_of_kernels(access) : flags_of(&it, thread, site.flags);
    new.flags |= access->is_store ? CELL_STORE : 0;
    if (it.role == ROLE_PROGRAM && !is_kernels)
        describe_programs(&it, &new, site);
    else if (it.role == ROLE_RECYCLES)
        new.flags |= CELL_RECYCLES | CELL_UNCHECKED;
    else if (is_locking(&self->locks->lockers.items[thread->serial], access->address))
        new.flags |= CELL_LOCKS;
    else if (it.role < ROLE_RUNTIME && top_frame(thread)->caller.block != NO_BLOCK)
        new.site = site_of(table, top_frame(thread)->caller); /* It stands for all of a copy. */
    uint64_t address = access->address & UNTAGGED;
    unsigned bytes = ((1u << access->size) - 1) << address % 8;
    new.bytes = bytes;
    check_word(&it, address, new);
    if ((new.bytes = bytes >> 8))
        check_word(&it, address + 8, new);
    racer->strand->has_stored |= access->is_store;
    if (it.updated)
        *it.updated = (struct recent_load){0};
}

/* A futex is an atomic variable, whatever instructions touch it. */
void note_futex(struct races *self, uint32_t image, uint64_t address)
{
    struct shadow_page *page = page_at(&self->state->shadow, image, address & UNTAGGED);
    struct cell *cells = cells_at(page, address);
    for (struct cell *each = cells; each < cells + page->width; each++)
        if (each->bytes >> address % 8 & 1 &&
            (each->flags & (CELL_STORE | CELL_PLAIN | CELL_UNCHECKED)) == CELL_STORE)
            each->flags |= CELL_ATOMIC | CELL_OF_ATOMIC;
    FOR_EACH(race, self->rows)
        race->is_on_futex |= race->address == address && race->process_image == image;
}
