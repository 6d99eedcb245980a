/* Records what a syscall did to memory, as the controller's table says. */
#include "accesses.h"
#include "captures.h"
#include "guest_memory.h"
#include "stream.h"
#include "translation.h"

enum { MOST_VECTORS = 1024, POLL_ENTRY_BYTES = 8, POLL_ANSWER_AT = 6 };
enum { NAME, NAME_LENGTH, VECTORS, VECTOR_COUNT, CONTROL, CONTROL_LENGTH, FLAGS }; /* of a msghdr */

/* The room that the caller gave for a socket's address or option. The kernel overwrites it. */
static __thread uint32_t room __attribute__((tls_model("initial-exec")));

#define FOR_EACH_EFFECT(each, wanted)                                                          \
    for (const struct memory_effect *each = guest->memory.effects;                             \
         each < guest->memory.effects + MEMORY_EFFECTS && each->kind; each++)                  \
        if (each->number == (wanted))

static uint32_t read_int(uint64_t address)
{
    uint32_t value = 0;
    guest_read(address, &value, sizeof value);
    return guest->big_endian ? __builtin_bswap32(value) : value;
}

static uint64_t read_word(uint64_t array, size_t index)
{
    uint64_t value = 0;
    guest_word(array, index, &value);
    return value;
}

static void wrote(uint64_t address, uint64_t size)
{
    uint8_t bytes[4 * PAGE];
    for (size_t count; size && (count = guest_read(address, bytes, smaller(size, sizeof bytes)));) {
        write_stores(0, address, bytes, count);
        address += count, size -= count;
    }
}

static void wrote_vectors(uint64_t array, uint64_t count, uint64_t total)
{
    for (uint64_t i = 0; i < smaller(count, MOST_VECTORS) && total; i++) {
        uint64_t size = smaller(read_word(array, 2 * i + 1), total);
        wrote(read_word(array, 2 * i), size);
        total -= size;
    }
}

static void wrote_sized(uint64_t address, uint64_t length_at)
{
    if (address) {
        wrote(address, smaller(room, read_int(length_at)));
        wrote(length_at, sizeof room);
    }
}

static void wrote_message(uint64_t message, uint64_t total)
{
    size_t word = guest->word_size;
    wrote_sized(read_word(message, NAME), message + NAME_LENGTH * word);
    wrote_vectors(read_word(message, VECTORS), read_word(message, VECTOR_COUNT), total);
    wrote(read_word(message, CONTROL), read_word(message, CONTROL_LENGTH));
    wrote(message + CONTROL_LENGTH * word, word + sizeof(int32_t));
}

static void write_change(enum memory_change_kind kind, uint64_t address, uint64_t size)
{
    struct memory_change change = {address, (size + PAGE - 1) & -(uint64_t)PAGE};
    write_event(REC_MEMORY, kind, &change, sizeof change);
}

static void write_stored(const struct memory_effect *effect, uint64_t address, uint64_t length,
                         uint64_t result)
{
    size_t word = guest->word_size;
    switch (effect->kind) {
    case EFFECT_FIXED:
        return wrote(address, effect->unit);
    case EFFECT_IF_FOUND:
        return wrote(address, result ? effect->unit : 0);
    case EFFECT_RESULT: /* Asked with no room, or to truncate, some say how much there was. */
        return wrote(address, smaller(result, length) * effect->unit);
    case EFFECT_IOVEC:
        return wrote_vectors(address, length, result);
    case EFFECT_MESSAGE:
        return wrote_message(address, result);
    case EFFECT_SIZED:
        return wrote_sized(address, length);
    case EFFECT_BITS:
        return wrote(address, ((uint32_t)length + 8 * word - 1) / (8 * word) * word);
    case EFFECT_POLL:
        for (uint32_t i = 0; i < (uint32_t)length; i++)
            wrote(address + i * POLL_ENTRY_BYTES + POLL_ANSWER_AT, sizeof(int16_t));
    }
}

static void write_mapped(const struct memory_effect *effect, const uint64_t arguments[6],
                         uint64_t result)
{
    switch (effect->kind) {
    case EFFECT_MAPS: {
        bool is_indirect = rule_for(effect->number)->role == ROLE_MMAP_INDIRECT;
        return write_change(MEMORY_MAPPED, result,
                            is_indirect ? read_word(arguments[0], 1) : arguments[1]);
    }
    case EFFECT_UNMAPS:
        return write_change(MEMORY_UNMAPPED, arguments[0], arguments[1]);
    case EFFECT_REMAPS:
        write_change(MEMORY_UNMAPPED, arguments[0], arguments[1]);
        return write_change(MEMORY_MAPPED, result, arguments[2]);
    case EFFECT_DISCARDS:
        return write_change(MEMORY_DISCARDED, arguments[0], arguments[1]);
    case EFFECT_BREAK:
        return write_change(MEMORY_BREAK, result, 0);
    }
}

void before_effects(uint32_t number, const uint64_t arguments[6])
{
    FOR_EACH_EFFECT(effect, number) {
        if (effect->kind == EFFECT_SIZED)
            room = read_int(arguments[effect->length_argument % 6]);
        else if (effect->kind == EFFECT_MESSAGE)
            room = read_int(arguments[effect->argument % 6] + NAME_LENGTH * guest->word_size);
    }
}

void write_effects(uint32_t number, const uint64_t arguments[6], uint64_t result, bool with_stores)
{
    FOR_EACH_EFFECT(effect, number) {
        unsigned selector = effect->selector;
        if (selector < 6 && (uint32_t)arguments[selector] != effect->command)
            continue;
        if (effect->kind >= EFFECT_MAPS)
            write_mapped(effect, arguments, result);
        else if (with_stores)
            write_stored(effect, arguments[effect->argument % 6],
                         arguments[effect->length_argument % 6], result);
    }
}
