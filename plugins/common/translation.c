/* Describes blocks to the controller. Only one thread may do so at a time, since the order of the
 * notes gives the blocks' ids. */
#include "common.h"

bool record_accesses;
unsigned machine_mode;
uint32_t next_block_id = FIRST_BLOCK_ID;

/* ---- A block's `code` is its instructions' lengths, then their bytes ---- */

/* STACK_ADJUSTED and STACK_SWITCHED, for what the block may do to the stack pointer. */
static uint32_t stack_writes_in(const uint8_t *code, size_t count, unsigned set)
{
    uint32_t verdicts = 0;
    const uint8_t *bytes = code + count;
    for (size_t i = 0; i < count; bytes += code[i++])
        verdicts |= verdict_on(bytes, code[i], guest_at_hand()->stack_writes[set]);
    if (verdicts & VERDICT_CONSTANT && verdicts & VERDICT_SKIPS)
        verdicts |= STACK_ADJUSTED;
    return verdicts & (STACK_ADJUSTED | STACK_SWITCHED);
}

/* The second set has short instructions, and long ones that start with a high half-word. */
static bool starts_long(const uint8_t *bytes)
{
    return (bytes[0] | (uint32_t)bytes[1] << 8) >= guest_at_hand()->long_prefix;
}

/* Only the first `trusted` lengths count as evidence. */
static int set_by_lengths(const uint8_t *code, size_t count, size_t trusted)
{
    const uint8_t *bytes = code + count;
    for (size_t i = 0; i < trusted; bytes += code[i++])
        if (code[i] == 2 || !starts_long(bytes))
            return code[i] == 2;
    return UNKNOWN_SET;
}

static struct definition define_block(struct qemu_block *block, size_t first, size_t count)
{
    struct PACKED {
        struct block_note block;
        uint8_t code[MAX_INSTRUCTIONS * (1 + MAX_INSTRUCTION_BYTES)];
    } note;
    uint64_t address = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, first));
    note.block = (struct block_note){{.process_image = process_image}, address, count};
    uint8_t *bytes = note.code + count;
    for (size_t i = 0; i < count; i++) {
        struct qemu_instruction *instruction = qemu_plugin_tb_get_insn(block, first + i);
        size_t size = note.code[i] = copy_instruction(instruction, bytes);
        if (record_accesses && !first)
            watch_accesses(instruction, i, bytes, size);
        bytes += size;
    }
    /* QEMU 7.2 peeks at a page's last half-word, and adds it to the instruction before. */
    bool may_have_peeked = (address + (bytes - note.code - count)) % PAGE == 0;
    unsigned set = 0;
    if (guest_at_hand()->long_prefix)
        set = instruction_set_in_use(set_by_lengths(note.code, count, count - may_have_peeked));
    uint8_t *last = &note.code[count - 1];
    if (set && may_have_peeked && *last > 2) {
        bytes -= *last;
        *last = starts_long(bytes) ? 4 : 2;
        bytes += *last;
    }
    unsigned mode = self.narrow ? 0 : machine_mode, width = self.narrow ? BLOCK_IS_NARROW : 0;
    write_note(REC_BLOCK, set | mode | width, &note.block.note, bytes - (uint8_t *)&note);
    uint32_t stack_writes = stack_writes_in(note.code, count, set || mode);
    return (struct definition){next_block_id++, address, stack_writes};
}

bool may_drop_last(const struct qemu_block *block)
{
    return qemu_plugin_tb_n_insns(block) > 1 &&
           qemu_plugin_insn_vaddr(last_instruction(block)) % PAGE > PAGE - MAX_INSTRUCTION_BYTES;
}

struct translation describe_block(struct qemu_block *block)
{
    size_t count = qemu_plugin_tb_n_insns(block);
    struct qemu_instruction *last = last_instruction(block);
    bool may_be_dropped = may_drop_last(block);
    struct translation result = {.body = define_block(block, 0, count - may_be_dropped)};
    if (may_be_dropped) {
        result.tail = define_block(block, count - 1, 1);
        result.last = last;
    }
    return result;
}

void watch_tail(struct qemu_instruction *tail)
{
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    if (tail && record_accesses)
        watch_accesses(tail, 0, bytes, copy_instruction(tail, bytes));
}
