/* Decides what each event of a thread means for its turn and for the log. */
#include <linux/magic.h>
#include <sys/statfs.h>

#include "record.h"
#include "user/repairs/repairs.h"
#include "user/user.h"

enum { KEEPS_TURN = 1, SETS_REGISTERS = 2, IS_FUTEX = 4, IS_IPC = 8, IS_CLONE = 16 };
enum { SETS_SEGMENTS = 32, LEAVES = 64, IS_KILL = 128, TRANSFERS = 256, FILLS_BUFFER = 512 };

static uint16_t traits[GUEST_SYSCALLS];
static int64_t set_tls; /* Arm's has a number past the others. */

static THREAD_LOCAL bool owes_registers;

static unsigned traits_of(int64_t number)
{
    return (uint64_t)number < GUEST_SYSCALLS ? traits[number]
           : number == set_tls               ? KEEPS_TURN | SETS_REGISTERS
                                             : 0;
}

static void mark(unsigned trait, const char *names)
{
    char *copy = strdup(names), *rest = copy;
    for (char *name; (name = strsep(&rest, " "));)
        if ((uint64_t)syscall_number(name) < GUEST_SYSCALLS)
            traits[syscall_number(name)] |= trait;
    free(copy);
}

/* They are whole only in a pause. */
static void owe_registers(void)
{
    owes_registers = true;
    request_pause();
}

/* QEMU has cleared the thread's id by now, which tells a joining thread that it is gone. */
static void on_thread_exit(void)
{
    log_store(word_cleared_at_exit(), sizeof(pid_t));
    log_op((struct op){OP_THREAD_END, .object = self.slot->tid}, NULL);
    give_turn();
}

void install_recording(void)
{
    /* These change what other threads see, or never block. */
    mark(KEEPS_TURN, "mmap mmap2 munmap mprotect mremap brk madvise shmat shmdt clone clone3 fork "
                     "vfork execve execveat exit exit_group sigaction rt_sigaction sigprocmask "
                     "rt_sigprocmask sigaltstack set_tid_address set_robust_list getpid gettid "
                     "getppid getuid geteuid getgid getegid time gettimeofday clock_gettime "
                     "clock_gettime64 getrusage getcpu prlimit64 setrlimit getrlimit ugetrlimit");
    mark(KEEPS_TURN | SETS_REGISTERS,
         "sigreturn rt_sigreturn arch_prctl set_thread_area modify_ldt prctl");
    mark(SETS_SEGMENTS, "set_thread_area modify_ldt");
    mark(IS_FUTEX, "futex futex_time64");
    mark(IS_IPC, "ipc");
    mark(IS_CLONE, "clone");
    mark(IS_KILL, "kill");
    mark(FILLS_BUFFER, "read pread64 recv recvfrom");
    mark(TRANSFERS, "read readv pread64 preadv recv recvfrom recvmsg write writev pwrite64 pwritev");
    mark(LEAVES, "execve execveat exit_group");
    set_tls = syscall_number("set_tls");
    watch_mappings();
    watch_outputs();
    watch_thread_exits(on_thread_exit);
}

/* An i386 thread loads its segments from a table in memory, which QEMU fills. */
static void log_segments(bool is_new)
{
    if (!(guest->traits & TRAIT_SEGMENTS))
        return;
    for (int each = LDT; each <= GDT; each += GDT - LDT) {
        struct segment table = i386_segments()[each];
        if (table.base && (is_new || each == LDT))
            log_qemus_table(table.base / PAGE * PAGE, table.base % PAGE + table.limit + 1);
        else if (table.base)
            log_memory(table.base, table.limit + 1);
    }
}

void record_process(void)
{
    find_vcpu_controls();
    after_guest_write = log_memory;
    log_layout();
    log_loaded_parts();
    owe_registers();
    /* Where flags are kept in another form while blocks run, the first must wait for that pause. */
    self.paused = true;
    self.paused_sp = guest_sp();
    leave_block(place_in(self.registers).pc, 0);
}

void record_thread(void)
{
    thread_begin();
    self.paused = owes_registers = true;
    self.paused_sp = guest_sp();
    take_turn();
    log_segments(true);
}

void record_fork(void)
{
    turns_after_fork();
    forget_readings();
    owe_registers();
}

void record_block_left(enum left how)
{
    on_block_left(how);
    if (how == LEFT_UNFINISHED)
        log_partial_stores();
}

