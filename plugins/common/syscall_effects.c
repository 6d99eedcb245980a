/* Records what a syscall did to memory, as the controller's table says. */
#include <linux/ioctl.h>
#include <sys/sem.h>

#include "common.h"

enum { MOST_VECTORS = 1024, NEIGHBOURS = 4, SAVED_WORDS = 64 };

/* The words of a msghdr, and then of an mmsghdr. */
enum { NAME, NAME_LENGTH, VECTORS, VECTOR_COUNT, CONTROL, CONTROL_LENGTH, FLAGS, RECEIVED, STRIDE };

/* What the call may overwrite, for each of some effects in a row: old bytes, or the room that the
 * caller gave. */
static THREAD_LOCAL uint32_t (*saved)[SAVED_WORDS];

static uint32_t *saved_for(const struct memory_effect *row)
{
    if (!saved && !(saved = calloc(NEIGHBOURS, sizeof *saved)))
        abort();
    return saved[(row - guest_at_hand()->memory.effects) % NEIGHBOURS];
}

static uint32_t read_int(uint64_t address)
{
    return guest_number(address, sizeof(uint32_t));
}

/* ---- Stores ---- */

static void wrote_if_changed(uint64_t address, size_t size, const uint32_t *before)
{
    uint8_t now[sizeof *saved];
    if (memcmp(now, before, guest_read(address, now, smaller(size, sizeof now))) != 0)
        write_contents(address, size);
}

static void wrote_vectors(uint64_t array, uint64_t count, uint64_t total)
{
    for (uint64_t i = 0; i < smaller(count, MOST_VECTORS) && total; i++) {
        uint64_t size = smaller(guest_word(array, 2 * i + 1), total);
        write_contents(guest_word(array, 2 * i), size);
        total -= size;
    }
}

static void wrote_sized(uint64_t address, uint64_t length_at, uint32_t room)
{
    if (address) {
        write_contents(address, smaller(room, read_int(length_at)));
        write_contents(length_at, sizeof room);
    }
}

/* QEMU gives the whole name, even if the caller had less room. */
static void wrote_message(uint64_t message, uint64_t total)
{
    size_t word = guest_at_hand()->word_size;
    write_contents(guest_word(message, NAME), read_int(message + NAME_LENGTH * word));
    write_contents(message + NAME_LENGTH * word, sizeof(int32_t));
    wrote_vectors(guest_word(message, VECTORS), guest_word(message, VECTOR_COUNT), total);
    write_contents(guest_word(message, CONTROL), guest_word(message, CONTROL_LENGTH));
    write_contents(message + CONTROL_LENGTH * word, word + sizeof(int32_t));
}

static void wrote_messages(uint64_t message, uint64_t count)
{
    size_t word = guest_at_hand()->word_size;
    for (size_t i = 0; i < count; i++, message += STRIDE * word) {
        wrote_message(message, read_int(message + RECEIVED * word));
        write_contents(message + RECEIVED * word, sizeof(int32_t));
    }
}

static size_t semaphores_in(int set)
{
    struct semid_ds status;
    return semctl(set, 0, IPC_STAT, &status) == 0 ? status.sem_nsems : 0;
}

