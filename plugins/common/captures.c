/* Copies the bytes behind a syscall's pointer arguments, as the controller's table says. */
#include "common.h"

enum { CAPTURE_BYTES = 4096, UNREADABLE = -1, MAX_VECTORS = 16 };
enum { MESSAGE_NAME, MESSAGE_NAME_LENGTH, MESSAGE_VECTORS, MESSAGE_VECTOR_COUNT };

static ssize_t read_bytes(uint64_t address, char *buffer, size_t size)
{
    size_t count = size ? guest_read(address, buffer, size) : 0;
    return address && (count || !size) ? (ssize_t)count : UNREADABLE;
}

ssize_t read_strings(uint64_t array, char *buffer, size_t limit)
{
    size_t done = 0;
    for (uint64_t index = 0, string; done < limit; index++) {
        if (!read_guest_word(array, index, &string))
            return UNREADABLE;
        ssize_t length = string ? guest_string(string, buffer + done, limit - done) : -1;
        if (length < 0)
            break;
        done = smaller(done + length + 1, limit);
    }
    return done;
}

static ssize_t read_vectors(uint64_t array, uint64_t count, char *buffer, size_t limit)
{
    size_t done = 0;
    for (uint64_t i = 0, base, length; i < smaller(count, MAX_VECTORS) && done < limit; i++) {
        if (!read_guest_word(array, 2 * i, &base) || !read_guest_word(array, 2 * i + 1, &length))
            return UNREADABLE;
        done += guest_read(base, buffer + done, smaller(length, limit - done));
    }
    return done;
}

static ssize_t read_message_name(uint64_t message, char *buffer, size_t limit)
{
    /* The length has 32 bits, at the start of its word. */
    uint64_t size = guest_number(message + MESSAGE_NAME_LENGTH * guest_at_hand()->word_size, 4);
    return read_bytes(guest_word(message, MESSAGE_NAME), buffer, smaller(size, limit));
}

static ssize_t read_message_data(uint64_t message, char *buffer, size_t limit)
{
    uint64_t vectors, count;
    if (!read_guest_word(message, MESSAGE_VECTORS, &vectors) ||
        !read_guest_word(message, MESSAGE_VECTOR_COUNT, &count))
        return UNREADABLE;
    return read_vectors(vectors, count, buffer, limit);
}

static ssize_t read_capture(const struct capture *capture, const uint64_t arguments[6],
                            uint64_t result, char *buffer)
{
    uint64_t address = arguments[capture->argument % 6];
    uint64_t length = arguments[capture->length_argument % 6];
    size_t limit = smaller(capture->limit, CAPTURE_BYTES);
    size_t moved = capture->on_return ? smaller(result, limit) : limit;
    switch ((enum capture_size)capture->size) {
    case SIZE_FIXED:
        return read_bytes(address, buffer, limit);
    case SIZE_STRING:
        return guest_string(address, buffer, limit);
    case SIZE_ARGUMENT:
        return read_bytes(address, buffer, smaller(length, limit));
    case SIZE_RESULT:
        return read_bytes(address, buffer, moved);
    case SIZE_STRINGS:
        return read_strings(address, buffer, limit);
    case SIZE_IOVEC:
        return read_vectors(address, length, buffer, moved);
    case SIZE_MESSAGE_NAME:
        return read_message_name(address, buffer, limit);
    case SIZE_MESSAGE_DATA:
        return read_message_data(address, buffer, moved);
    }
    return UNREADABLE;
}

/* False if there was nothing to read. */
static bool write_capture(const struct capture *capture, const uint64_t arguments[6],
                          uint64_t result, bool withholds, bool *passes_on)
{
    struct {
        uint32_t size;
        char bytes[CAPTURE_BYTES];
    } data;
    ssize_t size = read_capture(capture, arguments, result, data.bytes);
    if (size == UNREADABLE)
        return false;
    bool is_sent = !capture->on_return && (capture->size == SIZE_ARGUMENT ||
                                           capture->size == SIZE_IOVEC ||
                                           capture->size == SIZE_MESSAGE_DATA);
    if (!withholds && is_sent && was_private(data.bytes, size))
        withholds = *passes_on = true;
    if (capture->size != SIZE_FIXED)
        hide_variables(data.bytes, size, size == capture->limit);
    data.size = withholds ? DATA_WITHHELD : size;
    write_event(REC_DATA, DATA_DETAIL(capture->argument, capture->size, capture->on_return), &data,
                sizeof data.size + (withholds ? 0 : size));
    return size > 0;
}

void remember_result(const struct syscall_rule *rule, const uint64_t arguments[6], uint64_t result)
{
    for (const struct capture *each = rule->captures; each < rule->captures + SYSCALL_CAPTURES;
         each++) {
        if (!each->limit || !each->on_return ||
            (each->size != SIZE_RESULT && each->size != SIZE_IOVEC &&
             each->size != SIZE_MESSAGE_DATA))
            continue;
        char bytes[CAPTURE_BYTES];
        struct capture longer = *each;
        longer.limit = sizeof bytes;
        ssize_t size = read_capture(&longer, arguments, result, bytes);
        remember_private(bytes, size > 0 ? size : 0);
    }
}

const struct syscall_rule *rule_for(int64_t number)
{
    static const struct syscall_rule none;
    return number >= 0 && number < GUEST_SYSCALLS ? &guest_at_hand()->syscalls[number] : &none;
}

unsigned write_captures(const struct syscall_rule *rule, unsigned wanted, bool on_return,
                        const uint64_t arguments[6], uint64_t result)
{
    unsigned missed = 0;
    bool passes_on = false;
    for (int i = 0; i < SYSCALL_CAPTURES && rule->captures[i].limit; i++)
        if (wanted & 1 << i && rule->captures[i].on_return == on_return)
            missed |= !write_capture(&rule->captures[i], arguments, result, wanted & NO_PREVIEWS,
                                     &passes_on) << i;
    return missed | passes_on * NO_PREVIEWS;
}