void record_death(int signal)
{
    on_death(signal);
    leave_sharers();
}

void record_pause(bool has_delivered)
{
    if (has_delivered)
        return log_delivery();
    if (!is_delivering_signals())
        return;
    log_counter();
    if (owes_registers)
        log_registers();
    owes_registers = false;
    pass_turn_if_due();
    before_delivery();
}

/* The kernel marks such a lock as awaited while its owner runs, unless that is done already. */
static void mark_as_awaited(uint64_t lock)
{
    uint32_t word = guest_number(lock, sizeof word);
    if (word & FUTEX_TID_MASK && (word & FUTEX_TID_MASK) != self.slot->tid)
        guest_put(lock, word | FUTEX_WAITERS, sizeof word);
}

static bool futex_may_block(const uint64_t arguments[6])
{
    switch (arguments[1] & FUTEX_CMD_MASK) {
    case FUTEX_LOCK_PI:
        if (!(guest_number(arguments[0], sizeof(uint32_t)) & FUTEX_TID_MASK))
            return false;
        mark_as_awaited(arguments[0]);
        hold_back_others(); /* If it came late, the kernel would change the lock in their turn. */
        return true;
    case FUTEX_WAKE_OP: case FUTEX_UNLOCK_PI: case FUTEX_TRYLOCK_PI: case FUTEX_CMP_REQUEUE_PI:
    case FUTEX_WAKE: case FUTEX_WAKE_BITSET: case FUTEX_REQUEUE: case FUTEX_CMP_REQUEUE:
        return false;
    }
    return true;
}

/* A sharer that is stopped in its turn would hold up all the others. */
static bool stops_another(const uint64_t arguments[6])
{
    return arguments[1] == SIGSTOP && (pid_t)arguments[0] > 0 && (pid_t)arguments[0] != getpid();
}

/* Files without a size, as in /proc, may block, and another thread may be a file's server. */
static bool never_blocks(int descriptor)
{
    struct stat file;
    struct statfs volume;
    if (fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode))
        return file.st_size && !fstatfs(descriptor, &volume) && volume.f_type != FUSE_SUPER_MAGIC;
    return fcntl(descriptor, F_GETFL) & O_NONBLOCK;
}

void record_syscall(int64_t number, const uint64_t arguments[6])
{
    unsigned it = traits_of(number);
    withdraw_pause(); /* QEMU would take it for a signal, and make the call again. */
    uint64_t flags = arguments[guest->traits & TRAIT_CLONE_STACK_FIRST ? 1 : 0];
    if (it & IS_CLONE && (flags & (CLONE_VM | CLONE_VFORK)) == CLONE_VM)
        expect_threads();
    bool is_quick = it & TRANSFERS && takes_turns() && never_blocks(arguments[0]);
    if (is_quick) /* The others run first, and never see its buffer before that is logged. */
        give_turn(), take_turn();
    bool keeps_turn = before_output(number, arguments) || is_quick || it & KEEPS_TURN ||
                      (it & IS_FUTEX && !futex_may_block(arguments)) ||
                      (it & IS_KILL && stops_another(arguments)) ||
                      (it & IS_IPC && (uint16_t)(arguments[0] - IPC_ATTACH) <= 1);
    if (!keeps_turn && it & FILLS_BUFFER && arguments[2])
        begin_reading(arguments[1], arguments[2]);
    if (!keeps_turn)
        give_turn();
    else if (it & LEAVES)
        leave_sharers();
}

void record_made_call(const struct call *call)
{
    take_turn();
    if (self.traced)
        log_mapping_call(call);
}

void record_result(int64_t number, const uint64_t arguments[6], int64_t result)
{
    end_reading();
    if (!is_error(result))
        log_output(result);
    /* The kernel marks a robust mutex whose owner has died, and then wakes its waiters. */
    if (traits_of(number) & IS_FUTEX && !result && is_sharing() &&
        guest_number(arguments[0], sizeof(uint32_t)) & FUTEX_OWNER_DIED)
        log_memory(arguments[0], sizeof(uint32_t));
    if (traits_of(number) & SETS_SEGMENTS || owes_registers)
        log_segments(false);
    if (traits_of(number) & SETS_REGISTERS || result == RESULT_RESTART ||
        result == RESULT_SIGRETURN)
        owe_registers();
    else
        sample_next(0); /* Its turn may have been due. */
}
