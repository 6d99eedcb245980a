/* emutrace's QEMU plugin. When QEMU translates a block, we describe it once and give it an id.
 * When the block runs, we store that id in the vCPU's ring. The rest is worked out elsewhere.
 * This file does that in user mode, and system/blocks.c in system mode. */
#include "system/system.h"
#include "user/code/code_origins.h"
#include "user/exec/exec.h"
#include "user/record/record.h"
#include "user/repairs/repairs.h"
#include "user/replay/replay.h"
#include "user/schedule/scheduler.h"
#include "user/user.h"

static void before_block(void *id, void *registers);

/* ---- What runs per block: one bound is checked, and one word is stored ---- */

static CACHE_LINE ALWAYS_INLINE void on_block(UNUSED unsigned vcpu, void *id)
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

static RARE void before_first_block(void *registers)
{
    static bool process_has_begun;
    find_registers(registers);
    if (!process_has_begun) {
        if (self.registers && record_accesses)
            guard_environment(guest_sp());
        if (self.registers)
            repair_at_first_block();
        finish_handover();
    }
    process_has_begun = true;
    thread_begin();
    if (keeps_inputs)
        record_process(); /* Its other threads begin in a pause. */
}

static __attribute__((noinline)) void before_block(void *id, void *registers)
{
    if (!self.has_begun)
        before_first_block(registers);
    self.block_frame = __builtin_frame_address(0);
    if (self.is_unsettled)
        self.is_repeating = settle_syscall();
    if (keeps_inputs)
        log_counter();
    rest_for_leak_check();
    if (!self.traced || self.is_repeating)
        return;
    if (LOAD(self.slot->must_join) && atomic_exchange(&self.slot->must_join, false))
        write_stamp(STAMP_SIBLING);
    if (self.sample && self.registers) {
        /* A fibre may have come from another thread, whose part must be read first. */
        if (self.sample & STACK_SWITCHED && LOAD(arena->slots_used) > 1)
            write_stamp(0);
        write_stack_sample(guest_sp(), self.paused ? self.paused_sp : guest_sp());
        if (self.paused && (record_accesses || keeps_inputs))
            write_signal_frame(self.paused_sp, guest_sp());
    }
    self.sample = 0;
    self.paused = false;
    write_block((uintptr_t)id);
    if (keeps_inputs)
        end_turn_if_due();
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
    if (!self.has_begun)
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

static void on_translation(struct qemu_block *block)
{
    static bool is_first = true;
    if (is_first)
        process_begin();
    if (is_first && schedule)
        call_at_block(block, on_untraced_block, 0); /* The scheduler needs the registers. */
    is_first = false;
    watch_floats(block);
    if ((keeps_inputs || schedule) && !watch_counters(block, on_untraced_block))
        return;
    if (schedule)
        watch_points(block);
    if (arena->detached)
        return call_at_block(block, on_untraced_block, 0);

    before_translating(block_address(block));
    struct translation it = describe_block(block);
    run_callback *callback = it.body.stack_writes & STACK_SWITCHED ? on_switching_block
                             : it.body.stack_writes                ? on_adjusting_block
                                                                   : on_block;
    call_at_block(block, callback, it.body.id);
    watch_stack_copies(block, it.body.stack_writes | it.tail.stack_writes);
    if (it.last)
        call_at_instruction(it.last, on_last_instruction, it.tail.id << 2 | it.tail.stack_writes);
    watch_tail(it.last);
}

EXPORTED int qemu_plugin_install(uint64_t id, const struct qemu_info *info, int count, char **given)
{
    meet_qemu(id, info, count, given);
    if (plugin_option("replay=")) {
        install_replay(plugin_number("replay=", -1));
        return 0;
    }
    long arena_id = plugin_number("arena=", -1), guest_index = plugin_number("guest=", 0);
    record_accesses = plugin_number("mem=", false);
    if (qemu.is_system ? !arena_attach(arena_id, guest_index) : !take_over())
        give_up("the plugin cannot reach its controller: start it with `emutrace run`");
    if (qemu.is_system) {
        install_in_machine();
    } else if (reach_arena(arena_id, guest_index)) { /* Else the controller died during an exec. */
        static struct qemu_events wanted = {
            .translate = on_translation, .exit = process_end, .block_left = on_block_left,
            .syscall = on_syscall, .syscall_return = on_syscall_return, .pause = on_pause,
            .death = on_death};
        install_repairs();
        watch_execs();
        seed_randomness();
        if (keeps_inputs) {
            wanted.made_call = record_made_call;
            wanted.block_left = record_block_left;
            wanted.death = record_death;
            install_recording();
        }
        install_scheduler(&wanted);
        subscribe(&wanted);
    }
    return 0;
}
