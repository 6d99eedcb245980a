/* Keeps the values of variables that a program never uses out of the recorded accesses.
 *
 * The loader and the C library look through all variables, in loads that reach far past the names
 * which they compare. A program has used a value once it looks at a single byte of it, or loads
 * its start while it holds a pointer to just that. Until then its bytes are withheld. */
#include "common.h"

enum { LONGEST_VARIABLE = 1 << 17, MOST_VARIABLES = 1 << 18, WIDEST = 8, MOST_REGISTERS = 32 };
enum { POINTER_ARGUMENTS = 3, FRAGMENT_BYTES = 4, FRAGMENT_BITS = 15 };

_Atomic uint64_t echoes[1 << ECHO_BITS] = {1}; /* Otherwise 0 would seem to be one. */

/* ---- A kernel copies whole pages, at addresses of its own. There, -e's values are known by sight.
 */

static uint32_t fragments[1 << FRAGMENT_BITS];
static size_t fragment_count;

static uint32_t *slot_for(uint32_t fragment)
{
    size_t index = fragment * 0x9e3779b1u >> (32 - FRAGMENT_BITS);
    while (fragments[index] && fragments[index] != fragment)
        index = (index + 1) % (1 << FRAGMENT_BITS);
    return &fragments[index];
}

static void learn_fragments(const char *text, size_t size)
{
    char *hidden = strndup(text, size);
    if (!hidden)
        return;
    hide_variables(hidden, size, false);
    for (size_t at = 0; at + FRAGMENT_BYTES <= size; at++) {
        uint32_t fragment;
        memcpy(&fragment, text + at, sizeof fragment);
        if (hidden[at + 1] != text[at + 1] && fragment_count < 1 << (FRAGMENT_BITS - 1)) {
            fragment_count += !*slot_for(fragment);
            *slot_for(fragment) = fragment;
        }
    }
    free(hidden);
}

static bool has_fragment(uint64_t value, size_t size)
{
    for (size_t at = 0; fragment_count && at + FRAGMENT_BYTES <= size; at++)
        if (*slot_for(value >> 8 * at))
            return true;
    return false;
}

/* ---- Where the values lie ---- */

static int by_address(const void *a, const void *b)
{
    const struct variable *first = a, *second = b;
    return (first->start > second->start) - (first->start < second->start);
}

struct environment *read_environment(uint64_t array)
{
    size_t most = 0;
    uint64_t string;
    while (most < MOST_VARIABLES && guest_word(array, most))
        most++;
    struct environment *it = calloc(1, sizeof *it + most * sizeof *it->variables);
    char *text = malloc(LONGEST_VARIABLE);
    if (!it || !text)
        abort();
    for (size_t i = 0; i < most && read_guest_word(array, i, &string); i++) {
        ssize_t size = guest_string(string, text, LONGEST_VARIABLE);
        const char *equals = size > 0 ? memchr(text, '=', size) : NULL;
        if (equals && equals + 1 < text + size)
            it->variables[it->count++] =
                (struct variable){string + (equals + 1 - text), string + size, false};
        if (equals && qemu.is_system)
            learn_fragments(text, size);
    }
    free(text);
    qsort(it->variables, it->count, sizeof *it->variables, by_address);
    if (it->count) {
        it->low = it->variables->start - WIDEST;
        it->span = it->variables[it->count - 1].end - it->low;
    }
    return it;
}

struct environment *initial_environment(uint64_t sp)
{
    return read_environment(sp + (1 + guest_word(sp, 0) + 1) * guest_at_hand()->word_size);
}

/* ---- Accesses ---- */

/* Routines for strings round the pointer down, but still have it where it was passed. */
static bool holds_pointer(uint64_t pointer, uint64_t address)
{
    if (!self.registers)
        return false;
    for (ptrdiff_t index = -MOST_REGISTERS; address == pointer && index < MOST_REGISTERS; index++)
        if (guest_register(index) == pointer)
            return true;
    for (size_t i = 0; address < pointer && i < POINTER_ARGUMENTS; i++)
        if (guest_register(guest->abi.argument_registers[i]) == pointer)
            return true;
    return false;
}

static void begin_use(struct variable *variable)
{
    variable->is_used = true;
    uint64_t word;
    for (uint64_t at = variable->start; at + WIDEST <= variable->end + 1; at++)
        if (guest_read(at, &word, sizeof word) && *echo_of(word) == word)
            *echo_of(word) = echo_of(word) == echoes;
}

static unsigned unused_bytes(struct environment *it, uint64_t address, size_t size, bool may_use)
{
    size_t first = 0;
    for (size_t end = it->count; first < end;) {
        size_t middle = (first + end) / 2;
        if (it->variables[middle].end <= address)
            first = middle + 1;
        else
            end = middle;
    }
    unsigned bits = 0;
    for (struct variable *each = it->variables + first;
         each < it->variables + it->count && each->start < address + size; each++) {
        if (!each->is_used && may_use && (size == 1 || holds_pointer(each->start, address)))
            begin_use(each);
        for (size_t i = 0; i < size && !each->is_used; i++)
            bits |= (address + i >= each->start && address + i < each->end) << i;
    }
    return bits;
}

unsigned secret_bytes(struct environment *environment, uint64_t address, size_t size,
                      uint64_t value, bool is_store, bool by_kernel)
{
    static THREAD_LOCAL uint64_t copied;
    unsigned all = (1u << size) - 1, bits = 0;
    if (!is_store && environment && address - environment->low <= environment->span) {
        bits = unused_bytes(environment, address, size, !by_kernel);
        if (size == WIDEST && __builtin_popcount(bits) >= FRAGMENT_BYTES)
            *echo_of(value) = value;
    } else if (size == WIDEST && LOAD(*echo_of(value)) == value) {
        bits = all;
    }
    if (by_kernel) {
        if (has_fragment(value, size) || (is_store && copied && value == copied))
            bits = all;
        if (!is_store)
            copied = bits ? value : 0;
    }
    return bits;
}
