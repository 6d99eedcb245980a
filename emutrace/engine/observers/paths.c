/* Boils each thread's blocks down to its path: the keys of the sync points that it passes.
 *
 * Which blocks are sync points is up to emutrace/compare/sync_points.py. A path is summed up in a
 * few words, and its first steps are listed; or all of one thread's are. What runs in an
 * interruption is no part of it. */
#include "engine/observer.h"
#include "hash.h"

/* Most paths split early or among few keys, and then take no second playback to find where. */
enum { KEPT_OF_A_PATH = 1 << 16, KEPT_OF_ALL_PATHS = 1 << 19 };

/* What a block is to the one that follows it. One with none of these is passed over. */
enum sync_flag { SYNC_FOREIGN = 1, SYNC_OWN = 2, SYNC_CALLS_OUT = 4, SYNC_DECIDES = 8 };

/* A block gives `arrival`, plus the `site` of the one before, if it `wants` something that the one
 * before `offers` and what it `enters` is not what that `leaves`. Then it gives its own keys. */
struct sync_point {
    uint64_t arrival, site;
    uint32_t enters, leaves, first_key;
    uint16_t keys;
    uint8_t wants, offers;
};

struct sync_key {
    uint64_t key;
    uint32_t instruction;
};

/* A phrase as one sync point, with its keys after the arrival summed up. */
struct phrase_path {
    struct hash_piece piece;
    uint64_t sum, arrival, site;
    uint32_t keys, after_last, enters, leaves;
    uint8_t wants, offers;
    bool has_own, is_irregular; /* if it may give keys before that arrival */
};

/* The sum does not depend on the order of the keys; the hash does. */
struct path_summary {
    uint64_t hash, sum, keys;        /* The hash is reduced when the thread ends. */
    uint32_t first_block, has_begun; /* in code that is not foreign */
};

struct path_step {
    uint64_t key, time; /* of the block's start */
    uint32_t block, source, process_image, tid;
    uint16_t instruction, is_arrival;
};

struct thread_path {
    struct path_summary path;
    uint64_t redo_start, redo_end;
    uint64_t kept;       /* how many of its steps were listed */
    uint32_t after_last; /* 1 + the last block that was not passed over */
};

struct paths {
    const struct sync_point *points; /* by block, and one more that stands for all unknown code */
    const struct sync_key *keys;
    bool lists_one;              /* all steps of one thread: */
    uint32_t process_image, tid; /* this one, */
    uint64_t until;              /* and no block runs after its first step from this time on */

    uint64_t kept;
    VECTOR(struct thread_path) threads;
    VECTOR(struct phrase_path) plans;
    VECTOR(struct path_summary) summaries; /* as threads end */
    VECTOR(struct path_step) steps;
};

static void on_thread_end(void *state, struct engine *engine, struct thread *thread,
                          enum ending ending)
{
    struct paths *self = state;
    PUSH(self->summaries) = AT(self->threads, thread->serial).path;
    LAST(self->summaries).hash = hash_result(LAST(self->summaries).hash);
}

static void on_cut(void *state, struct engine *engine, struct thread *thread, uint32_t executed)
{
    struct thread_path *own = &AT(((struct paths *)state)->threads, thread->serial);
    const struct block *block = &engine->blocks.items[thread->state.last_block];
    if (own->after_last == thread->state.last_block + 1) {
        own->redo_start = block->address;
        own->redo_end = block->address + block->size;
    }
}

/* A block that was left early has given all its keys, so its rest must not give them again. */
static bool is_redone(struct thread_path *own, const struct block *block)
{
    uint64_t end = block->address + block->size;
    bool is_inside = block->address >= own->redo_start && end <= own->redo_end;
    if (!is_inside || end == own->redo_end)
        own->redo_end = 0;
    return is_inside;
}

INLINE void add_key(struct path_summary *path, uint64_t key)
{
    path->sum += key;
    path->hash = hash_append(path->hash, hash_piece_of(key));
    path->keys++;
}

INLINE bool arrives(const struct sync_point *last, const struct sync_point *point)
{
    return point->wants & last->offers && point->enters != last->leaves;
}

/* A thread starts as if it came from unknown code. */
INLINE const struct sync_point *last_point(const struct paths *self, const struct engine *engine,
                                           const struct thread_path *own)
{
    return &self->points[own->after_last ? own->after_last - 1 : engine->blocks.count];
}

INLINE bool keeps_steps(const struct paths *self, const struct thread_path *own)
{
    return own->path.keys == own->kept && own->kept < KEPT_OF_A_PATH &&
           self->kept < KEPT_OF_ALL_PATHS;
}

/* Where a run of blocks stands. The time is only worked out for the steps that are listed. */
struct walk {
    struct engine *engine;
    const struct task *task;
    struct thread_path *own;
    const uint32_t *timed;
    uint64_t clock;
};

static void pass(struct paths *self, struct walk *walk, const uint32_t *at, uint32_t source,
                 struct sync_key key, bool is_arrival)
{
    bool is_kept = keeps_steps(self, walk->own);
    add_key(&walk->own->path, key.key);
    if (!is_kept && !self->lists_one)
        return;
    walk->own->kept++, self->kept++;
    while (walk->timed < at)
        walk->clock += walk->engine->blocks.items[*walk->timed++].instructions;
    PUSH(self->steps) = (struct path_step){
        key.key, walk->clock, *at, source, walk->task->process_image, walk->task->tid,
        key.instruction, is_arrival};
    walk->engine->is_stopped = walk->clock >= self->until;
}

