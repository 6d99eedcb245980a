/* What a whole machine adds to a stream of blocks.
 *
 * While tracing is off, only syscall instructions and hooks have callbacks. */
#pragma once

#include "common/common.h"

enum { TASK_NAME_BYTES = 16 };

struct kernel_task {
    uint64_t address; /* of its task_struct */
    struct kernel_task *next;
    uint32_t process_image, pid, tid;
    uint32_t born;    /* the period in which it was made */
    char name[TASK_NAME_BYTES]; /* as last announced */
    struct environment *environment, *given_to_exec; /* with --mem; a child shares the first */
    bool is_announced, is_dead, was_killed, has_made_syscall;
    uint32_t signal;      /* the last that was sent to it */
    uint64_t signal_rank; /* among a process's threads, the highest took the fatal signal */
    bool is_bystander;    /* another took it */
    bool is_narrow;  /* it runs a 32-bit program */
    bool is_kernels; /* the kernel made it for itself, so it reaches user mode only by an exec */
    struct {
        uint32_t period; /* 0 outside a syscall */
        uint32_t number, missed_captures;
        uint64_t arguments[6];
        uint64_t instruction, sp;
        bool is_narrow;
        bool shares_stack; /* a child would go on in the caller's frames */
        bool reads_private; /* a file that others can't read, or a pipe that was fed from one */
        bool passes_private;
        uint32_t role;
        uint64_t pipe; /* the first that it uses */
    } syscall;
};

struct vcpu {
    void *registers;
    void *cpu;          /* as in struct stream */
    const void *thread; /* the host thread that runs it */
    struct kernel_task *task, idle;
    struct place before_traps;
    uint64_t reset_pc; /* UINT64_MAX if its start was not seen */
    uint32_t period; /* the last in which it ran */
    bool in_user, was_in_user;
};

/* An instruction that has begun, and whose outcome shows only when the registers are next whole. */
enum unsettled { SETTLED, MAKING_SYSCALL, MAKING_NARROW_SYSCALL, RETURNING };

struct vcpu_thread {
    struct vcpu *vcpu;
    uint64_t instruction;
    uint8_t unsettled;
    uint32_t period;
};

extern THREAD_LOCAL struct vcpu_thread here;
extern const struct kernel *kernel;
extern bool is_tracing;
extern uint32_t period; /* counts the times that tracing was turned on or off, from 1 */

static inline bool is_kernel_address(uint64_t address)
{
    return address >> 63;
}

/* control.c: installing, and turning tracing on and off */
void install_in_machine(void);
/* Turns tracing on or off when the vCPUs next rest, if `wants_tracing` says so. */
void follow_wish(void);
void write_message(const char *text);
/* At once, so that the run ends at the same instruction every time. Only between blocks. */
_Noreturn void end_qemu(void);

/* blocks.c: the callback per block, and translation */
void on_system_translation(struct qemu_block *);

/* pages.c: telling the controller whose code a page holds, before a block is described */
void note_page_of(struct qemu_block *);

/* vcpus.c: telling vCPUs apart */
extern struct vcpu vcpus[MAX_CPUS];
extern _Atomic unsigned vcpu_count;
struct vcpu *find_vcpu(unsigned index, void *registers);
/* The number of the instruction set in which a block is about to be translated. */
unsigned instruction_set_at(uint64_t address);

#define FOR_EACH_OWN_VCPU(each)                                        \
    for (struct vcpu *each = vcpus; each < vcpus + vcpu_count; each++) \
        if (each->thread == &here)

/* traps.c: exceptions, interrupts, and the returns from them */
void on_machine_block_left(enum left);
void before_traps(void);
void after_traps(void);
void watch_last_instruction(struct qemu_block *);
/* Between blocks: makes this the vCPU that the stream speaks of, and records what is still open. */
void enter_vcpu(unsigned index, void *registers);
void write_task(void);

/* syscalls.c: Linux's syscalls, and those by which a guest talks to us */
void set_feed(int descriptor);
enum syscall_way { WIDE_SYSCALL, NARROW_SYSCALL, FAST_NARROW_SYSCALL };
void begin_syscall(uint64_t instruction, uint64_t sp, enum syscall_way);
/* For a return to user mode. False if it was the start of a new program. */
bool end_syscall(struct resume *, unsigned *detail);

/* confinement.c: for a guest that may be a stranger's */
void confine_when_told(int socket);

/* icount.c: QEMU's own count of instructions, for a debugger */
void count_at_traps(void);
void note_start_of_tracing(void);
void write_icount_after_trap(void);

/* narrow.c: 32-bit programs */
bool is_narrow_stack(uint64_t sp); /* that of a new program */
bool is_narrow_code(uint64_t address);
bool is_fast_narrow_syscall(uint64_t instruction);
uint32_t narrow_number_to_record(uint32_t number);

/* hooks.c: the kernel functions that switch, wake, make and end tasks */
void watch_hook(struct qemu_block *, uint64_t address, bool after_block);
uint64_t follow_field(const struct field *, uint64_t value);

/* files.c: the kernel functions that read files, with their first two arguments */
void on_file(const struct hook *, uint64_t first, uint64_t second);
bool reads_private(const struct kernel_task *);

/* variables.c: the program's environment */
off_t read_variables(int feed); /* gives where the rest of the feed starts */
bool fill_variables(uint64_t environment); /* false if that exec was not yet the one */

/* tasks.c: the table of tasks */
struct kernel_task *find_task(uint64_t address);
struct kernel_task *add_child(uint64_t address);
/* For a task that exits by a signal. The first to ask settles it for its whole process. */
bool took_signal(struct kernel_task *, uint32_t signal);
void remove_task(struct kernel_task *);
void announce_task(struct kernel_task *);
void start_program(uint64_t sp);