static void write_stored(const struct memory_effect *row, struct effect it)
{
    switch (it.kind) {
    case EFFECT_FIXED:
    case EFFECT_ONLY:
        return write_contents(it.pointer, it.size);
    case EFFECT_CHANGED:
        return wrote_if_changed(it.pointer, it.size, saved_for(row));
    case EFFECT_IF_FOUND:
        return write_contents(it.pointer, it.result ? it.size : 0);
    case EFFECT_RESULT: /* Asked with no room, or to truncate, some say how much there was. */
        return write_contents(it.pointer, smaller(it.result, it.count) * it.size);
    case EFFECT_ARRAY:
        return write_contents(it.pointer, (it.count + it.step - 1) / it.step * it.size);
    case EFFECT_EACH:
        for (uint32_t i = 0; i < (uint32_t)it.count; i++)
            write_contents(it.pointer + i * it.step, it.size);
        return;
    case EFFECT_IOVEC:
        return wrote_vectors(it.pointer, it.count, it.result);
    case EFFECT_MESSAGE:
        return wrote_message(it.pointer, it.result);
    case EFFECT_MESSAGES:
        return wrote_messages(it.pointer, it.result);
    case EFFECT_SIZED:
        return wrote_sized(it.pointer, it.count, *saved_for(row));
    case EFFECT_ROOM:
        return write_contents(it.pointer, it.size + *saved_for(row));
    case EFFECT_ENCODED:
        return write_contents(it.pointer, _IOC_DIR(it.count) & _IOC_READ ? _IOC_SIZE(it.count) : 0);
    case EFFECT_SEMAPHORES:
        return write_contents(it.pointer, semaphores_in(it.count) * it.size);
    case EFFECT_CLONES:
        return write_clone_stores(it);
    case EFFECT_CLEARS_AT_EXIT:
        return clear_at_exit(it.pointer);
    case EFFECT_ALTERNATE_STACK:
        return set_alternate_stack(it.pointer);
    default:
        return;
    }
}

static void prepare(const struct memory_effect *row, struct effect it)
{
    switch (it.kind) {
    case EFFECT_CHANGED:
        guest_read(it.pointer, saved_for(row), smaller(it.size, sizeof *saved));
        return;
    case EFFECT_SIZED:
    case EFFECT_ROOM:
        *saved_for(row) = read_int(it.count);
        return;
    case EFFECT_CLONES:
        return before_clone_stores(it);
    case EFFECT_EXITS:
        free(saved);
        saved = NULL;
        return write_exit_stores();
    default:
        return;
    }
}

/* ---- The table ---- */

struct operands {
    const uint64_t *arguments;
    int64_t result;
};

/* NULL stays NULL. */
static uint64_t value_of(struct operand operand, struct operands call)
{
    uint64_t value = operand.source < SOURCE_RESULT    ? call.arguments[operand.source]
                     : operand.source == SOURCE_RESULT ? (uint64_t)call.result
                                                       : 0;
    if (value && operand.load)
        value = operand.load == sizeof(uint32_t) ? read_int(value + operand.offset)
                                                 : guest_word(value + operand.offset, 0);
    return value ? value + operand.added : 0;
}

static bool holds(const struct memory_effect *row, struct operands call)
{
    for (const struct condition *each = row->conditions;
         each < row->conditions + EFFECT_CONDITIONS && each->mask; each++)
        if ((value_of(each->operand, call) & each->mask) != each->value)
            return false;
    return true;
}

static struct effect work_out(const struct memory_effect *row, struct operands call)
{
    return (struct effect){row->kind, value_of(row->pointer, call), value_of(row->count, call),
                           row->size, row->step ? row->step : 1,    call.result};
}

static const struct memory_effect *first_row(uint64_t number)
{
    const struct memory_rules *rules = &guest_at_hand()->memory;
    return rules->effects + smaller(rules->firsts[smaller(number, GUEST_SYSCALLS)], MEMORY_EFFECTS);
}

#define FOR_EACH_EFFECT(row, number, call)                                                     \
    for (const struct memory_effect *row = first_row(number), *end = first_row(number + 1ull); \
         row < end; row++)                                                                     \
        if (holds(row, call))

void before_effects(uint32_t number, const uint64_t arguments[6])
{
    struct operands call = {arguments, 0};
    FOR_EACH_EFFECT(row, number, call)
        prepare(row, work_out(row, call));
}

void write_effects(uint32_t number, const uint64_t arguments[6], int64_t result,
                   uint32_t in_machine)
{
    bool has_failed = is_error(result);
    struct operands call = {arguments, has_failed ? result : (int64_t)guest_unsigned(result)};
    FOR_EACH_EFFECT(row, number, call) {
        if (has_failed && !row->after_failure)
            continue;
        if (row->kind >= EFFECT_MAPS)
            write_mapping(work_out(row, call), arguments, in_machine);
        else if ((record_accesses || keeps_inputs) && !in_machine)
            write_stored(row, work_out(row, call));
        if (row->kind == EFFECT_ONLY)
            return;
    }
}
