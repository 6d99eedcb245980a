/* Logs what an instruction stored before it was cut short. A replay runs no part of that one. */
#include "record.h"
#include "user/repairs/repairs.h"

enum { MOST_REGISTERS = 32, WIDEST_STORE = 512 };

/* QEMU's own memory may lie next to the guest's. */
static void log_between(uint64_t one, uint64_t other)
{
    uint64_t start = smaller(one, other), end = start + (one > other ? one - other : other - one);
    for (struct range each; (each = range_from(start)).kind && each.start < end; start = each.end)
        if (each.kind != RANGE_READ_ONLY)
            log_memory(each.start, smaller(each.end, end) - each.start);
}

/* ---- Instructions that stride through memory, and keep their progress in registers ---- */

/* Of the thread whose turn it is. */
static struct {
    uint64_t address, registers[MOST_REGISTERS];
    unsigned base;
} stride;

enum { NO_BASE = MOST_REGISTERS, BASE_BITS = 6 };

static void before_stride(UNUSED unsigned vcpu, void *address_and_base)
{
    stride.address = (uintptr_t)address_and_base >> BASE_BITS;
    stride.base = (uintptr_t)address_and_base % (1 << BASE_BITS);
    memcpy(stride.registers, general_registers(), sizeof stride.registers);
}

bool watch_stride(struct qemu_instruction *instruction, const uint8_t *bytes, size_t size)
{
    uint32_t kind = verdict_on(bytes, size, guest->inputs.strides);
    if (!kind || (kind == STRIDE_REPEATS && qemu.api < API_WITH_REGISTERS))
        return false;
    uintptr_t base = kind == STRIDE_FROM_BASE ? *bytes % MOST_REGISTERS : NO_BASE;
    uintptr_t both = qemu_plugin_insn_vaddr(instruction) << BASE_BITS | base;
    qemu_plugin_register_vcpu_insn_exec_cb(instruction, before_stride, CALLBACK_READS_REGISTERS,
                                           (void *)both);
    return qemu.api < API_WITH_REGISTERS;
}

static uint64_t word_of(const void *registers, unsigned index)
{
    uint64_t word = 0;
    memcpy(&word, (const char *)registers + index * guest->word_size, guest->word_size);
    return word;
}

/* One that goes down points to an element's start. */
static void log_stride(void)
{
    const void *now = general_registers();
    for (unsigned i = 0; i < guest->abi.general_registers; i++) {
        uint64_t first = word_of(stride.registers, i), last = word_of(now, i);
        if (first == last)
            continue;
        log_between(first + (last < first ? sizeof first : 0), last);
        if (stride.base != NO_BASE)
            log_between(word_of(now, stride.base) + first, word_of(now, stride.base) + last);
    }
    log_general_registers();
}

/* Any other stores it all again, but a handler or another thread may look before that. */
void log_partial_stores(void)
{
    uint64_t fault = self.faulted_at, page = fault / PAGE * PAGE;
    if (stride.address && stride.address == place_in(self.registers).pc)
        log_stride();
    else if (page && fault - page < WIDEST_STORE)
        log_between(page - WIDEST_STORE, page);
    else if (page && page + PAGE - fault <= WIDEST_STORE)
        log_between(page + PAGE, page + PAGE + WIDEST_STORE);
    stride.address = self.faulted_at = 0;
}
