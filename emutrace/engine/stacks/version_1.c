/* Sorts a checkpoint of format version 1, which had each context and thread in one piece, into
 * sections. Nothing else in that version differs from today's. */
#include "saved.h"

/* What each struct then had; any padding at its end is left behind. */
enum { CONTEXT_STATE_BYTES = 56, INTERRUPTION_BYTES = 56 };
enum { THREAD_STATE_BYTES = 167, THREAD_STATE_PADDING = 1 };
enum { ENGINE_BYTES = 16, CONTEXT_BYTES = 16, THREAD_BYTES = 16 };

struct old_frame {
    uint64_t return_address, sp, not_saved[2];
    struct position caller;
    uint32_t function, region;
    uint16_t flags, signal;
    uint32_t not_saved_either[3];
};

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
    for (struct old_frame old; context.frames > 0; context.frames--) {
        if (!take_value(input, &old, sizeof old))
            return false;
        struct saved_frame frame = {
            .return_address = old.return_address, .sp = old.sp, .caller = old.caller,
            .function = old.function, .region = old.region, .flags = old.flags,
            .signal = old.signal};
        ADD_ROW(writer, SECTION_FRAMES, frame);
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
