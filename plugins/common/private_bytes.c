/* Keeps a private file's bytes out of the recorded accesses, wherever the program copies them.
 *
 * Memory has a mark for each byte that holds one. Registers have none, so a store is taken for a
 * copy if its value is that of a marked load: any word, or one of the last few smaller values. */
#include "common.h"

enum { CHUNK_BITS = 20, CHUNKS = 1 << 14, WORD_BITS = 20, WIDEST = 8, TELLING = 4 };
enum { RECENT = 4, ACCESSES_IN_REGISTER = 32 };

_Atomic bool has_private_bytes;
THREAD_LOCAL uint64_t private_result;

/* ---- Marks ---- */

static struct chunk {
    _Atomic uint64_t key;
    _Atomic uint8_t *_Atomic marks;
} chunks[CHUNKS];
static _Atomic unsigned chunk_count;

static bool is_full(void)
{
    return LOAD(chunk_count) > CHUNKS / 2;
}

static _Atomic uint8_t *marks_of(uint64_t address, bool adds)
{
    uint64_t key = (address >> CHUNK_BITS) + 1;
    for (size_t at = key * 0x9e3779b97f4a7c15ull >> 32;; at++) {
        struct chunk *chunk = &chunks[at % CHUNKS];
        uint64_t found = chunk->key;
        if (!found && (!adds || is_full()))
            return NULL;
        if (!found && atomic_compare_exchange_strong(&chunk->key, &found, key))
            found = key, chunk_count++;
        if (found != key)
            continue;
        if (adds && !chunk->marks) {
            _Atomic uint8_t *none = NULL, *marks = calloc(1, (1 << CHUNK_BITS) / CHAR_BIT);
            if (!marks)
                abort();
            if (!atomic_compare_exchange_strong(&chunk->marks, &none, marks))
                free(marks);
        }
        return chunk->marks;
    }
}

void mark_private(uint64_t address, uint64_t size, bool is_private)
{
    if (is_private && size && !LOAD(has_private_bytes)) {
        has_private_bytes = true;
        inspect_all_accesses();
    }
    for (uint64_t part; size && LOAD(has_private_bytes); address += part, size -= part) {
        uint64_t at = address % (1 << CHUNK_BITS);
        part = smaller(size, (1 << CHUNK_BITS) - at);
        _Atomic uint8_t *marks = marks_of(address, is_private);
        for (uint64_t end = at + part, count; marks && at < end; at += count) {
            count = smaller(end - at, CHAR_BIT - at % CHAR_BIT);
            uint8_t bits = ((1u << count) - 1) << at % CHAR_BIT;
            if (is_private)
                marks[at / CHAR_BIT] |= bits;
            else if (LOAD(marks[at / CHAR_BIT]) & bits)
                marks[at / CHAR_BIT] &= ~bits;
        }
    }
}

void copy_marks(uint64_t from, uint64_t to, uint64_t size)
{
    for (uint64_t at = 0; at < size && LOAD(has_private_bytes); at += PAGE) {
        _Atomic uint8_t *old = marks_of(from + at, false), *new = marks_of(to + at, old);
        for (size_t i = 0; new && i < PAGE; i += CHAR_BIT)
            new[(to + at + i) % (1 << CHUNK_BITS) / CHAR_BIT] =
                old ? old[(from + at + i) % (1 << CHUNK_BITS) / CHAR_BIT] : 0;
    }
}

static unsigned marked(uint64_t address, size_t size)
{
    _Atomic uint8_t *marks = NULL;
    unsigned bits = 0;
    for (size_t i = 0; i < size; i++) {
        uint64_t at = (address + i) % (1 << CHUNK_BITS);
        if (!i || !at)
            marks = marks_of(address + i, false);
        bits |= (marks ? LOAD(marks[at / CHAR_BIT]) >> at % CHAR_BIT & 1 : is_full()) << i;
    }
    return bits;
}

/* ---- Values ---- */

static _Atomic uint64_t words[1 << WORD_BITS];
static THREAD_LOCAL uint64_t recent[RECENT];
static THREAD_LOCAL uint8_t recent_count, accesses_left;

static _Atomic uint64_t *slot_of(uint64_t word)
{
    return &words[word * 0x9e3779b97f4a7c15ull >> (64 - WORD_BITS)];
}

/* A small number says too little of where it came from. */
static void remember(uint64_t value, size_t size, unsigned bits)
{
    unsigned telling = 0;
    for (size_t i = 0; i < size; i++)
        telling += bits >> i & 1 && (uint8_t)(value >> CHAR_BIT * i);
    if (telling >= TELLING)
        PUBLISH(*slot_of(value), value);
    if (telling) {
        recent[recent_count++ % RECENT] = value;
        accesses_left = ACCESSES_IN_REGISTER;
    }
}

static bool is_known(uint64_t value)
{
    return value && LOAD(*slot_of(value)) == value;
}

/* A copy between other alignments may shift two words into one. One half is then in one of them. */
static bool is_shifted(uint64_t value, size_t size, uint64_t word)
{
    unsigned half = size * CHAR_BIT / 2;
    uint64_t mask = (1ull << half) - 1;
    for (unsigned shift = 0; shift <= half; shift += CHAR_BIT) {
        uint64_t part = word >> shift & mask;
        if (part >> (half - CHAR_BIT) && (part == (value & mask) || part == value >> half))
            return true;
    }
    return false;
}

static bool is_copy(uint64_t value, size_t size)
{
    for (size_t i = 0; value && accesses_left && i < RECENT; i++)
        if (recent[i] == value || (size >= TELLING && is_shifted(value, size, recent[i])))
            return true;
    return is_known(value);
}

unsigned private_bytes(uint64_t address, size_t size, uint64_t value, bool is_store)
{
    unsigned all = (1u << size) - 1;
    if (accesses_left && !--accesses_left)
        memset(recent, 0, sizeof recent);
    if (is_store) {
        bool is_private = private_result || is_copy(value, size);
        mark_private(address, size, is_private);
        return is_private ? all : 0;
    }
    unsigned bits = marked(address, size);
    if (bits)
        remember(value, size, bits);
    /* The marks don't follow shared memory, or a machine's fork. */
    return !bits && is_known(value) ? all : bits;
}
