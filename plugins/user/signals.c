/* Records where faults and signals interrupt a thread. */
#include "user.h"
#include "user/record/record.h"
#include "user/repairs/repairs.h"

static THREAD_LOCAL struct place faulted, interrupted;

static void write_place(enum record_kind kind, unsigned detail)
{
    struct place place = place_in(self.registers);
    write_event(kind, detail, &place, sizeof place);
}

void on_block_left(enum left how)
{
    if (!self.is_repeating)
        write_place(REC_LEFT, how);
    self.paused = self.is_repeating = false;
    if (how != LEFT_FOR_QEMU)
        faulted = place_in(self.registers);
}

void on_pause(bool has_delivered)
{
    if (keeps_inputs && !self.has_begun)
        record_thread();
    if (is_delivering_signals())
        interrupted = place_in(self.registers);
    else if (has_delivered)
        start_x86_handlers(interrupted);
    if (!self.paused) {
        write_place(REC_PAUSE, is_delivering_signals() ? PAUSE_IS_OUTSIDE : 0);
        self.paused = true;
        self.paused_sp = guest_sp();
        sample_next(STACK_RESUMED);
    }
    if (keeps_inputs)
        record_pause(has_delivered);
}

void on_death(int signal)
{
    if (self.registers)
        explain_death(signal, faulted, interrupted);
    hand_over_writes(NULL);
    dump_no_second_core();
    self.slot->ending |= END_BY_SIGNAL;
    write_text_note(REC_DEATH, signal, process_image, "", 0);
    FOR_EACH_SIBLING(slot)
        note_thread_name(slot->tid);
}

/* ---- The frame that QEMU builds for a handler, which no callback reports ---- */

enum { LARGEST_FRAMES = 1 << 20 };
enum { START, FLAGS, SIZE }; /* the words of a stack_t */

static THREAD_LOCAL struct {
    uint64_t start, size;
} alternate;

void set_alternate_stack(uint64_t description)
{
    uint64_t start, size;
    if (read_guest_word(description, START, &start) && read_guest_word(description, SIZE, &size))
        alternate.start = start, alternate.size = size;
}

static bool is_on_alternate_stack(uint64_t sp)
{
    return sp - alternate.start < alternate.size;
}

bool has_alternate_stack(void)
{
    return alternate.size;
}

uint64_t top_of_signal_frames(uint64_t sp_before, uint64_t sp)
{
    bool has_switched = is_on_alternate_stack(sp) && !is_on_alternate_stack(sp_before);
    uint64_t top =
        has_switched ? alternate.start + alternate.size : sp_before - guest->memory.red_zone;
    return sp != sp_before && top - sp <= LARGEST_FRAMES ? top : sp;
}

void write_signal_frame(uint64_t sp_before, uint64_t sp)
{
    write_contents(sp, top_of_signal_frames(sp_before, sp) - sp);
}
