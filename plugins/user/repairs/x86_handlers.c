/* Starts an x86 signal handler as Linux does: on an aligned stack, with the direction flag clear
 * and the floating-point unit reset. QEMU 7.2 does none of this, and 11.1 only the first. */
#include "repairs.h"

enum { AX = -4, CX, DX, SI = 2, DI }; /* counted from the stack pointer */
enum { HEAD_BYTES = 1024, MAX_WAITING = 16 };

/* In words, from a frame's start. */
struct layout {
    unsigned sp, pc, float_state;
};

static const struct layout FRAME_64 = {21, 22, 29}, FRAME_32 = {48, 55, 60},
                           OLD_FRAME_32 = {9, 16, 21};

static bool is_repairing;

/* QEMU stacks the frames of signals that come together. All but the last wait for a sigreturn.
 * They are known by a digest, since a plugin may have little thread-local storage. */
static THREAD_LOCAL struct {
    uint32_t count, handlers[MAX_WAITING];
} waiting;

static uint32_t digest(struct place place)
{
    return place.sp * 0x9e3779b1 + place.pc;
}

static const struct layout *layout_of(uint64_t frame)
{
    if (guest->word_size == 8)
        return &FRAME_64;
    return guest_word(frame, 2) == frame + 16 ? &FRAME_32 : &OLD_FRAME_32;
}

static void lower(ptrdiff_t which, uint64_t distance)
{
    set_guest_register(which, guest_register(which) - distance);
}

/* The floating-point state, which comes last and is found by a pointer, stays where it is. */
static void align_frame(uint64_t frame, const struct layout *layout)
{
    uint64_t distance = (frame + guest->word_size) % 16;
    if (!distance)
        return;
    uint32_t head[HEAD_BYTES / 4];
    size_t size = smaller(guest_word(frame, layout->float_state) - frame, sizeof head);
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
    uint64_t frame = guest_sp();
    const struct layout *layout = layout_of(frame);
    if (layout != &FRAME_64)
        copy_x87_state(guest_word(frame, layout->float_state));
    if (layout != &OLD_FRAME_32)
        describe_float_trap(layout == &FRAME_64 ? guest_register(SI) : guest_word(frame, 2));
    align_frame(frame, layout);
    if (layout == &OLD_FRAME_32) { /* for -mregparm */
        set_guest_register(AX, guest_word(guest_sp(), 1));
        set_guest_register(CX, 0);
        set_guest_register(DX, 0);
    }
    reset_x86_state();
}

static bool is_same_place(struct place a, struct place b)
{
    return a.pc == b.pc && a.sp == b.sp;
}

void start_x86_handlers(struct place interrupted)
{
    struct place at = place_in(self.registers);
    if (!is_repairing || is_same_place(at, interrupted))
        return;
    for (int depth = 0; depth < MAX_WAITING; depth++) {
        const struct layout *layout = layout_of(at.sp);
        at = (struct place){guest_word(at.sp, layout->pc), guest_word(at.sp, layout->sp)};
        if (is_same_place(at, interrupted))
            break;
        waiting.handlers[waiting.count++ % MAX_WAITING] = digest(at);
    }
    start_handler();
}

static void after_sigreturn(struct call *call)
{
    struct place at = place_in(self.registers);
    for (unsigned i = 0; is_repairing && call->result == RESULT_SIGRETURN && i < MAX_WAITING; i++) {
        if (waiting.handlers[i] == digest(at)) {
            waiting.handlers[i] = 0;
            return start_handler();
        }
    }
}

bool repair_x86_handlers(void)
{
    intercept("sigreturn rt_sigreturn", NULL, after_sigreturn);
    return is_repairing = find_x86_state();
}
