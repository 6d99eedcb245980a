/* Callbacks on the first instruction of the kernel functions that the controller has named. */
#include "system.h"

enum { SIGNAL_OF_EXIT = 0x7f };

static uint64_t argument(unsigned index)
{
    return guest_register(machine->call_registers[index % 2]);
}

static uint32_t state_of(uint64_t task)
{
    return kernel->task_state ? guest_number(task + kernel->task_state, 4) : UINT32_MAX;
}

/* The next task gets the switch routine's block: it is parked in a call of that very function. */
static void on_switch(uint64_t from, uint64_t to)
{
    struct kernel_task *old = find_task(from), *next = find_task(to);
    if (next == here.vcpu->task && next != &here.vcpu->idle)
        return; /* QEMU has begun the block again. */
    here.vcpu->task = next;
    if (is_tracing) {
        uint32_t state = state_of(from);
        announce_task(old);
        write_stamp(0);
        write_event(REC_SWITCH, old->is_dead * SWITCH_ENDS | old->was_killed * SWITCH_BY_SIGNAL,
                    &state, sizeof state);
        write_task();
    }
    if (old->is_dead && old != &here.vcpu->idle)
        remove_task(old);
}

static void write_wake(struct kernel_task *task, unsigned detail)
{
    announce_task(task);
    write_event(REC_WAKE, detail, &(struct wake){task->process_image, task->tid},
                sizeof(struct wake));
    write_stamp(0);
}

static void on_exit_of_task(uint64_t status)
{
    struct kernel_task *task = here.vcpu->task;
    uint32_t signal = status & SIGNAL_OF_EXIT;
    task->was_killed = signal && took_signal(task, signal);
    if (signal)
        write_text_note(REC_DEATH, signal, task->process_image, "", 0);
}

/* The thread that dumps core took the signal, even if it was sent to another. */
static void on_signal(struct kernel_task *task, uint32_t signal, bool dumps_core)
{
    static _Atomic uint64_t sent;
    if (task->signal_rank != UINT64_MAX) {
        task->signal = signal;
        task->signal_rank = dumps_core ? UINT64_MAX : ++sent;
    }
}

static void on_core_dump(uint64_t info)
{
    enum { CODE_AT = 8, ADDRESS_AT = 16 };
    uint32_t signal = guest_number(info, 4), code = guest_number(info + CODE_AT, 4);
    uint64_t address = guest_number(info + ADDRESS_AT, 8);
    on_signal(here.vcpu->task, signal, true);
    if ((signal == SIGSEGV || signal == SIGBUS) && code > 0 && code < SI_KERNEL)
        write_text_note(REC_FAULT, 0, here.vcpu->task->process_image, &address, sizeof address);
}

uint64_t follow_field(const struct field *field, uint64_t value)
{
    for (int step = 0; step < field->steps && step < FIELD_STEPS && value; step++)
        value = guest_number(value + field->offsets[step],
                            step + 1 == field->steps ? field->size : guest->word_size);
    return value;
}

static void write_probe(const struct hook *hook)
{
    struct probe_values found = {{0}};
    for (int i = 0; i < PROBE_VALUES && hook->fields[i].size; i++)
        found.values[i] = follow_field(&hook->fields[i], argument(hook->fields[i].argument));
    write_event(REC_PROBE, hook - kernel->hooks, &found, sizeof found);
}

static void on_hook(unsigned vcpu, void *data)
{
    const struct hook *hook = data;
    enter_vcpu(vcpu, registers_of_caller());
    switch ((enum hook_role)hook->role) {
    case HOOK_SWITCH:
        return on_switch(argument(0), argument(1));
    case HOOK_WAKE:
        if (state_of(argument(0)) & argument(1))
            write_wake(find_task(argument(0)), 0);
        return;
    case HOOK_NEW: {
        struct kernel_task *child = add_child(argument(0));
        if (is_tracing)
            write_wake(child, WAKE_IS_NEW);
        return;
    }
    case HOOK_EXIT:
        return on_exit_of_task(argument(0));
    case HOOK_SIGNAL:
        return on_signal(find_task(argument(1)), argument(0), false);
    case HOOK_DUMP:
        return on_core_dump(argument(0));
    case HOOK_DEAD:
        here.vcpu->task->is_dead = true;
        return;
    case HOOK_PROBE:
        return write_probe(hook);
    case HOOK_READ:
    case HOOK_TRUNCATE:
    case HOOK_PIPE:
    case HOOK_PIPE_WRITE:
        return on_file(hook, argument(0), argument(1));
    case HOOK_PANIC:
        return;
    }
}

/* What follows would only bury the stacks under the kernel's own report. */
static void on_panic(UNUSED unsigned vcpu, UNUSED void *data)
{
    write_message("panic");
    arena->system.wants_tracing = false;
    follow_wish();
}

void watch_hook(struct qemu_block *block, uint64_t address, bool after_block)
{
    if (kernel->state != KERNEL_FOUND || !is_kernel_address(address))
        return;
    for (size_t i = 0; i < kernel->hook_count && i < KERNEL_HOOKS; i++) {
        const struct hook *hook = &kernel->hooks[i];
        bool only_records = hook->role == HOOK_WAKE || hook->role == HOOK_PROBE;
        if (hook->address == address && (hook->role == HOOK_PANIC) == after_block &&
            (is_tracing || !only_records))
            call_at_block(block, after_block ? on_panic : on_hook, (uintptr_t)hook);
    }
}
