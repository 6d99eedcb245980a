/* Records the frame that QEMU builds for a signal's handler, which no callback reports. */
#include <signal.h>

#include "common/accesses.h"
#include "qemu/guest_memory.h"
#include "stream.h"

enum { LARGEST_FRAMES = 1 << 20 };
enum { START, FLAGS, SIZE }; /* the words of a stack_t */

static __thread struct {
    uint64_t start, size;
} alternate __attribute__((tls_model("initial-exec")));

void set_alternate_stack(uint64_t description)
{
    uint64_t start, size;
    if (guest_word(description, START, &start) && guest_word(description, SIZE, &size))
        alternate.start = start, alternate.size = size;
}

static bool is_on_alternate_stack(uint64_t sp)
{
    return sp - alternate.start < alternate.size;
}

void write_signal_frame(uint64_t sp_before, uint64_t sp)
{
    bool has_switched = is_on_alternate_stack(sp) && !is_on_alternate_stack(sp_before);
    uint64_t top =
        has_switched ? alternate.start + alternate.size : sp_before - guest->memory.red_zone;
    if (sp != sp_before && top - sp <= LARGEST_FRAMES)
        write_contents(0, sp, top - sp);
}
