#include "stack_prints.h"

#include <string.h>

#include "instructions.h"
#include "qemu/interception.h"
#include "qemu/registers.h"
#include "stream.h"

enum { KNOWN_PAGES = 1 << 14, KNOWN_RETURNS = 256, GENERATION_BITS = 24, ADDRESS_BITS = 51 };
enum { SHIFT_REACH = 32 };       /* how near to a shift a block must lie */
enum { FRAME_GROWTH = 4096 };    /* A smaller move that leads nowhere else only resizes a frame. */
enum { KERNEL_SHIFT = 63 };

static __thread struct {
    uint64_t sp, names[2];
    bool is_due, is_leap;
} leaving __attribute__((tls_model("initial-exec")));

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
    static const char *const names[] = {"munmap", "mprotect", "pkey_mprotect", "mremap", "mmap",
                                        "mmap2",  "brk",      "shmdt",         "ipc"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        intercept(names[i], NULL, forget_pages);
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

size_t quick_read(uint64_t address, void *buffer, size_t size)
{
    if (read_virtual || address >> ADDRESS_BITS)
        return guest_read(address, buffer, size);
    if (!is_readable(address))
        return 0;
    if (!is_readable(address + size - 1))
        size = PAGE - address % PAGE;
    /* Another thread may be unmapping the page above a stack. */
    if ((address % PAGE == 0 || address % PAGE + size > PAGE) && LOAD(arena->slots_used) > 1)
        return guest_read(address, buffer, size);
    memcpy(buffer, (const void *)(guest_base + address), size);
    return size;
}

/* ---- Prints ---- */

static void write_print(enum print_kind kind, uint64_t sp, uint64_t name)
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
    if (size) /* A whole machine may not have brought the page in. */
        write_event(REC_STACK_PRINT, kind, &print, sizeof print);
}

void write_stack_prints(uint64_t sp)
{
    if (leaving.is_due && (leaving.is_leap || sp - leaving.sp + FRAME_GROWTH > 2 * FRAME_GROWTH)) {
        write_print(PRINT_LEFT, leaving.sp, leaving.names[0]);
        write_print(PRINT_FOUND, sp, leaving.names[1]);
    }
    leaving.is_due = false;
}

static void on_switch(UNUSED unsigned vcpu, void *is_leap)
{
    if (!self.registers || !self.traced)
        return;
    leaving.sp = registers_near_sp(0);
    for (int i = 0; i < 2; i++)
        leaving.names[i] = registers_near_sp(guest->abi.argument_registers[i]);
    leaving.is_due = true;
    leaving.is_leap = is_leap;
}

static void on_block_near_shift(UNUSED unsigned vcpu, void *shift_ahead)
{
    if (self.registers && self.traced)
        write_print(shift_ahead ? PRINT_BEFORE_SHIFT : PRINT_AFTER_SHIFT, registers_near_sp(0),
                    (uintptr_t)shift_ahead);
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
    const uint8_t *code = qemu_plugin_insn_haddr(instruction);
    size_t before = smaller(address % PAGE, SHIFT_REACH);
    size_t after = smaller(PAGE - address % PAGE, SHIFT_REACH + sizeof(uint64_t));
    return code ? find_shift(code - before, address - before, before + after) : 0;
}

static void attach(struct qemu_block *block, run_callback *callback, uintptr_t data)
{
    qemu_plugin_register_vcpu_tb_exec_cb(block, callback, CALLBACK_PLAIN, (void *)data);
}

static uint32_t exit_of(struct qemu_instruction *last)
{
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    size_t size = smaller(qemu_plugin_insn_size(last), sizeof bytes);
    qemu_copy_instruction(last, bytes, size);
    return verdict_on(bytes, size, guest->switches.exits);
}

/* A call on another stack, and the way back from it, are frequent and need no print. */
static void watch_switch(struct qemu_block *block, uint64_t start, struct qemu_instruction *last)
{
    static uint64_t returns[KNOWN_RETURNS];
    uint64_t end = qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last);
    if (exit_of(last) == VERDICT_CALLS)
        returns[end % KNOWN_RETURNS] = end;
    else if (returns[start % KNOWN_RETURNS] != start)
        attach(block, on_switch, exit_of(last) == VERDICT_LEAPS);
}

void watch_stack_copies(struct qemu_block *block, uint32_t stack_writes)
{
    struct qemu_instruction *first = qemu_plugin_tb_get_insn(block, 0);
    struct qemu_instruction *last =
        qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
    uint64_t start = qemu_plugin_insn_vaddr(first);
    if (start >> KERNEL_SHIFT)
        return;
    uint64_t shift = shift_near(last) ?: shift_near(first);
    if (shift)
        attach(block, on_block_near_shift, start <= shift ? shift : 0);
    else if (stack_writes & STACK_SWITCHED)
        watch_switch(block, start, last);
}
