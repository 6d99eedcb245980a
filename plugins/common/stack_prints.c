/* Records what lies on top of a stack when a thread leaves it, and when it comes to one.
 *
 * Some runtimes run all their fibres on one stack, and copy each one's frames out and in. Only the
 * stack's contents then say which fibre goes on. */
#include "common.h"

enum { KNOWN_PAGES = 1 << 14, KNOWN_RETURNS = 256, GENERATION_BITS = 24, ADDRESS_BITS = 51 };
enum { SHIFT_REACH = 32 };       /* how near to a shift a block must lie */
enum { FRAME_GROWTH = 4096 };    /* A smaller move that leads nowhere else only resizes a frame. */
enum { KERNEL_SHIFT = 63 };

static THREAD_LOCAL struct {
    uint64_t sp, names[2];
    bool is_due, is_leap;
} leaving;

/* ---- Reading ---- */

static _Atomic uint64_t readable[KNOWN_PAGES]; /* a page, the generation and the verdict */
static _Atomic uint32_t generation = 1;

static void forget_pages(UNUSED struct call *call)
{
    if (++generation % (1 << GENERATION_BITS) == 0)
        memset(readable, 0, sizeof readable);
}

void watch_unmappings(void)
{
    intercept("munmap mprotect pkey_mprotect mremap mmap mmap2 brk shmdt ipc", NULL, forget_pages);
}

/* A safe read takes syscalls, so it is made once for a page. */
static bool is_readable(uint64_t address)
{
    _Atomic uint64_t *known = &readable[address / PAGE % KNOWN_PAGES];
    uint64_t key = (address / PAGE << GENERATION_BITS | generation % (1 << GENERATION_BITS)) << 1;
    uint64_t verdict = LOAD(*known);
    uint8_t byte;
    if ((verdict & ~1ull) != key)
        PUBLISH(*known, verdict = key | guest_read(address, &byte, 1));
    return verdict & 1;
}

/* For memory that is read often. It can't fault. */
static size_t quick_read(uint64_t address, void *buffer, size_t size)
{
    if (qemu.is_system || address >> ADDRESS_BITS)
        return guest_read(address, buffer, size);
    if (!is_readable(address))
        return 0;
    if (!is_readable(address + size - 1))
        size = PAGE - address % PAGE;
    /* Another thread may be unmapping the page above a stack. */
    if ((address % PAGE == 0 || address % PAGE + size > PAGE) && LOAD(arena->slots_used) > 1)
        return guest_read(address, buffer, size);
    memcpy(buffer, host_address(address), size);
    return size;
}

/* ---- Prints ---- */

/* A whole machine may not have brought the page in. That gives no print, unless `is_wanted`. */
static bool write_print(enum print_kind kind, uint64_t sp, uint64_t name, bool is_wanted)
{
    uint32_t halves[2 * PRINT_WORDS] = {0};
    sp += guest->switches.scratch;
    struct stack_print print = {sp, name, guest->word_size, {0}};
    size_t size = quick_read(sp, halves, PRINT_WORDS * guest->word_size);
    if (guest->big_endian)
        for (size_t i = 0; i < PRINT_WORDS; i++)
            print.words[i] = print_of_word(__builtin_bswap32(halves[2 * i + 1]));
    else if (guest->word_size == 8)
        for (size_t i = 0; i < PRINT_WORDS; i++)
            print.words[i] = print_of_word(halves[2 * i]);
    else
        for (size_t i = 0; i < PRINT_WORDS; i++)
            print.words[i] = print_of_word(halves[i]);
    if (size || is_wanted)
        write_event(REC_STACK_PRINT, kind, &print, sizeof print);
    return size;
}

void write_stack_prints(uint64_t sp)
{
    if (leaving.is_due && (leaving.is_leap || sp - leaving.sp + FRAME_GROWTH > 2 * FRAME_GROWTH)) {
        /* A print that was left only counts with its pair, and a new stack is all zeros. */
        bool has_left = write_print(PRINT_LEFT, leaving.sp, leaving.names[0], false);
        write_print(PRINT_FOUND, sp, leaving.names[1], has_left);
    }
    leaving.is_due = false;
}

