/* Follows each vCPU through exceptions and interrupts, on any QEMU and with no help from the guest.
 *
 * We note where the vCPUs are before QEMU may deliver a trap, and look again afterwards. A return
 * from a trap is an instruction; where it led shows when the registers are next whole: at a block,
 * a fault or the next chance of a trap. */
#include "system.h"

enum { SYSCALL_BYTES = 2 }; /* where a syscall jumps */
enum { HOST_CALL_BYTES = 4 };

static THREAD_LOCAL struct {
    bool has_left;      /* a block, since the last chance of a trap */
    bool is_in_syscall; /* the next trap is one */
} watch;

static uint64_t syscall_vector; /* where a syscall jumps to, if it does */

void write_task(void)
{
    struct kernel_task *running = here.vcpu->task;
    announce_task(running);
    const struct guest *its = running->is_narrow ? narrow_guest() : guest;
    struct task task = {running->process_image, running->pid, running->tid, its->return_slot};
    unsigned detail = TASK_HAS_REGISTERS | TASK_IN_SYSTEM | (here.vcpu - vcpus) << TASK_CPU_SHIFT;
    detail |= (running->born != period) * TASK_IS_OLD | here.vcpu->in_user * TASK_IN_USER;
    write_event(REC_TASK, detail, &task, sizeof task);
    write_stamp(STAMP_JOINS);
}

static void write_trap(struct place from, enum trap_kind kind)
{
    struct vcpu *vcpu = here.vcpu;
    write_event(REC_TRAP, kind, &from, sizeof from);
    if (kind == TRAP_INTERRUPT)
        write_stamp(STAMP_JOINS); /* Another CPU may have sent it. */
    vcpu->was_in_user = vcpu->in_user;
    vcpu->in_user = false;
    sample_next(0);
}

/* Whatever the vCPU ran is over, and it starts again as its idle task. */
static void write_reset(struct place from)
{
    struct vcpu *vcpu = here.vcpu;
    struct kernel_task *ended = vcpu->task;
    uint32_t state = 0;
    vcpu->in_user = false;
    if (ended != &vcpu->idle) {
        write_event(REC_SWITCH, SWITCH_ENDS, &state, sizeof state);
        vcpu->task = &vcpu->idle;
        remove_task(ended);
        write_task();
    }
    write_trap(from, TRAP_RESET);
}

static void settle_return(struct place place)
{
    struct vcpu *vcpu = here.vcpu;
    struct resume resume = {place, 0, guest_register(guest->signal_register)};
    /* Firmware beneath the kernel goes back to whichever mode it interrupted. */
    bool is_kernels = is_kernel_address(here.instruction);
    vcpu->in_user = kernel->state == KERNEL_FOUND && !is_kernel_address(place.pc) &&
                    (is_kernels || vcpu->was_in_user);
    vcpu->was_in_user = false;
    unsigned detail = vcpu->in_user ? RESUME_IN_USER : 0;
    if (vcpu->in_user && is_kernels && !end_syscall(&resume, &detail))
        start_program(place.sp);
    if (vcpu->in_user && vcpu->task->is_narrow)
        resume.signal = narrow_register(narrow_guest()->signal_register);
    write_event(REC_RESUME, detail, &resume, sizeof resume);
}

static bool jumps(enum unsettled what)
{
    return what == MAKING_SYSCALL && machine->syscall_jumps;
}

static void settle_call(struct place place, enum unsettled what)
{
    enum syscall_way way = what == MAKING_NARROW_SYSCALL ? NARROW_SYSCALL : WIDE_SYSCALL;
    if (jumps(what) && is_fast_narrow_syscall(here.instruction)) {
        way = FAST_NARROW_SYSCALL;
        here.instruction += SYSCALL_BYTES; /* The kernel acts as if the slow kind had run. */
        if (is_kernel_address(place.sp))   /* after sysenter */
            place.sp = narrow_register(narrow_guest()->abi.argument_registers[5]);
    }
    begin_syscall(here.instruction, place.sp, way);
    watch.is_in_syscall = is_tracing && here.vcpu->in_user;
    if (!jumps(what))
        return;
    if (way == WIDE_SYSCALL)
        syscall_vector = place.pc;
    if (is_tracing)
        write_trap((struct place){here.instruction + SYSCALL_BYTES, place.sp},
                   watch.is_in_syscall ? TRAP_SYSCALL : TRAP_EXCEPTION);
    watch.is_in_syscall = false;
}

/* `place` is where the running vCPU stood after its last instruction. */
static void settle(struct place place)
{
    if (self.sample && is_tracing)
        write_stack_sample(place.sp, place.sp);
    self.sample = 0;
    enum unsettled what = here.unsettled;
    here.unsettled = SETTLED;
    if (what == MAKING_SYSCALL || what == MAKING_NARROW_SYSCALL)
        settle_call(place, what);
    else if (what == RETURNING && is_tracing)
        settle_return(place);
}

static void switch_vcpu(struct vcpu *vcpu, struct place place)
{
    bool goes_on = here.period == period;
    if (vcpu == here.vcpu && goes_on)
        return;
    if (goes_on)
        settle(place_in(self.registers));
    here = (struct vcpu_thread){.vcpu = vcpu, .period = period};
    self.registers = vcpu->registers, self.cpu = vcpu->cpu;
    self.sample = watch.is_in_syscall = 0;
    if (!is_tracing)
        return;
    if (vcpu->period != period)
        vcpu->in_user = kernel->state == KERNEL_FOUND && !is_kernel_address(place.pc) &&
                        vcpu->task != &vcpu->idle;
    stream_open();
    write_stamp(0);
    write_task();
    if (vcpu->period != period)
        write_event(REC_STACK, 0, &(struct stack){.sp = place.sp}, sizeof(struct stack));
    vcpu->period = period;
}

