/* Keeps stacks that never end, and a small file that makes huge ones, from taking all memory, and
 * searches through them from holding up a Ctrl-C. */
#include "rules.h"

enum { MOST_FRAMES = 1 << 22, MOST_FRAMES_IN_ALL = 1 << 23 };
enum { FEW_FRAMES = 64, CONTEXT_WEIGHT = 4 };
enum { EFFORT_AT_ONCE = 1 << 26, EFFORT_PER_STRIDE = 1 << 28, LONGEST_STRIDE = 1 << 15 };

/* All that the engine keeps for its threads, as if it were frames. */
static size_t weight(struct engine *engine)
{
    size_t bytes = engine->spliced_state.count, frames = 0;
    FOR_EACH(thread, engine->threads)
        bytes += (*thread)->syscall_data.count * sizeof(uint32_t);
    FOR_EACH(context, engine->contexts)
        frames += CONTEXT_WEIGHT + (*context)->frames.count + (*context)->interruptions.count;
    spend(engine, engine->contexts.count);
    return frames + bytes / sizeof(struct frame);
}

bool is_too_deep(const struct context *context)
{
    return context->frames.count > MOST_FRAMES;
}

bool has_room_for_copy(struct engine *engine, const struct context *context)
{
    size_t frames = context->frames.count + context->interruptions.count;
    return frames < FEW_FRAMES || weight(engine) + frames <= MOST_FRAMES;
}

/* For a playback to ask between its batches. */
API bool engine_is_overgrown(struct engine *engine)
{
    return engine->threads.count > MOST_THREADS || weight(engine) > MOST_FRAMES_IN_ALL;
}

/* A caller that asks for all words at once gets no break. */
uint64_t effort_at_break(const struct engine *engine, size_t enough)
{
    return enough == SIZE_MAX ? UINT64_MAX : engine->effort + EFFORT_AT_ONCE;
}

/* The loops over blocks and phrases take no break, so they get fewer the more there is to search.
 */
const uint32_t *stride_end(struct engine *engine, const uint32_t *at, const uint32_t *end,
                           size_t blocks_each)
{
    note_depth(engine, current_thread(engine)->context);
    uint64_t items = (engine->deepest + 1) * engine->contexts.count;
    size_t blocks = items <= EFFORT_PER_STRIDE / LONGEST_STRIDE ? LONGEST_STRIDE
                                                                : EFFORT_PER_STRIDE / items;
    return at + MIN((size_t)(end - at), 1 + blocks / blocks_each);
}
