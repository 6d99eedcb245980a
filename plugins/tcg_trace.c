/* emutrace's QEMU plugin. When QEMU translates a block, we describe it once and give it an id.
 * When the block runs, we store that id in the vCPU's ring. The rest is worked out elsewhere. */
#include <stdio.h>
#include <string.h>

#include "detours.h"
#include "guest_memory.h"
#include "instructions.h"
#include "qemu_api.h"
#include "registers.h"
#include "stream.h"
#include "user_mode.h"

#define RARE __attribute__((noinline, cold))
#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define PUBLISH(field, value) atomic_store_explicit(&(field), value, memory_order_release)

enum { MAX_INSTRUCTIONS = 512, MAX_INSTRUCTION_BYTES = 16, PAGE = 4096 };

static bool record_accesses, use_registers;
static uint64_t entry_point;
static _Atomic uint32_t next_block_id;

static void before_block(void *id, void *registers);
static void refill_and_access(uint32_t header, uint64_t address);

/* ---- What runs per block and per access ---- */

static __attribute__((noinline)) void on_block(UNUSED unsigned vcpu, void *id)
{
    struct ring *ring = &self.slot->events;
    uint32_t *at = LOAD(ring->cursor);
    if (__builtin_expect(at >= LOAD(ring->limit), 0))
        return before_block(id, registers_of_caller());
    *at = (uintptr_t)id;
    PUBLISH(ring->cursor, at + 1);
}

static inline void write_access(uint32_t header, uint64_t address)
{
    struct ring *ring = &self.slot->events;
    uint32_t *at = LOAD(ring->cursor);
    if (__builtin_expect(at >= ring->room, 0))
        return refill_and_access(header, address);
    prefetch_for_writing(at + 256); /* Accesses fill the ring faster than the hardware guesses. */
    at[0] = header;
    ((struct access *)(at + 1))->address = address;
    PUBLISH(ring->cursor, at + ACCESS_WORDS);
}

/* Asking QEMU what an access is takes two calls, and a guest has only a few kinds. */
static _Atomic uint64_t known_accesses[256] = {1}; /* so that an access of 0 misses too */

static inline _Atomic uint64_t *known_access(uint32_t access)
{
    return &known_accesses[access * 0x9e3779b1u >> 24];
}

static RARE void learn_access(uint32_t access, uint64_t address, void *instruction)
{
    unsigned size_log2 = qemu_plugin_mem_size_shift(access);
    unsigned detail = ACCESS_DETAIL(0, size_log2, qemu_plugin_mem_is_store(access));
    uint32_t header = HEADER(REC_ACCESS, detail, ACCESS_WORDS - 1);
    *known_access(access) = (uint64_t)header << 32 | access;
    write_access(header | (uintptr_t)instruction, address);
}

static void on_access(UNUSED unsigned vcpu, uint32_t access, uint64_t address, void *instruction)
{
    uint64_t known = LOAD(*known_access(access));
    if (__builtin_expect((uint32_t)known != access, 0))
        return learn_access(access, address, instruction);
    write_access(known >> 32 | (uintptr_t)instruction, address);
}

/* ---- The slow paths ---- */

static RARE void refill_and_access(uint32_t header, uint64_t address)
{
    if (stream_refill())
        write_access(header, address);
}

static void write_block(void *id)
{
    if (!stream_refill())
        return;
    uint32_t *at = LOAD(self.slot->events.cursor);
    *at = (uintptr_t)id;
    PUBLISH(self.slot->events.cursor, at + 1);
}

static __thread bool has_begun __attribute__((tls_model("initial-exec")));

static RARE void before_first_block(void *registers)
{
    static bool is_calibrated;
    if (!is_calibrated && use_registers && detours_install())
        registers_calibrate(registers, entry_point);
    is_calibrated = has_begun = true;
    registers_adopt(registers);
    thread_begin();
}

static __attribute__((noinline)) void before_block(void *id, void *registers)
{
    if (!has_begun)
        before_first_block(registers);
    if (!self.traced)
        return;
    if (LOAD(self.slot->must_join) && atomic_exchange(&self.slot->must_join, false))
        write_stamp(STAMP_SIBLING);
    if (self.sample && self.registers) {
        /* A fibre may have come from another thread, whose part must be replayed first. */
        if (self.sample & STACK_SWITCHED && LOAD(arena->slots_used) > 1)
            write_stamp(0);
        struct stack stack = registers_stack();
        write_event(REC_STACK, self.sample, &stack, sizeof stack);
    }
    self.sample = 0;
    self.paused = false;
    write_block(id);
    stream_update_limit();
}

/* The registers are only whole between blocks, so the next block reads the new stack pointer. */
static void sample_next(uint32_t reason)
{
    self.sample |= reason;
    atomic_store_explicit(&self.slot->events.limit, NULL, memory_order_relaxed);
}

static void on_adjusting_block(unsigned vcpu, void *id)
{
    on_block(vcpu, id);
    sample_next(STACK_ADJUSTED);
}