static void adopt_vcpu(unsigned index, void *registers)
{
    bool is_same = here.vcpu && here.vcpu->registers == registers;
    switch_vcpu(is_same ? here.vcpu : find_vcpu(index, registers), place_in(registers));
}

void enter_vcpu(unsigned index, void *registers)
{
    adopt_vcpu(index, registers);
    watch.has_left = false;
    settle(place_in(registers));
    watch.is_in_syscall = false;
}

/* ---- Instructions that cross between modes ---- */

static void begin_instruction(unsigned index, uint64_t address, void *registers,
                              enum unsettled what)
{
    if (what == MAKING_NARROW_SYSCALL && machine->narrow.pc_register &&
        !has_narrow_registers(registers))
        return; /* To Arm's 64-bit code, those bytes mean something else. */
    adopt_vcpu(index, registers);
    here.unsettled = what;
    here.instruction = address;
    sample_next(0);
}

static void on_syscall_instruction(unsigned index, void *address)
{
    begin_instruction(index, (uintptr_t)address, registers_of_caller(), MAKING_SYSCALL);
}

static void on_narrow_syscall_instruction(unsigned index, void *address)
{
    begin_instruction(index, (uintptr_t)address, registers_of_caller(), MAKING_NARROW_SYSCALL);
}

static void on_return_instruction(unsigned index, void *address)
{
    begin_instruction(index, (uintptr_t)address, registers_of_caller(), RETURNING);
}

static void on_syscall_vector(unsigned index, UNUSED void *data)
{
    enter_vcpu(index, registers_of_caller());
}

void watch_last_instruction(struct qemu_block *block)
{
    uint64_t start = block_address(block);
    if (jumps(here.unsettled))
        syscall_vector = start;
    if (start == syscall_vector && start && !is_tracing)
        call_at_block(block, on_syscall_vector, 0);

    run_callback *callback = NULL;
    uint32_t verdict = verdict_on_last(block, machine->traps);
    if (verdict == VERDICT_SYSCALL)
        callback = on_syscall_instruction;
    else if (verdict && is_tracing)
        callback = on_return_instruction;
    else if (is_tracing && narrow_guest() && !is_kernel_address(start) &&
             verdict_on_last(block, narrow_guest()->abi.instructions))
        callback = on_narrow_syscall_instruction;
    struct qemu_instruction *last = last_instruction(block);
    if (callback)
        call_at_instruction(last, callback, qemu_plugin_insn_vaddr(last));
}

/* ---- When QEMU takes control ---- */

void on_machine_block_left(UNUSED enum left how)
{
    if (here.period != period)
        return;
    struct place place = place_in(self.registers);
    if (here.unsettled == RETURNING && place.pc == here.instruction)
        here.unsettled = SETTLED; /* The return itself failed. */
    else if (here.unsettled == RETURNING || jumps(here.unsettled))
        settle(place); /* It was the fetch of the next block that failed. */
    if (is_tracing)
        write_event(REC_LEFT, 0, &place, sizeof place);
    settle(place);
    sample_next(0);
    watch.has_left = true;
}

void before_traps(void)
{
    /* What needs the process's memory must happen while the vCPU is still in its mode. Arm's return
     * gets here when it is only half done, with the program counter still in the kernel. */
    struct place place = place_in(self.registers);
    bool is_back_in_user = here.unsettled == RETURNING && is_kernel_address(here.instruction) &&
                           !is_kernel_address(place.pc);
    bool is_calling = here.unsettled == MAKING_SYSCALL || here.unsettled == MAKING_NARROW_SYSCALL;
    if (here.period == period && (is_back_in_user || is_calling))
        settle(place);
    if (here.period == period && is_tracing && here.vcpu->in_user && self.sample & STACK_SWITCHED)
        write_stack_prints(place.sp);
    FOR_EACH_OWN_VCPU(vcpu) {
        vcpu->before_traps = place_in(vcpu->registers);
        if (record_accesses)
            disarm_accesses(vcpu->cpu);
    }
}

void after_traps(void)
{
    FOR_EACH_OWN_VCPU(vcpu) {
        uint64_t step = place_in(vcpu->registers).pc - vcpu->before_traps.pc;
        bool is_exception = watch.has_left && vcpu == here.vcpu;
        /* QEMU serves a semihosting call itself, and steps over it. */
        if (!is_tracing || !step || (is_exception && step == HOST_CALL_BYTES))
            continue;
        switch_vcpu(vcpu, vcpu->before_traps);
        settle(vcpu->before_traps);
        if (vcpu->before_traps.pc + step == vcpu->reset_pc)
            write_reset(vcpu->before_traps);
        else
            write_trap(vcpu->before_traps, watch.is_in_syscall ? TRAP_SYSCALL
                                          : is_exception      ? TRAP_EXCEPTION
                                                              : TRAP_INTERRUPT);
    }
    watch.has_left = watch.is_in_syscall = false;
    follow_wish();
}
