/* What profiles for other tools need: calls by their sites, and a call tree for each program. */
#include "frames.h"

static uint32_t *site_bucket(const struct engine *engine, const struct call_site *key)
{
    size_t mask = engine->site_index.count - 1;
    uint64_t mixed =
        ((uint64_t)key->position.block << 32 | key->callee) + key->position.instruction;
    for (size_t at = mixed * 0x9e3779b97f4a7c15ull >> 32;; at++) {
        uint32_t *bucket = &engine->site_index.items[at & mask]; /* from 1 */
        if (!*bucket)
            return bucket;
        const struct call_site *site = &engine->call_sites.items[*bucket - 1];
        if (site->callee == key->callee && site->caller == key->caller &&
            site->position.block == key->position.block &&
            site->position.instruction == key->position.instruction)
            return bucket;
    }
}

static void grow_site_index(struct engine *engine)
{
    size_t size = MAX(1024, 2 * engine->site_index.count);
    engine->site_index.count = 0;
    GROW_TO(engine->site_index, size);
    for (uint32_t id = 0; id < engine->call_sites.count; id++)
        *site_bucket(engine, &engine->call_sites.items[id]) = id + 1;
}

/* For a frame that has a caller, as it ends. Recursion costs once, as in a function's `total`. */
void count_call_site(struct engine *engine, const struct frame *frame, uint64_t cost)
{
    struct call_site key = {0, 0, frame->caller, frame[-1].function, frame->function};
    if (2 * engine->call_sites.count >= engine->site_index.count)
        grow_site_index(engine);
    uint32_t *bucket = site_bucket(engine, &key);
    if (!*bucket) {
        PUSH(engine->call_sites) = key;
        *bucket = engine->call_sites.count;
    }
    struct call_site *site = &engine->call_sites.items[*bucket - 1];
    site->calls += !!(frame->flags & FRAME_CALLED);
    site->total += frame->flags & FRAME_OUTERMOST ? cost : 0;
}

/* Hangs a process image's stacks under a child of the root. `label` stands where a function would.
 */
API void engine_set_tree_root(struct engine *engine, uint32_t process_image, uint32_t label)
{
    GROW_TO(engine->tree_roots, (size_t)process_image + 1);
    engine->tree_roots.items[process_image] = tree_child(engine, 0, label);
}

uint32_t tree_root(const struct engine *engine, uint32_t process_image)
{
    return process_image < engine->tree_roots.count ? engine->tree_roots.items[process_image] : 0;
}