void write_stack_sample(uint64_t sp, uint64_t sp_after_block)
{
    struct stack stack = {.sp = sp};
    if (self.sample & STACK_RESUMED)
        stack.signal = guest_register(guest->signal_register);
    if (self.sample & STACK_SWITCHED && guest->owner_register)
        stack.owner = guest_register(guest->owner_register);
    if (stack.owner && guest->switches.owner_offset) { /* Only i386 keeps it in memory. */
        uint64_t address = guest_unsigned(stack.owner + guest->switches.owner_offset);
        stack.owner = 0;
        quick_read(address, &stack.owner, sizeof(uint32_t));
    }
    if (self.sample & STACK_SWITCHED)
        write_stack_prints(sp_after_block);
    write_event(REC_STACK, self.sample, &stack, sizeof stack);
}

static void on_switch(UNUSED unsigned vcpu, void *is_leap)
{
    if (!self.registers || !self.traced)
        return;
    leaving.sp = guest_sp();
    for (int i = 0; i < 2; i++)
        leaving.names[i] = guest_register(guest->abi.argument_registers[i]);
    leaving.is_due = true;
    leaving.is_leap = is_leap;
}

static void on_block_near_shift(UNUSED unsigned vcpu, void *shift_ahead)
{
    if (self.registers && self.traced)
        write_print(shift_ahead ? PRINT_BEFORE_SHIFT : PRINT_AFTER_SHIFT, guest_sp(),
                    (uintptr_t)shift_ahead, false);
}

/* ---- Translation ---- */

/* Where a shift starts within these bytes, or 0. */
static uint64_t find_shift(const uint8_t *code, uint64_t start, size_t size)
{
    for (const struct shift *shift = guest->switches.shifts; shift->mask; shift++) {
        for (size_t at = 0; at + sizeof(uint64_t) <= size; at++) {
            uint64_t bytes;
            memcpy(&bytes, code + at, sizeof bytes);
            if ((bytes & shift->mask) == shift->value)
                return start + at;
        }
    }
    return 0;
}

/* A block's own pages are mapped, and the code around a shift rarely crosses into another. */
static uint64_t shift_near(struct qemu_instruction *instruction)
{
    uint64_t address = qemu_plugin_insn_vaddr(instruction);
    const uint8_t *page = page_of_instruction(instruction);
    size_t before = smaller(address % PAGE, SHIFT_REACH);
    size_t after = smaller(PAGE - address % PAGE, SHIFT_REACH + sizeof(uint64_t));
    return page ? find_shift(page + address % PAGE - before, address - before, before + after) : 0;
}

/* A call on another stack, and the way back from it, are frequent and need no print. */
static void watch_switch(struct qemu_block *block, uint64_t start, struct qemu_instruction *last)
{
    static uint64_t returns[KNOWN_RETURNS];
    uint64_t end = qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last);
    uint32_t verdict = verdict_on_last(block, guest->switches.exits);
    if (verdict == VERDICT_CALLS)
        returns[end % KNOWN_RETURNS] = end;
    else if (returns[start % KNOWN_RETURNS] != start)
        call_at_block(block, on_switch, verdict == VERDICT_LEAPS);
}

void watch_stack_copies(struct qemu_block *block, uint32_t stack_writes)
{
    struct qemu_instruction *last = last_instruction(block);
    uint64_t start = block_address(block);
    if (start >> KERNEL_SHIFT)
        return;
    uint64_t shift = shift_near(last) ?: shift_near(qemu_plugin_tb_get_insn(block, 0));
    if (shift)
        call_at_block(block, on_block_near_shift, start <= shift ? shift : 0);
    else if (stack_writes & STACK_SWITCHED)
        watch_switch(block, start, last);
}
