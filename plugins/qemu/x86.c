/* The parts of x86's register file that follow the program counter. */
#include "private.h"

/* ---- A machine's code is 64-bit, 32-bit or 16-bit by its segment ---- */

enum { CODE_IS_32 = 1 << 4, CODE_IS_64 = 1 << 15 };

struct x86_state {
    uint64_t pc, flags[5];
    uint32_t mode, more_mode;
    struct {
        uint64_t selector, base, limits;
    } segments[GS + 1];
};

int x86_instruction_set(const void *file, uint64_t address)
{
    const struct x86_state *state = (const void *)((const char *)file + pc_offset);
    uint64_t base = state->mode & CODE_IS_64 ? 0 : state->segments[CS].base;
    if ((uint32_t)(base + state->pc) != address)
        return UNKNOWN_SET;
    return state->mode & CODE_IS_64 ? SET_64 : state->mode & CODE_IS_32 ? SET_32 : SET_16;
}

/* ---- A program's flags and floating-point state ---- */

enum { FIRST_FLAGS = 0x202, DIRECTION_FLAG = 1 << 10, SEARCH_BYTES = 2048 };

/* As a program starts with it: from the x87 unit's top, status, control word and tags to the SSE
 * unit's control word. */
static struct {
    size_t offset, size;
    char bytes[SEARCH_BYTES];
} fresh;

/* They are whole while no block runs. */
static uint32_t *flags(void)
{
    return (uint32_t *)((char *)self.registers + pc_offset + guest->word_size);
}

bool find_x86_state(void)
{
    static const uint8_t FIRST[] = {0, 0, 0, 0, 0, 0, 0x7f, 3, 1, 1, 1, 1, 1, 1, 1, 1};
    static const uint32_t LAST = 0x1f80;
    const char *file = self.registers, *end = file + SEARCH_BYTES;
    const char *first = memmem(file, SEARCH_BYTES, FIRST, sizeof FIRST);
    const char *last = first ? memmem(first, end - first, &LAST, sizeof LAST) : NULL;
    if (!last || *flags() != FIRST_FLAGS)
        return false;
    fresh.offset = first - file;
    fresh.size = last + sizeof LAST - first;
    memcpy(fresh.bytes, first, fresh.size);
    return true;
}

void reset_x86_state(void)
{
    *flags() &= ~DIRECTION_FLAG;
    memcpy((char *)self.registers + fresh.offset, fresh.bytes, fresh.size);
}

enum { X87_POINTERS_BYTES = 24, LONG_DOUBLE_BYTES = 16, LARGEST_STATUS = 32 };
/* QEMU keeps translations apart by this bit of the mode, which means nothing in user mode. */
enum { PRIVILEGE = 3, MONITORS_COPROCESSOR = 1 << 9 };

static size_t status_size;

static uint32_t *mode(void)
{
    return (uint32_t *)((char *)flags() + 4 * guest->word_size + 8);
}

/* Between the two units lie three of QEMU's records of status, and a long double after the first.
 * The last is the SSE unit's, and starts with its events. */
bool find_float_unit(void)
{
    size_t stack = (fresh.offset + offsetof(struct x87, padding_and_stack) + 15) & -16ul;
    size_t first = stack + 8 * LONG_DOUBLE_BYTES + X87_POINTERS_BYTES;
    size_t room = fresh.offset + fresh.size - sizeof(uint32_t) - first;
    for (size_t size = 2; size <= LARGEST_STATUS; size += 2)
        if ((size + 7) / 8 * 8 + LONG_DOUBLE_BYTES + 2 * size == room)
            status_size = size;
    return status_size && (*mode() & (PRIVILEGE | MONITORS_COPROCESSOR)) == PRIVILEGE;
}

struct float_unit float_unit(void)
{
    char *start = (char *)self.registers + fresh.offset, *end = start + fresh.size;
    char *control = end - sizeof(uint32_t);
    return (struct float_unit){(void *)start, (void *)control, (void *)(control - status_size),
                               (void *)(((uintptr_t)end + 15) & -16ul)};
}

void mark_x86_thread(void)
{
    *mode() |= MONITORS_COPROCESSOR;
}

bool is_x86_thread_marked(void)
{
    return status_size && self.registers && *mode() & MONITORS_COPROCESSOR;
}

/* ---- An i386 program's segments ---- */

enum { USER_CODE = 0x23, USER_DATA = 0x2b, SEGMENT_SEARCH_BYTES = 256 };

static size_t segments_at;

struct segment *i386_segments(void)
{
    return (struct segment *)((char *)self.registers + segments_at);
}

bool find_i386_segments(void)
{
    for (segments_at = pc_offset; segments_at < SEGMENT_SEARCH_BYTES; segments_at += 4) {
        const struct segment *found = i386_segments();
        if (found[CS].selector == USER_CODE && found[SS].selector == USER_DATA &&
            found[DS].selector == USER_DATA && found[GDT].base % PAGE == 0)
            return true;
    }
    return false;
}

uint64_t x86_segment_base(unsigned segment)
{
    const struct x86_state *state = (const void *)((const char *)self.registers + pc_offset);
    if (guest->word_size == 8)
        return state->segments[segment].base;
    return segments_at || find_i386_segments() ? i386_segments()[segment].base : 0;
}
