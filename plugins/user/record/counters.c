/* Logs what instructions read from clocks, counters and sources of randomness. The registers are
 * whole only between blocks, so such an instruction is made to end its block. */
#include "record.h"

static THREAD_LOCAL bool has_read;

static void on_counter(UNUSED unsigned vcpu, UNUSED void *nothing)
{
    has_read = true;
    sample_next(0);
}

static void on_store(UNUSED unsigned vcpu, uint32_t access, uint64_t address, UNUSED void *nothing)
{
    if (qemu_plugin_mem_is_store(access))
        log_memory(address, 1 << qemu_plugin_mem_size_shift(access));
}

void log_counter(void)
{
    if (has_read)
        log_general_registers();
    has_read = false;
}

enum { COUNT_BITS = 10 };

static void on_long_block(UNUSED unsigned vcpu, void *address_and_count)
{
    uintptr_t both = (uintptr_t)address_and_count;
    leave_block(both >> COUNT_BITS, both % (1 << COUNT_BITS));
}

static bool cut_block(struct qemu_block *block, size_t instructions, run_callback *first)
{
    call_at_block(block, first, 0);
    call_at_block(block, on_long_block, block_address(block) << COUNT_BITS | instructions);
    return false;
}

bool watch_counters(struct qemu_block *block, run_callback *first)
{
    for (size_t i = 0, count = qemu_plugin_tb_n_insns(block); i < count; i++) {
        struct qemu_instruction *instruction = qemu_plugin_tb_get_insn(block, i);
        uint8_t bytes[MAX_INSTRUCTION_BYTES];
        size_t size = copy_instruction(instruction, bytes);
        if (watch_stride(instruction, bytes, size) && i)
            return cut_block(block, i, first);
        if (!verdict_on(bytes, size, guest->inputs.counters))
            continue;
        if (i + 1 < count)
            return cut_block(block, i + 1, first);
        call_at_instruction(instruction, on_counter, 0);
        qemu_plugin_register_vcpu_mem_cb(instruction, on_store, CALLBACK_PLAIN,
                                         WATCH_LOADS_AND_STORES, NULL);
    }
    return true;
}