static void on_switching_block(unsigned vcpu, void *id)
{
    on_block(vcpu, id);
    sample_next(STACK_SWITCHED);
}

/* The low two bits hold the reason to sample. */
static void on_last_instruction(UNUSED unsigned vcpu, void *id_and_reason)
{
    write_block((void *)((uintptr_t)id_and_reason >> 2));
    if ((uintptr_t)id_and_reason & 3)
        sample_next((uintptr_t)id_and_reason & 3);
}

/* ---- Translation ---- */

struct definition {
    uintptr_t id;
    uint32_t stack_writes;
};

static struct definition define_block(struct qemu_block *block, size_t first, size_t count)
{
    struct PACKED {
        struct block_note block;
        uint8_t code[MAX_INSTRUCTIONS * (1 + MAX_INSTRUCTION_BYTES)];
    } note;
    uint64_t address = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, first));
    note.block = (struct block_note){{.scope = scope}, address, count};
    uint8_t *bytes = note.code + count;
    for (size_t i = 0; i < count; i++) {
        struct qemu_instruction *instruction = qemu_plugin_tb_get_insn(block, first + i);
        size_t size = qemu_plugin_insn_size(instruction);
        note.code[i] = size = size < MAX_INSTRUCTION_BYTES ? size : MAX_INSTRUCTION_BYTES;
        qemu_copy_instruction(instruction, bytes, size);
        bytes += size;
        if (record_accesses)
            qemu_plugin_register_vcpu_mem_cb(
                instruction, on_access, CALLBACK_PLAIN, WATCH_LOADS_AND_STORES,
                (void *)(uintptr_t)(HEADER(0, ACCESS_DETAIL(i, 0, 0), 0) & ~RECORD_FLAG));
    }
    /* QEMU 7.2 peeks at a page's last half-word, and adds it to the instruction before. */
    bool may_have_peeked = (address + (bytes - note.code - count)) % PAGE == 0;
    unsigned set = instruction_set_of(note.code, count, count - may_have_peeked);
    if (set && may_have_peeked)
        bytes -= trim_last_instruction(note.code, count, bytes);
    /* QEMU translates one block at a time in a process, so the notes' order gives their ids. */
    write_note(REC_BLOCK, set, &note.block.note, bytes - (uint8_t *)&note);
    return (struct definition){next_block_id++, stack_writes_in(note.code, count, set)};
}

static void on_first_translation(struct qemu_instruction *first)
{
    entry_point = qemu_plugin_insn_vaddr(first);
    guest_base = (uintptr_t)qemu_plugin_insn_haddr(first) - entry_point;
    process_begin();
}

static void on_translation(struct qemu_block *block)
{
    size_t count = qemu_plugin_tb_n_insns(block);
    if (!count || arena->detached)
        return;
    if (!next_block_id)
        on_first_translation(qemu_plugin_tb_get_insn(block, 0));

    /* Some versions list a last instruction that they dropped because it crosses into the next
     * page. One that might is a block of its own, announced by a callback that goes with it. */
    struct qemu_instruction *last = qemu_plugin_tb_get_insn(block, count - 1);
    bool may_be_dropped =
        count > 1 && qemu_plugin_insn_vaddr(last) % PAGE > PAGE - MAX_INSTRUCTION_BYTES;

    struct definition body = define_block(block, 0, count - may_be_dropped);
    run_callback *callback = body.stack_writes & STACK_SWITCHED ? on_switching_block
                             : body.stack_writes                ? on_adjusting_block
                                                                : on_block;
    qemu_plugin_register_vcpu_tb_exec_cb(block, callback, CALLBACK_PLAIN, (void *)body.id);
    if (may_be_dropped) {
        struct definition tail = define_block(block, count - 1, 1);
        qemu_plugin_register_vcpu_insn_exec_cb(last, on_last_instruction, CALLBACK_PLAIN,
                                               (void *)(tail.id << 2 | tail.stack_writes));
    }
}

EXPORTED int qemu_plugin_install(uint64_t id, const struct qemu_info *info, int count, char **given)
{
    long arena_id = -1, guest_index = 0;
    use_registers = true;
    for (int i = 0; i < count; i++) {
        if (strcmp(given[i], "probe=on") == 0) {
            fputs("emutrace plugin ready\n", stderr);
            _exit(0);
        }
        arena_id = option_number(given[i], "arena=", arena_id);
        guest_index = option_number(given[i], "guest=", guest_index);
        record_accesses = option_number(given[i], "mem=", record_accesses);
        use_registers = option_number(given[i], "registers=", use_registers);
    }
    if (info->whole_system || !arena_attach(arena_id, guest_index)) {
        fputs("emutrace: the plugin cannot reach its controller; start it with `emutrace run`\n",
              stderr);
        return 1;
    }
    struct qemu_events events = {on_translation, on_syscall, on_syscall_return, process_end};
    qemu_subscribe(id, info, events);
    return 0;
}
