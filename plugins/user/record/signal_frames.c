/* Logs what the delivery of signals did: the frames on the stack, and the handler's registers. */
#include "record.h"
#include "user/user.h"

/* Of signals that come together, the first may go on this stack and the next on the alternate. */
enum { BELOW_BYTES = 4 * PAGE };

static THREAD_LOCAL struct place interrupted;
static uint8_t below[BELOW_BYTES]; /* The turn guards it. */
static size_t below_size;

static size_t read_below(uint8_t bytes[BELOW_BYTES])
{
    for (size_t size = BELOW_BYTES; size; size -= PAGE)
        if (guest_read(interrupted.sp - size, bytes, size) == size)
            return size;
    return 0;
}

void before_delivery(void)
{
    interrupted = place_in(self.registers);
    below_size = has_alternate_stack() ? read_below(below) : 0;
}

void log_delivery(void)
{
    struct place at = place_in(self.registers);
    if (at.pc == interrupted.pc && at.sp == interrupted.sp)
        return;
    log_op((struct op){OP_SIGNAL, .object = guest_register(guest->signal_register)}, NULL);
    uint64_t top = top_of_signal_frames(interrupted.sp, at.sp);
    log_memory(at.sp, top - at.sp);
    uint8_t now[BELOW_BYTES];
    if (below_size && interrupted.sp - top > PAGE && read_below(now) == below_size &&
        memcmp(now, below, below_size))
        log_memory(interrupted.sp - below_size, below_size);
    log_registers();
}
