/* emutrace's QEMU plugin. When QEMU translates a block, we describe it once and give it an id.
 * When the block runs, we store that id in the vCPU's ring. The rest is worked out elsewhere.
 * This file does that in user mode, and system/blocks.c in system mode. */
#include <stdio.h>
#include <string.h>

#include "common/accesses.h"
#include "common/stack_prints.h"
#include "common/translation.h"
#include "qemu/api.h"
#include "qemu/guest_memory.h"
#include "qemu/interception.h"
#include "qemu/registers.h"
#include "stream.h"
#include "system/system.h"
#include "user/code/code_origins.h"
#include "user/exec/exec.h"
#include "user/repairs/repairs.h"
#include "user/user.h"

static bool use_registers;
static uint64_t entry_point;

static void before_block(void *id, void *registers);

/* ---- What runs per block ---- */

static CACHE_LINE __attribute__((noinline)) void on_block(UNUSED unsigned vcpu, void *id)
{
    struct ring *ring = &self.slot->events;
    uint32_t *at = LOAD(ring->cursor);
    if (__builtin_expect(at >= LOAD(ring->limit), 0))
        return before_block(id, registers_of_caller());
    prefetch_for_writing(at + 256);
    *at = (uintptr_t)id;
    PUBLISH(ring->cursor, at + 1);
}

/* ---- The slow paths ---- */

static __thread bool has_begun __attribute__((tls_model("initial-exec")));

static RARE void before_first_block(void *registers)
{
    static bool is_calibrated;
    if (!is_calibrated && use_registers && watch_process())
        registers_calibrate(registers, entry_point);
    registers_adopt(registers);
    if (!is_calibrated && record_accesses && self.registers)
        guard_environment(registers_near_sp(0));
    if (!is_calibrated && self.registers)
        repair_at_first_block();
    if (!is_calibrated)
        finish_handover();
    is_calibrated = has_begun = true;
    thread_begin();
}

static __attribute__((noinline)) void before_block(void *id, void *registers)
{
    if (!has_begun)
        before_first_block(registers);
    if (self.is_unsettled)
        self.is_repeating = settle_syscall();
    rest_for_leak_check();
    if (!self.traced || self.is_repeating)
        return;
    if (LOAD(self.slot->must_join) && atomic_exchange(&self.slot->must_join, false))
        write_stamp(STAMP_SIBLING);
    if (self.sample && self.registers) {
        /* A fibre may have come from another thread, whose part must be replayed first. */
        if (self.sample & STACK_SWITCHED && LOAD(arena->slots_used) > 1)
            write_stamp(0);
        struct stack stack = registers_stack();
        if (self.sample & STACK_SWITCHED)
            write_stack_prints(self.paused ? self.paused_sp : stack.sp);
        write_event(REC_STACK, self.sample, &stack, sizeof stack);
        if (self.paused && record_accesses)
            write_signal_frame(self.paused_sp, stack.sp);
    }
    self.sample = 0;
    self.paused = false;
    write_block((uintptr_t)id);
    stream_update_limit();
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

/* The repairs go on when the recording has ended. */
static void on_untraced_block(UNUSED unsigned vcpu, UNUSED void *nothing)
{
    if (!has_begun)
        before_first_block(registers_of_caller());
    else if (self.is_unsettled)
        settle_syscall();
    rest_for_leak_check();
}

/* The low two bits hold the reason to sample. */
static void on_last_instruction(UNUSED unsigned vcpu, void *id_and_reason)
{
    write_block((uintptr_t)id_and_reason >> 2);
    if ((uintptr_t)id_and_reason & 3)
        sample_next((uintptr_t)id_and_reason & 3);
}

/* ---- Translation ---- */

static void on_first_translation(struct qemu_instruction *first)
{
    entry_point = qemu_plugin_insn_vaddr(first);
    guest_base = (uintptr_t)qemu_plugin_insn_haddr(first) - entry_point;
    process_begin();
    watch_unmappings();
}

static void on_translation(struct qemu_block *block)
{
    if (!qemu_plugin_tb_n_insns(block))
        return;
    if (!entry_point)
        on_first_translation(qemu_plugin_tb_get_insn(block, 0));
    watch_for_syscall(block);
    if (arena->detached)
        return qemu_plugin_register_vcpu_tb_exec_cb(block, on_untraced_block, CALLBACK_PLAIN, NULL);

    before_translating(qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, 0)));
    struct translation it = describe_block(block);
    run_callback *callback = it.body.stack_writes & STACK_SWITCHED ? on_switching_block
                             : it.body.stack_writes                ? on_adjusting_block
                                                                   : on_block;
    qemu_plugin_register_vcpu_tb_exec_cb(block, callback, CALLBACK_PLAIN, (void *)it.body.id);
    watch_stack_copies(block, it.body.stack_writes | it.tail.stack_writes);
    if (it.last)
        qemu_plugin_register_vcpu_insn_exec_cb(it.last, on_last_instruction, CALLBACK_PLAIN,
                                               (void *)(it.tail.id << 2 | it.tail.stack_writes));
}

EXPORTED int qemu_plugin_install(uint64_t id, const struct qemu_info *info, int count, char **given)
{
    long arena_id = -1, guest_index = 0, feed = -1;
    use_registers = true;
    for (int i = 0; i < count; i++) {
        if (strcmp(given[i], "probe=on") == 0) {
            fprintf(stderr, "emutrace plugin ready on API %d\n", info->api);
            _exit(0);
        }
        arena_id = option_number(given[i], "arena=", arena_id);
        guest_index = option_number(given[i], "guest=", guest_index);
        feed = option_number(given[i], "feed=", feed);
        record_accesses = option_number(given[i], "mem=", record_accesses);
        use_registers = option_number(given[i], "registers=", use_registers);
        randomness_option(given[i]);
        groups_option(given[i]);
    }
    if (info->whole_system ? !arena_attach(arena_id, guest_index) : !take_over()) {
        fputs("emutrace: the plugin cannot reach its controller; start it with `emutrace run`\n",
              stderr);
        return 1;
    }
    if (info->whole_system)
        return !system_install(id, info, feed);
    if (!reach_arena(arena_id, guest_index))
        return 0; /* The controller died during the exec, which is no reason to end the guest. */
    struct qemu_events events = {on_translation, on_qemu_syscall, on_qemu_syscall_return,
                                 process_end};
    install_repairs();
    watch_loader();
    watch_execs();
    qemu_subscribe(id, info, events);
    return 0;
}
