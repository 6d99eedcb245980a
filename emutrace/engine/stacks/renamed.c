/* A JIT may name its code after a checkpoint was saved, whose frames then have the old functions.
 * Each frame stands in a block: the one that called the next frame, or else its thread's last. */
#include "engine.h"

static void follow_block(const struct engine *engine, struct saved_frame *frame, uint32_t id)
{
    if (id < engine->blocks.count && engine->blocks.items[id].flags & BLOCK_RENAMED) {
        frame->function = engine->blocks.items[id].function;
        frame->region = engine->blocks.items[id].region;
    }
}

struct saved_frame *follow_renamings(const struct engine *engine, struct section_reader *reader)
{
    struct section_reader ahead = *reader;
    VECTOR(struct saved_frame) frames = {0};
    VECTOR(size_t) ends = {0}; /* of each context's frames, or 0 if it has none */
    for (struct saved_context context; TAKE_ROW(&ahead, SECTION_CONTEXTS, context);) {
        size_t first = frames.count;
        for (struct saved_frame row; context.frames-- && TAKE_ROW(&ahead, SECTION_FRAMES, row);) {
            if (frames.count > first)
                follow_block(engine, &LAST(frames), row.caller.block);
            PUSH(frames) = row;
        }
        PUSH(ends) = frames.count > first ? frames.count : 0;
    }
    struct thread_state state;
    for (struct saved_thread thread; TAKE_ROW(&ahead, SECTION_THREADS, thread) &&
                                     TAKE_ROW(&ahead, SECTION_THREAD_STATES, state);)
        if (thread.context < ends.count && ends.items[thread.context])
            follow_block(engine, &frames.items[ends.items[thread.context] - 1], state.last_block);
    free(ends.items);
    reader->sections[SECTION_FRAMES] =
        (struct section){(const uint8_t *)frames.items, sizeof *frames.items, frames.count};
    return frames.items;
}
