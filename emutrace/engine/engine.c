/* Setting the engine up, and handing out its results. */
#include "frames.h"

#define OUTPUTS(X)                                                                            \
    X(block_runs) X(partial_runs) X(call_sites)                                               \
    X(functions) X(callers) X(nodes) X(slices) X(tail) X(syscalls) X(syscall_data)            \
    X(syscall_stacks) X(thread_ends) X(thread_stacks) X(new_contexts) X(wall_times) X(accesses) \
    X(memory_notes) X(runs) X(seen_stacks) X(seen_frames)                                     \
    X(ways) X(way_events) X(site_totals)                                                      \
    X(kernel_events) X(saved)

API struct engine *engine_new(const struct options *options)
{
    struct engine *engine = checked(calloc(1, sizeof *engine));
    engine->options = *options;
    engine->earliest_wake = UINT64_MAX;
    GROW_TO(engine->tail, options->tail);
    GROW_TO(engine->nodes, 1);
    return engine;
}

API void engine_free(struct engine *engine)
{
    forget_everything(engine);
#define FREE(name) free(engine->name.items);
    OUTPUTS(FREE)
    FREE(blocks) FREE(steps) FREE(hash_steps) FREE(code) FREE(streams) FREE(threads)
    FREE(contexts) FREE(node_index) FREE(site_index) FREE(tree_roots) FREE(spliced_state)
    FREE(post_times) FREE(last_runners) FREE(phrases) FREE(phrase_blocks) FREE(moves)
    FREE(return_sites) FREE(sync_points) FREE(phrase_ways) FREE(way_keys)
    free(engine);
}

static bool is_sound(const struct engine *engine, const struct block *block)
{
    size_t count = block->instructions, size = 0;
    if (!count || count > MAX_BLOCK_INSTRUCTIONS || block->tail_instructions >= count ||
        block->exit > (EXIT_KIND | EXIT_SPLIT) || block->region == NO_REGION ||
        block->function >= engine->functions.count ||
        block->tail_function >= engine->functions.count ||
        (size_t)block->code + count + block->size > engine->code.count)
        return false;
    for (size_t i = 0; i < count; i++)
        size += engine->code.items[block->code + i];
    return size == block->size;
}

/* Adds to the blocks and the pool of code. False if a block is damaged. */
API bool engine_define(struct engine *engine, const struct block *blocks, size_t count,
                       const uint8_t *code, size_t code_size, size_t functions)
{
    GROW_TO(engine->functions, functions);
    GROW_TO(engine->callers, functions);
    EXTEND(engine->code, code, code_size);
    for (const struct block *block = blocks; block != blocks + count; block++) {
        if (!is_sound(engine, block))
            return false;
        PUSH(engine->blocks) = *block;
        PUSH(engine->steps) =
            (struct step){(uint64_t)block->stack_delta << 32 | block->instructions, block->region,
                          block->exit == EXIT_PLAIN ? block->region : NO_REGION};
        if (engine->options.block_counts)
            PUSH(engine->block_runs) = 0;
        if (engine->options.fingerprint)
            PUSH(engine->hash_steps) = hash_instructions(engine, block, block->instructions);
    }
    return true;
}

API void engine_flag(struct engine *engine, uint32_t function, uint64_t flag, bool is_set)
{
    if (function < engine->functions.count) {
        uint64_t *flags = &engine->functions.items[function].flags;
        if (flag == FUNCTION_STOPS)
            engine->stops += is_set - !!(*flags & flag);
        engine->watches |= flag == FUNCTION_WATCHED;
        *flags = is_set ? *flags | flag : *flags & ~flag;
    }
}

API void engine_set_shortest(struct engine *engine, uint64_t length)
{
    engine->options.shortest = length;
}

API void engine_totals(const struct engine *engine, struct totals *totals)
{
    *totals = engine->totals;
    totals->time = totals->floor = engine->published;
    totals->instructions = engine->ended_instructions;
    FOR_EACH(each, engine->threads) {
        const struct thread_state *state = &(*each)->state;
        totals->instructions += thread_instructions(*each);
        totals->time = MAX(totals->time, state->clock);
        if (!is_waiting(state) && state->in_syscall != IN_LEAVING_SYSCALL)
            totals->floor =
                MIN(totals->floor, state->clock - MIN(state->clock, MAX_BLOCK_INSTRUCTIONS));
    }
}

/* Ends all that is still open, at the end of the events. */
API void engine_finish(struct engine *engine)
{
    count_phrases(engine);
    close_everything(engine, STILL_RUNNING);
}

/* The items of an output stay valid until the engine runs again. `take` empties it. */
API const void *engine_output(struct engine *engine, const char *name, bool take, size_t *bytes)
{
#define GIVE(output)                                                   \
    if (strcmp(name, #output) == 0) {                                  \
        *bytes = engine->output.count * sizeof *engine->output.items;  \
        engine->output.count = take ? 0 : engine->output.count;        \
        return engine->output.items;                                   \
    }
    OUTPUTS(GIVE)
    return NULL;
}
