/* Making an engine, giving it code and observers, and finishing it. */
#include "loop.h"
#include "rules.h"

static void tell_of_enter(void *state, struct engine *engine, struct thread *thread,
                          struct frame *frame)
{
    NOTIFY(on_enter, thread, frame);
}

static void tell_of_leave(void *state, struct engine *engine, struct thread *thread,
                          const struct frame *frame, uint64_t instructions)
{
    NOTIFY(on_leave, thread, frame, instructions);
}

DEFINE_HOOKS(nobody, true);
DEFINE_HOOKS(everybody, true, .on_enter = tell_of_enter, .on_leave = tell_of_leave);

void attach(struct engine *engine, const struct hooks *hooks, void *state)
{
    struct observer observer = PUSH(engine->observers) = (struct observer){hooks, state};
    for (size_t i = 0; i < sizeof *hooks; i++)
        ((uint8_t *)&engine->hooked)[i] |= ((const uint8_t *)hooks)[i];
    engine->spells_out_phrases |= (hooks->on_blocks && !hooks->on_phrases) ||
                                  (hooks->before_blocks && !hooks->before_phrases);
    if (hooks->before_blocks)
        engine->guide = observer;

    size_t count = 0;
    FOR_EACH(each, engine->observers)
        if (each->hooks->on_enter || each->hooks->on_leave)
            engine->frame_observer = *each, count++;
    /* Only a loop that has an on_leave looks for the ends of probed frames. */
    if (count > 1 || (engine->hooked.on_kernel_event && !engine->hooked.on_leave))
        engine->frame_observer.hooks = &everybody;
    engine->clips_counts |= count && is_windowed(engine);
}

API struct engine *engine_new(uint64_t start, uint64_t end, bool clips_counts)
{
    struct engine *engine = checked(calloc(1, sizeof *engine));
    engine->window = (struct window){start, end};
    engine->clips_counts = clips_counts && is_windowed(engine);
    engine->frame_observer.hooks = &nobody;
    engine->earliest_wake = UINT64_MAX;
    return engine;
}

API void engine_free(struct engine *engine)
{
    forget_everything(engine);
#define FREE(name) free(engine->name.items);
    FREE(observers) FREE(blocks) FREE(summaries) FREE(code) FREE(functions) FREE(phrases)
    FREE(phrase_blocks) FREE(moves) FREE(return_sites) FREE(post_times) FREE(streams) FREE(threads)
    FREE(contexts) FREE(saved) FREE(spliced_state)
    free(engine);
}

/* For the vectors of an observer's state, which Python owns. */
API void engine_free_items(void *items)
{
    free(items);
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
    EXTEND(engine->code, code, code_size);
    for (const struct block *block = blocks; block != blocks + count; block++) {
        if (!is_sound(engine, block))
            return false;
        PUSH(engine->blocks) = *block;
        PUSH(engine->summaries) = (struct block_summary){
            (uint64_t)block->stack_delta << 32 | block->instructions, block->region,
            block->exit == EXIT_PLAIN ? block->region : NO_REGION};
    }
    return true;
}

API void engine_flag(struct engine *engine, uint32_t function, uint64_t flag, bool is_set)
{
    if (function < engine->functions.count) {
        uint64_t *flags = &engine->functions.items[function].flags;
        if (flag == FUNCTION_STOPS)
            engine->stops += is_set - !!(*flags & flag);
        *flags = is_set ? *flags | flag : *flags & ~flag;
    }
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
    NOTIFY(on_phrases_end, NULL);
    close_everything(engine, ENDING_STILL_RUNNING);
}
