/* Follows each vCPU through exceptions and interrupts, on any QEMU and with no help from the guest.
 *
 * QEMU delivers a trap while it holds its big lock, and nothing else moves the program counter
 * then. So we note where the vCPUs are when their thread takes a lock, and look again when it lets
 * go. A return from a trap is an instruction; where it led shows when the registers are next whole:
 * at a block, a fault or a lock. */
#undef _FORTIFY_SOURCE /* It would swap siglongjmp for a variant with rules about stacks. */
#include <setjmp.h>

#include "common/instructions.h"
#include "common/stack_prints.h"
#include "common/translation.h"
#include "qemu/imports.h"
#include "qemu/registers.h"
#include "system.h"

enum { SYSCALL_BYTES = 2 }; /* where a syscall jumps */
enum { HOST_CALL_BYTES = 4 };

static __thread struct {
    const pthread_mutex_t *lock; /* the outermost that this thread holds */
    bool has_left;               /* a block, since the last lock */
    bool is_in_syscall;          /* the next trap is one */
} watch __attribute__((tls_model("initial-exec")));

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
    struct resume resume = {place, 0, registers_signal()};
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

static void settle_syscall(struct place place, enum unsettled what)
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
    if (self.sample && is_tracing) {
        struct stack stack = registers_stack();
        stack.sp = place.sp;
        if (self.sample & STACK_SWITCHED)
            write_stack_prints(place.sp);
        write_event(REC_STACK, self.sample, &stack, sizeof stack);
    }
    self.sample = 0;
    enum unsettled what = here.unsettled;
    here.unsettled = SETTLED;
    if (what == MAKING_SYSCALL || what == MAKING_NARROW_SYSCALL)
        settle_syscall(place, what);
    else if (what == RETURNING && is_tracing)
        settle_return(place);
}

static void switch_vcpu(struct vcpu *vcpu, struct place place)
{
    bool goes_on = here.period == period;
    if (vcpu == here.vcpu && goes_on)
        return;
    if (goes_on)
        settle(registers_place(self.registers));
    here = (struct vcpu_thread){.vcpu = vcpu, .period = period};
    self.registers = vcpu->registers;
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
    switch_vcpu(is_same ? here.vcpu : find_vcpu(index, registers), registers_place(registers));
}

void enter_vcpu(unsigned index, void *registers)
{
    adopt_vcpu(index, registers);
    watch.has_left = false;
    settle(registers_place(registers));
    watch.is_in_syscall = false;
}

/* ---- Instructions that cross between modes ---- */

static __attribute__((noinline)) void begin_instruction(unsigned index, uint64_t address,
                                                        void *registers, enum unsettled what)
{
    if (what == MAKING_NARROW_SYSCALL && machine->narrow.pc_register &&
        !registers_narrow(registers))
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
    uint64_t start = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, 0));
    if (jumps(here.unsettled))
        syscall_vector = start;
    if (start == syscall_vector && start && !is_tracing)
        qemu_plugin_register_vcpu_tb_exec_cb(block, on_syscall_vector, CALLBACK_PLAIN, NULL);

    struct qemu_instruction *last =
        qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    size_t size = qemu_plugin_insn_size(last);
    qemu_copy_instruction(last, bytes, size = size < sizeof bytes ? size : sizeof bytes);
    uint32_t verdict = verdict_on(bytes, size, machine->traps);
    if (verdict == VERDICT_SYSCALL || (verdict && is_tracing))
        qemu_plugin_register_vcpu_insn_exec_cb(
            last, verdict == VERDICT_SYSCALL ? on_syscall_instruction : on_return_instruction,
            CALLBACK_PLAIN, (void *)qemu_plugin_insn_vaddr(last));
    else if (is_tracing && narrow_guest() && !is_kernel_address(start) &&
             verdict_on(bytes, size, narrow_guest()->abi.instructions))
        qemu_plugin_register_vcpu_insn_exec_cb(last, on_narrow_syscall_instruction, CALLBACK_PLAIN,
                                               (void *)qemu_plugin_insn_vaddr(last));
}

/* ---- Detours ---- */

static void on_siglongjmp(sigjmp_buf target, int value)
{
    if (here.period == period && leaves_block(target, value) &&
        (const void *)target >= here.vcpu->object) {
        struct place place = registers_place(self.registers);
        if (here.unsettled == RETURNING && place.pc == here.instruction)
            here.unsettled = SETTLED; /* The return itself failed. */
        else if (here.unsettled == RETURNING || jumps(here.unsettled))
            settle(place); /* It was the fetch of the next block that failed. */
        if (is_tracing)
            write_event(REC_LEFT, 0, &place, sizeof place);
        settle(place);
        sample_next(0);
        watch.has_left = true;
        watch.lock = NULL;
    }
    siglongjmp(target, value);
}

#define FOR_EACH_OWN_VCPU(each)                                    \
    for (struct vcpu *each = vcpus; each < vcpus + vcpu_count; each++) \
        if (each->thread == &here)

static void before_lock(void)
{
    /* What needs the process's memory must happen while the vCPU is still in its mode. Arm's return
     * takes the lock when it is only half done, with the program counter still in the kernel. */
    struct place place = registers_place(self.registers);
    bool is_back_in_user = here.unsettled == RETURNING && is_kernel_address(here.instruction) &&
                           !is_kernel_address(place.pc);
    bool is_calling = here.unsettled == MAKING_SYSCALL || here.unsettled == MAKING_NARROW_SYSCALL;
    if (here.period == period && (is_back_in_user || is_calling))
        settle(place);
    FOR_EACH_OWN_VCPU(vcpu) {
        vcpu->before_lock = registers_place(vcpu->registers);
        end_helper_accesses(vcpu);
    }
}

static void after_lock(void)
{
    FOR_EACH_OWN_VCPU(vcpu) {
        uint64_t step = registers_place(vcpu->registers).pc - vcpu->before_lock.pc;
        bool is_exception = watch.has_left && vcpu == here.vcpu;
        /* QEMU serves a semihosting call itself, and steps over it. */
        if (!is_tracing || !step || (is_exception && step == HOST_CALL_BYTES))
            continue;
        switch_vcpu(vcpu, vcpu->before_lock);
        settle(vcpu->before_lock);
        if (vcpu->before_lock.pc + step == vcpu->reset_pc)
            write_reset(vcpu->before_lock);
        else
            write_trap(vcpu->before_lock, watch.is_in_syscall ? TRAP_SYSCALL
                                          : is_exception      ? TRAP_EXCEPTION
                                                              : TRAP_INTERRUPT);
    }
    watch.has_left = watch.is_in_syscall = false;
    follow_wish();
}

static int on_lock(pthread_mutex_t *mutex)
{
    if (here.vcpu && !watch.lock) {
        watch.lock = mutex;
        before_lock();
    }
    return pthread_mutex_lock(mutex);
}

static int on_unlock(pthread_mutex_t *mutex)
{
    int result = pthread_mutex_unlock(mutex);
    if (watch.lock == mutex) {
        watch.lock = (void *)&watch; /* QEMU may take other locks on our behalf. */
        after_lock();
        watch.lock = NULL;
    }
    return result;
}

bool watch_machine(void)
{
    const struct detour detours[] = {{"siglongjmp", on_siglongjmp},
                                     {"pthread_mutex_lock", on_lock},
                                     {"pthread_mutex_unlock", on_unlock}};
    return detours_install(detours, sizeof detours / sizeof *detours);
}