static const uint32_t *before_blocks(void *state, struct engine *engine, struct thread *thread,
                                     const uint32_t *at, const uint32_t *end)
{
    struct paths *self = state;
    const struct task *task = &thread->state.task;
    bool is_the_one = task->process_image == self->process_image && task->tid == self->tid;
    if ((self->lists_one && !is_the_one) || thread->context->interruptions.count)
        return end;
    const struct sync_point *points = self->points;
    const size_t known = engine->blocks.count;
    struct thread_path *own = &AT(self->threads, thread->serial);
    struct walk walk = {engine, task, own, at, thread->state.clock};
    while (own->redo_end && at < end && *at < known && is_redone(own, &engine->blocks.items[*at]))
        at++;
    for (const uint32_t *next = at; !own->path.has_begun && next < end && *next < known; next++)
        if (points[*next].offers & SYNC_OWN)
            own->path.has_begun = true, own->path.first_block = *next;
    const struct sync_point *last = last_point(self, engine, own);
    for (; at < end && *at < known; at++) {
        const struct sync_point *point = &points[*at];
        if (UNLIKELY((point->wants & last->offers) | point->keys)) {
            uint32_t source = last == &points[known] ? NO_BLOCK : last - points;
            struct sync_key arrival = {point->arrival + last->site, 0};
            if (arrives(last, point))
                pass(self, &walk, at, source, arrival, true);
            for (unsigned i = 0; i < point->keys; i++)
                pass(self, &walk, at, source, self->keys[point->first_key + i], false);
            if (engine->is_stopped)
                end = at + 1;
        }
        last = point->offers ? point : last;
    }
    own->after_last = last == &points[known] ? 0 : last - points + 1;
    return end;
}

/* Only the arrival at a phrase's first block that offers anything depends on what came before. */
static struct phrase_path plan_path(const struct paths *self, const uint32_t *ids, uint32_t length)
{
    const struct sync_point *last = NULL;
    struct phrase_path plan = {0};
    struct path_summary rest = {0};
    for (const uint32_t *at = ids; at < ids + length; at++) {
        const struct sync_point *point = &self->points[*at];
        if (last) {
            if (arrives(last, point))
                add_key(&rest, point->arrival + last->site);
        } else if (point->offers) {
            plan.arrival = point->arrival, plan.enters = point->enters, plan.wants = point->wants;
        } else {
            plan.is_irregular |= point->wants || point->keys;
        }
        for (unsigned i = 0; i < point->keys; i++)
            add_key(&rest, self->keys[point->first_key + i].key);
        plan.has_own |= point->offers & SYNC_OWN;
        if (point->offers)
            last = point, plan.after_last = *at + 1;
    }
    if (last)
        plan.site = last->site, plan.leaves = last->leaves, plan.offers = last->offers;
    plan.sum = rest.sum, plan.keys = rest.keys;
    plan.piece = hash_piece_for(rest.hash, rest.keys);
    return plan;
}

/* Follows phrases as far as no step has to be listed. */
static const uint32_t *before_phrases(void *state, struct engine *engine, struct thread *thread,
                                      const uint32_t *at, const uint32_t *end)
{
    struct paths *self = state;
    struct thread_path *own = &AT(self->threads, thread->serial);
    if (self->lists_one || thread->context->interruptions.count || own->redo_end)
        return at;
    while (self->plans.count < engine->phrases.count) {
        const struct phrase *phrase = &engine->phrases.items[self->plans.count];
        PUSH(self->plans) = plan_path(self, blocks_of(engine, phrase), phrase->length);
    }
    const uint32_t *ahead = at;
    for (; ahead < end && *ahead < self->plans.count; ahead++)
        __builtin_prefetch(&self->plans.items[*ahead]);
    const struct sync_point *point = last_point(self, engine, own);
    const struct phrase_path before = {.site = point->site, .leaves = point->leaves,
                                       .offers = point->offers, .after_last = own->after_last};
    const struct phrase_path *last = &before;
    struct path_summary path = own->path;
    for (bool keeps = keeps_steps(self, own); at < ahead; at++) {
        const struct phrase_path *plan = &self->plans.items[*at];
        __builtin_prefetch(&engine->phrases.items[*at]);
        /* Whether it arrives follows the program's input, so a branch would often mispredict. */
        uint64_t arrivals = !!(plan->wants & last->offers) & (plan->enters != last->leaves);
        if (plan->is_irregular || (!path.has_begun && plan->has_own) ||
            (keeps && plan->keys + arrivals))
            break;
        uint64_t key = plan->arrival + last->site;
        path.hash ^= (path.hash ^ hash_append(path.hash, hash_piece_of(key))) & -arrivals;
        path.hash = hash_append(path.hash, plan->piece);
        path.sum += (key & -arrivals) + plan->sum, path.keys += arrivals + plan->keys;
        last = plan->after_last ? plan : last;
    }
    own->path = path, own->after_last = last->after_last;
    return at;
}

static void on_phrases_end(void *state, struct engine *engine, struct thread *thread)
{
    ((struct paths *)state)->plans.count = 0;
}

OBSERVER(paths, .before_blocks = before_blocks, .before_phrases = before_phrases,
         .on_phrases_end = on_phrases_end, .on_cut = on_cut, .on_thread_end = on_thread_end)
