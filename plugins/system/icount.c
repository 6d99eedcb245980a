/* Ties a recording's times to QEMU's count of instructions, by which a debugger finds a moment
 * again. The two drift apart at traps, since QEMU does not count an instruction that faults. */
#include "system.h"

static icount_reader *read_icount;
static uint64_t at_start;
static uint32_t told_period;

void count_at_traps(void)
{
    read_icount = find_icount_reader();
}

void note_start_of_tracing(void)
{
    at_start = read_icount ? read_icount() : 0;
}

/* QEMU can only be asked between blocks, which a vCPU that has just taken a trap is. */
void write_icount_after_trap(void)
{
    if (!read_icount || !is_tracing || here.period != period ||
        place_in(here.vcpu->registers).pc == here.vcpu->before_traps.pc)
        return;
    if (told_period != period)
        write_event(REC_ICOUNT, ICOUNT_AT_START, &at_start, sizeof at_start);
    told_period = period;
    uint64_t icount = read_icount();
    write_event(REC_ICOUNT, 0, &icount, sizeof icount);
}
