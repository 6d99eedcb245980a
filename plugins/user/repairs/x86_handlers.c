/* Starts an x86 signal handler as Linux does: on an aligned stack, with the direction flag clear
 * and the floating-point unit reset. QEMU 7.2 does none of this, and 11.1 only the first. */
#include <string.h>

#include "qemu/guest_memory.h"
#include "qemu/interception.h"
#include "qemu/registers.h"
#include "repairs.h"
#include "stream.h"

enum { AX = -4, CX, DX, SI = 2, DI }; /* counted from the stack pointer */
enum { DIRECTION_FLAG = 1 << 10, SEARCH_BYTES = 2048, HEAD_BYTES = 1024, MAX_WAITING = 16 };

/* In words, from a frame's start. */
struct layout {
    unsigned sp, pc, float_state;
};

static const struct layout FRAME_64 = {21, 22, 29}, FRAME_32 = {48, 55, 60},
                           OLD_FRAME_32 = {9, 16, 21};

/* QEMU's floating-point state as a program starts with it, up to the vector registers. */
static struct {
    size_t offset, size;
    char bytes[SEARCH_BYTES];
} fresh;

/* QEMU stacks the frames of signals that come together. All but the last wait for a sigreturn.
 * They are known by a digest, since a plugin may have little thread-local storage. */
static __thread struct {
    uint32_t count, handlers[MAX_WAITING];
} waiting;

static uint32_t digest(struct place place)
{
    return place.sp * 0x9e3779b1 + place.pc;
}

static uint64_t word_of(uint64_t frame, unsigned index)
{
    uint64_t value = 0;
    guest_word(frame, index, &value);
    return value;
}

static const struct layout *layout_of(uint64_t frame)
{
    if (guest->word_size == 8)
        return &FRAME_64;
    return word_of(frame, 2) == frame + 16 ? &FRAME_32 : &OLD_FRAME_32;
}

static void lower(ptrdiff_t which, uint64_t distance)
{
    registers_set_near_sp(which, registers_near_sp(which) - distance);
}

/* The floating-point state, which comes last and is found by a pointer, stays where it is. */
static void align_frame(uint64_t frame, const struct layout *layout)
{
    uint64_t distance = (frame + guest->word_size) % 16;
    if (!distance)
        return;
    uint32_t head[HEAD_BYTES / 4];
    size_t size = smaller(word_of(frame, layout->float_state) - frame, sizeof head);
    guest_read(frame, head, size);
    if (layout == &FRAME_32) {
        head[2] -= distance;
        head[3] -= distance;
    }
    if (!guest_write(frame - distance, head, size))
        return;
    lower(0, distance);
    lower(DX, distance);
    lower(layout == &FRAME_64 ? SI : CX, distance);
}

/* An i386 frame has the x87 unit twice. QEMU 7.2 resets the unit between writing the two, and
 * restores it from the second. */
static void copy_x87_state(uint64_t address)
{
    struct {
        uint32_t control, status, tags, places[4];
        uint8_t stack[8][10];
        uint16_t unused, lacks_second;
        struct {
            uint16_t control, status, in_use, others[13];
            uint8_t stack[8][16];
        } second;
    } state;
    if (guest_read(address, &state, sizeof state) < sizeof state || state.lacks_second)
        return;
    state.second.control = state.control;
    state.second.status = state.status;
    state.second.in_use = 0;
    for (int i = 0; i < 8; i++) {
        state.second.in_use |= ((state.tags >> 2 * i & 3) != 3) << i;
        memcpy(state.second.stack[i], state.stack[i], sizeof state.stack[i]);
    }
    guest_write(address, &state, sizeof state);
}

static void start_handler(void)
{
    uint64_t frame = registers_near_sp(0);
    const struct layout *layout = layout_of(frame);
    if (layout != &FRAME_64)
        copy_x87_state(word_of(frame, layout->float_state));
    align_frame(frame, layout);
    if (layout == &OLD_FRAME_32) { /* for -mregparm */
        registers_set_near_sp(AX, word_of(registers_near_sp(0), 1));
        registers_set_near_sp(CX, 0);
        registers_set_near_sp(DX, 0);
    }
    /* The flags follow the program counter, and are whole while no block runs. */
    char *file = self.registers;
    *(uint32_t *)(file + pc_offset + guest->word_size) &= ~DIRECTION_FLAG;
    memcpy(file + fresh.offset, fresh.bytes, fresh.size);
}

static bool is_same_place(struct place a, struct place b)
{
    return a.pc == b.pc && a.sp == b.sp;
}

void start_x86_handlers(struct place interrupted)
{
    struct place at = registers_place(self.registers);
    if (!fresh.size || is_same_place(at, interrupted))
        return;
    for (int depth = 0; depth < MAX_WAITING; depth++) {
        const struct layout *layout = layout_of(at.sp);
        at = (struct place){word_of(at.sp, layout->pc), word_of(at.sp, layout->sp)};
        if (is_same_place(at, interrupted))
            break;
        waiting.handlers[waiting.count++ % MAX_WAITING] = digest(at);
    }
    start_handler();
}

static void after_sigreturn(struct call *call)
{
    struct place at = registers_place(self.registers);
    for (unsigned i = 0; call->result == RESULT_SIGRETURN && i < MAX_WAITING; i++) {
        if (waiting.handlers[i] == digest(at)) {
            waiting.handlers[i] = 0;
            return start_handler();
        }
    }
}

/* It runs from the x87 unit's top, status, control word and tags to the SSE unit's control word. */
void repair_x86_handlers(void)
{
    static const uint8_t FIRST[] = {0, 0, 0, 0, 0, 0, 0x7f, 3, 1, 1, 1, 1, 1, 1, 1, 1};
    static const uint32_t LAST = 0x1f80;
    const char *file = self.registers, *end = file + SEARCH_BYTES;
    const char *first = memmem(file, SEARCH_BYTES, FIRST, sizeof FIRST);
    const char *last = first ? memmem(first, end - first, &LAST, sizeof LAST) : NULL;
    if (!last)
        return;
    fresh.offset = first - file;
    fresh.size = last + sizeof LAST - first;
    memcpy(fresh.bytes, first, fresh.size);
    intercept("sigreturn", NULL, after_sigreturn);
    intercept("rt_sigreturn", NULL, after_sigreturn);
}
