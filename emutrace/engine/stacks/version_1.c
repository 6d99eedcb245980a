/* Sorts a checkpoint of format version 1, which had each context and thread in one piece, into
 * sections. Nothing else in that version differs from today's. */
#include "saved.h"

/* What each struct then had; any padding at its end is left behind. */
enum { CONTEXT_STATE_BYTES = 56, INTERRUPTION_BYTES = 56 };
enum { THREAD_STATE_BYTES = 167, THREAD_STATE_PADDING = 1 };
enum { ENGINE_BYTES = 16, CONTEXT_BYTES = 16, THREAD_BYTES = 16 };
enum { FRAME_BYTES = 64, FRAME_TIMES_AT = 16, FRAME_TIMES_BYTES = 16 }; /* Those were not kept. */

static const uint8_t *move_rows(struct input *input, struct section_writer *writer,
                                enum section_kind kind, size_t size, size_t count)
{
    const uint8_t *rows = take_bytes(input, size * count);
    if (rows)
        add_rows(writer, kind, rows, size, count);
    return rows;
}

static bool move_context(struct input *input, struct section_writer *writer)
{
    struct saved_context context = {0};
    if (!move_rows(input, writer, SECTION_CONTEXT_STATES, CONTEXT_STATE_BYTES, 1) ||
        !take_value(input, &context, CONTEXT_BYTES))
        return false;
    ADD_ROW(writer, SECTION_CONTEXTS, context);
    for (uint8_t frame[FRAME_BYTES], *times = frame + FRAME_TIMES_AT; context.frames--;) {
        if (!take_value(input, frame, sizeof frame))
            return false;
        memmove(times, times + FRAME_TIMES_BYTES, SAVED_FRAME_BYTES - FRAME_TIMES_AT);
        add_rows(writer, SECTION_FRAMES, frame, SAVED_FRAME_BYTES, 1);
    }
    return move_rows(input, writer, SECTION_INTERRUPTIONS, INTERRUPTION_BYTES,
                     context.interruptions);
}

static bool move_thread(struct input *input, struct section_writer *writer)
{
    struct saved_thread thread = {0};
    if (!move_rows(input, writer, SECTION_THREAD_STATES, THREAD_STATE_BYTES, 1) ||
        !take_bytes(input, THREAD_STATE_PADDING) || !take_value(input, &thread, THREAD_BYTES))
        return false;
    ADD_ROW(writer, SECTION_THREADS, thread);
    return move_rows(input, writer, SECTION_SYSCALL_DATA, sizeof(uint32_t), thread.data_words);
}

bool upgrade_version_1(const uint8_t *state, size_t size, byte_vector *upgraded)
{
    struct input input = {state, state + size};
    struct section_writer writer = {0};
    struct {
        uint32_t contexts, threads;
    } counts = {0};
    bool is_whole = move_rows(&input, &writer, SECTION_ENGINE, ENGINE_BYTES, 1) &&
                    take_value(&input, &counts, sizeof counts);
    for (; is_whole && counts.contexts > 0; counts.contexts--)
        is_whole = move_context(&input, &writer);
    for (; is_whole && counts.threads > 0; counts.threads--)
        is_whole = move_thread(&input, &writer);
    write_sections(&writer, upgraded);
    return is_whole;
}
