/* Keeps stacks that never end, and a small file that makes huge ones, from taking all memory. */
#include "frames.h"

enum { MOST_FRAMES = 1 << 22, MOST_FRAMES_IN_ALL = 1 << 23 };
enum { FEW_FRAMES = 64, CONTEXT_WEIGHT = 4 };

/* All that the engine keeps for its threads, as if it were frames. */
static size_t weight(const struct engine *engine)
{
    size_t bytes = engine->spliced_state.count, frames = 0;
    FOR_EACH(thread, engine->threads)
        bytes += (*thread)->syscall_data.count * sizeof(uint32_t);
    FOR_EACH(context, engine->contexts)
        frames += CONTEXT_WEIGHT + (*context)->frames.count + (*context)->interruptions.count;
    return frames + bytes / sizeof(struct frame);
}

bool is_too_deep(const struct context *context)
{
    return context->frames.count > MOST_FRAMES;
}

bool has_room_for_copy(const struct engine *engine, const struct context *context)
{
    size_t frames = context->frames.count + context->interruptions.count;
    return frames < FEW_FRAMES || weight(engine) + frames <= MOST_FRAMES;
}

/* For a replay to ask between its steps. */
API bool engine_is_overgrown(const struct engine *engine)
{
    return engine->threads.count > MOST_THREADS || weight(engine) > MOST_FRAMES_IN_ALL;
}
