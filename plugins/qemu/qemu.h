/* All that the rest of the plugin gets from QEMU. Much of it lies outside QEMU's plugin API, and
 * every such step is taken in this folder.
 *
 * Each is checked at start-up, or at its first use. If the recording would be wrong without it, a
 * failed check ends QEMU with a one-line error. Otherwise the caller is told, and says so in the
 * recording. */
#pragma once

#include "api.h"
#include "stream.h"

/* ---- api.c: the plugin API, whatever its version ---- */

enum { MAX_INSTRUCTION_BYTES = 16 };

struct call;

struct qemu_events {
    void (*translate)(struct qemu_block *);
    void (*exit)(void);
    /* The registers stand at the instruction that did not finish: one that faulted, stored into
     * running code or must be retried. In user mode it may also be a syscall. */
    void (*block_left)(enum left);

    /* In user mode. */
    void (*syscall)(int64_t number, const uint64_t arguments[6]);
    void (*syscall_return)(int64_t number, int64_t result);
    /* Between those two, or alone for an extra call: what QEMU really did. It may be NULL. */
    void (*made_call)(const struct call *);
    void (*pause)(bool has_delivered); /* before and after QEMU delivers any signals */
    void (*death)(int signal);         /* on the thread that took it */

    /* In system mode. Between the two, nothing but a trap moves the vCPUs of this thread. */
    void (*before_traps)(void), (*after_traps)(void);
};

extern struct qemu_info qemu;

/* First of all. It answers the controller's probe, and refuses an API past NEWEST_API. */
void meet_qemu(uint64_t id, const struct qemu_info *, int option_count, char **options);
/* While the plugin is being installed: what follows "name=" in its options. */
const char *plugin_option(const char *name); /* or NULL */
long plugin_number(const char *name, long fallback);

void subscribe(const struct qemu_events *);
/* Drops all translations when the vCPUs next rest, and then calls back. */
void translate_again(void (*then)(void));

void call_at_block(struct qemu_block *, run_callback *, uintptr_t data);
void call_at_instruction(struct qemu_instruction *, run_callback *, uintptr_t data);
struct qemu_instruction *last_instruction(const struct qemu_block *);
uint64_t block_address(const struct qemu_block *);
size_t copy_instruction(const struct qemu_instruction *, uint8_t bytes[MAX_INSTRUCTION_BYTES]);
uint32_t verdict_on_last(const struct qemu_block *, const struct pattern *);
/* The whole page in which an instruction starts, or NULL if that is no RAM. */
const uint8_t *page_of_instruction(const struct qemu_instruction *);

/* ---- registers.c: the guest's registers, on any QEMU and at the price of one load ----
 *
 * The API has none before QEMU 9.0, and never at the moment of a fault. But translated code keeps
 * the address of the vCPU's register file in a fixed host register, and the file is up to date
 * between blocks. A general register is named by its distance from the stack pointer.
 *
 * `registers_of_caller` gives that address in a callback of translated code, or in what is inlined
 * there. The guess is quicker, and is either right or no register file at all. */

#define HOST_REGISTER(read) ({ void *it; __asm__ volatile(read : "=r"(it) : : "memory"); it; })

#if defined(__x86_64__)
/* The register is rbp. Asking for the frame's address makes any compiler, with any flags, build a
 * frame, and the first word of a frame is the caller's rbp. GCC builds it only on that path. */
#define registers_of_caller() (*(void **)__builtin_frame_address(0))
#elif defined(__aarch64__)
#ifndef __clang__ /* It can't reserve this register. */
register void *reserved_for_qemu __asm__("x19");
#endif
#define registers_of_caller() HOST_REGISTER("mov %0, x19")
#else
#define registers_of_caller() NULL
#endif

#if defined(__x86_64__) && !defined(__clang__)
#define guess_registers_of_caller() HOST_REGISTER("mov %%rbp, %0")
#else
#define guess_registers_of_caller() registers_of_caller()
#endif

/* Before a thread's first block, in user mode. It leaves self.registers NULL if a check fails. */
void find_registers(void *file);
/* Before a vCPU's first block, which is at this address, in system mode. */
void find_machine_registers(void *file, uint64_t address);

uint64_t guest_register(ptrdiff_t from_sp); /* With self.narrow, that of the 32-bit program. */
uint64_t register_in(const void *file, ptrdiff_t from_sp);
void set_guest_register(ptrdiff_t from_sp, uint64_t value);
void set_guest_pc(uint64_t address);
struct place place_in(const void *file);
struct syscall_entry syscall_in_registers(void);
void *general_registers(void);
uint64_t offset_of_pc(void);
/* Before the first block: for each 64-bit word of the file, whether it is a pointer of QEMU's. */
bool *find_qemus_words(void);
uint64_t *blank_register_file(const bool *is_qemus); /* A copy that has only those. */

static inline uint64_t guest_sp(void)
{
    return register_in(self.registers, 0);
}

/* In system mode, as 64-bit code sees it. */
static inline uint64_t pc_in(const void *file)
{
    extern ptrdiff_t pc_offset __attribute__((visibility("hidden")));
    return *(const uint64_t *)((const char *)file + pc_offset);
}

/* In system mode: whether 32-bit code that has registers of its own is running. */
bool has_narrow_registers(const void *file);
uint32_t narrow_register(ptrdiff_t from_sp);

/* While a block is translated: which of two instruction sets it is in, 0 or 1. */
enum { UNKNOWN_SET = -1 };
unsigned instruction_set_in_use(int set_if_known);

/* ---- vcpu.c: stopping a vCPU, in user mode ----
 *
 * A pause is the moment at which QEMU delivers signals. The vCPU is then outside QEMU's loop, so
 * it may wait there, and its register file is all of its state. */

/* Before the process's first block, and before any of the rest is used. */
void find_vcpu_controls(void);
extern size_t register_file_bytes;
/* After the block that is running, or else at once. Each new thread starts with one. */
void request_pause(void);
void withdraw_pause(void);
void forget_signals(void); /* In a pause of a replay: QEMU is to deliver none of those it has. */
/* In a pause: the next block is to have at most so many instructions. 0 is no limit. */
void limit_next_block(unsigned instructions);
/* From a block's first callback: starts it again, with that limit. */
_Noreturn void leave_block(uint64_t address, unsigned instructions);
/* What an IT instruction of Thumb says about the next ones. Take it at a block's translation: its
 * callback comes too late to see it, and leaving the block would lose it. */
uint32_t pending_conditions(void);
void restore_conditions(uint32_t);
void watch_thread_exits(void (*)(void));
void watch_advice(void (*)(void *start, size_t size, int advice)); /* that the host has taken */
int advise(void *start, size_t size, int advice);                 /* madvise, which tells of it */

/* ---- clocks.c: a guest's time, in user mode ---- */

void replace_clocks(int (*read)(clockid_t, struct timespec *));

struct timer_functions {
    /* It is given ITIMER_REAL's calls. If it returns false, the host takes the call. */
    bool (*exchange_alarm)(const struct itimerspec *new, struct itimerspec *old);
    /* The rest stand for timerfd_create, and so on. */
    int (*create_file)(int clock, int flags);
    int (*set_file)(int, int flags, const struct itimerspec *new, struct itimerspec *old);
    int (*get_file)(int, struct itimerspec *);
    int (*create)(clockid_t, struct sigevent *, timer_t *);
    int (*set)(timer_t, int flags, const struct itimerspec *new, struct itimerspec *old);
    int (*get)(timer_t, struct itimerspec *);
    int (*delete)(timer_t);
};
void replace_timers(struct timer_functions);
/* The thread's syscall then fails with EINTR, and the guest gets no signal. */
void allow_interruptions(void);
void interrupt_thread(pid_t pid, pid_t tid);

/* ---- x86.c: more of x86's register file ---- */

enum { SET_64, SET_32, SET_16 };
/* The instruction set of a machine's vCPU, or UNKNOWN_SET unless it stands at that address. */
int x86_instruction_set(const void *file, uint64_t address);

/* Each search comes before a program's first block. If it fails, don't use the function below. */
bool find_x86_state(void);
void reset_x86_state(void); /* the direction flag, and the floating-point unit */

struct x87 {
    uint32_t top;
    uint16_t status, control;
    uint8_t tags[8], padding_and_stack[12 + 8 * 16];
};
struct float_unit {
    struct x87 *x87;
    uint32_t *sse_control;
    uint16_t *sse_events; /* from bit 0: invalid, division by zero, overflow, underflow, inexact */
    uint8_t (*vectors)[64];
};
bool find_float_unit(void); /* after find_x86_state */
struct float_unit float_unit(void);
/* A marked thread, and those that it starts, get translations of their own. */
void mark_x86_thread(void);
bool is_x86_thread_marked(void);

enum { ES, CS, SS, DS, FS, GS, LDT, TR, GDT, IDT };
struct segment {
    uint32_t selector, base, limit, flags;
};
bool find_i386_segments(void);
struct segment *i386_segments(void);
uint64_t x86_segment_base(unsigned segment); /* for either width */

/* ---- guest_memory.c: a guest's pointers may be wild, so nothing here can fault ---- */

/* Each returns how many bytes it could copy. */
size_t guest_read(uint64_t address, void *buffer, size_t size);
/* In user mode, it also stops at a page from which QEMU has translated code. */
size_t guest_write(uint64_t address, const void *buffer, size_t size);

extern void (*after_guest_write)(uint64_t address, uint64_t size); /* if it is set */

/* A number of `size` bytes, in the guest's byte order. It reads as 0 if it is unreadable. */
uint64_t guest_number(uint64_t address, size_t size);
bool guest_put(uint64_t address, uint64_t value, size_t size);
/* The `index`th pointer-sized word of an array; likewise. */
uint64_t guest_word(uint64_t array, size_t index);
bool read_guest_word(uint64_t array, size_t index, uint64_t *value);
/* The length without the NUL, `limit` if there was none so far, or -1 if it is unreadable. */
ssize_t guest_string(uint64_t address, char *buffer, size_t limit);
/* Drops the sign extension that QEMU gives a 32-bit guest's registers. */
uint64_t guest_unsigned(uint64_t value);

/* In user mode: a fault at an address for which this holds is reported as one in no mapping. */
void hide_mappings(bool (*is_hidden)(uint64_t address));

/* In user mode, for the kernel, or for memory that is known to be there. */
static inline void *host_address(uint64_t address)
{
    extern uintptr_t guest_base;
    return (void *)(guest_base + address);
}

/* ---- machine.c: vCPUs and their memory, in system mode ---- */

/* False if this QEMU lets us read no memory. */
bool open_machine(void);
/* QEMU's own count of instructions, which may be read between blocks. NULL if not exported. */
typedef int64_t icount_reader(void);
icount_reader *find_icount_reader(void);
/* Gives QEMU's own object for self.cpu, and corrects the index; or gives NULL. */
void *find_cpu(const void *registers, unsigned *index);
/* Just after an access. False if there is no way to tell. */
bool value_of_access(uint32_t access, uint64_t address, size_t size, uint64_t value[2]);
/* QEMU 7.2 leaves the callbacks of a block's last instruction armed. It would blame it for what a
 * trap pushes, and crash if its translation has been dropped by then. */
void disarm_accesses(void *cpu);

/* ---- exits.c: the events at which QEMU takes control from the guest ---- */

bool is_delivering_signals(void);
/* By a thread's host mask: QEMU has caught a signal for the guest, and has yet to deliver it. */
bool signal_is_waiting(uint64_t mask);

/* From a callback of an x86 program: goes back to the start of the instruction at `address`, whose
 * own callback had the return address `host_code`. There it takes the exception, or carries on in
 * a new block. The registers are right only just after an instruction that calls a helper. */
enum x86_exception { X86_DIVIDE_ERROR = 0, X86_PAGE_FAULT = 14, X86_NO_EXCEPTION = 0x10000 };
_Noreturn void leave_x86_block(void *host_code, uint64_t address, enum x86_exception);

/* ---- interception.c: changes a guest's syscalls, in user mode ---- */

struct call {
    const char *name; /* as given to `intercept` */
    int64_t number;
    uint64_t arguments[6];
    int64_t result;  /* as the kernel gives it: an error is its negative number */
    bool is_skipped; /* `result` stands, whatever QEMU is given to do */
    bool is_extra;   /* QEMU makes the changed call unseen, and the guest's own comes up again */
    bool is_refused; /* by QEMU, which did not ask the kernel */
};

static inline bool is_call_of(const struct call *call, const char *name)
{
    return strcmp(call->name, name) == 0;
}

typedef void interceptor(struct call *);

/* Call it before the guest starts. Spaces part the names, and one that this architecture lacks is
 * ignored. NULL stands for every syscall, and acts around the others. Either function may be NULL.
 *
 * `before` may change the number and arguments, or skip the call. It must not wait for another
 * thread, since QEMU takes this one to be running.
 * `after` gets the guest's own number and arguments, and may change the result or wait. It runs in
 * both sides of a fork, and also for RESULT_RESTART and RESULT_SIGRETURN, which are final. */
void intercept(const char *names, interceptor *before, interceptor *after);
void skip_call(struct call *, int64_t result);
bool call_is_skipped(void); /* the one that this thread is in */
/* The guest's number for a syscall, or -1. */
int64_t syscall_number(const char *name);
/* If self.is_unsettled: before the guest's next block, or a signal frame, sees the registers.
 * True if that block only repeats the instruction, after an extra call. */
bool settle_syscall(void);

/* ---- start_up.c: what QEMU starts the guest with ---- */

/* The word after one of QEMU's own options, or NULL. */
char *qemu_argument(const char *option);
/* QEMU is to load an open file, or else the one that it was told of. `given` goes in AT_EXECFN, and
 * `real` in /proc/self/exe. Gives the descriptor, which lasts until QEMU has loaded it. */
int give_program(int file, const char *given, const char *real);
/* Before the first block, and later: what QEMU opens for /proc/self/exe. */
void open_program_as(const char *path);
void give_environment(char *const *entries);

/* ---- loader.c: what QEMU maps without a guest's syscall ---- */

struct load {
    uint64_t start, size, offset;
    int file; /* a descriptor for the caller to close, or -1 for anonymous memory */
    bool is_writable;
    bool is_mapped; /* What is read may go to QEMU's own memory. */
};

/* At the first translation. The list ends in one without a size. */
const struct load *loaded_parts(void);
/* The host's address of the first mapping of the program's file, or 0. */
uintptr_t program_mapping(void);
/* Takes over QEMU's search for a guest's absolute path under its -L. */
bool redirect_paths(const char *(*find)(const char *path));
/* Before QEMU loads the program. Gives the size that its stack will have, under this limit. */
uint64_t keep_room_below_stack(uint64_t room, uint64_t limit);
/* Before the first block: where that stack starts, past its guard page, and where the room does. */
bool find_first_stack(uint64_t *start, uint64_t *room_start);

/* ---- page_table.c: QEMU 7.2's list of the guest's pages ---- */

/* False if this QEMU needs it, and it failed. */
bool allow_large_mappings(void);
bool can_place_mappings(void);
void place_mappings_from(uint64_t base);

/* ---- fault_address.c ---- */

/* While QEMU delivers the signal of a fault. False if that names no address. */
bool find_fault_address(int signal, uint64_t *address);

/* ---- crashes.c. Each is false if this QEMU does not allow it ---- */

/* QEMU says nothing of a guest's crash, and writes the core to the descriptor that it gets. */
bool redirect_cores(int (*create_core)(void));
bool watch_own_crashes(void (*tell)(const char *where, const char *what));

/* ---- gdb_stub.c: QEMU's own, if it was started with -g ---- */

struct gdb_client {
    const char *(*next_packet)(size_t *size);
    void (*take_reply)(const char *packet, size_t size);
};

void join_gdb_stub(const struct gdb_client *); /* while the plugin is being installed */
void stop_in_gdb_stub(void);                   /* in a pause, and for good */

/* ---- helper_thread.c ---- */

/* Ends QEMU's own thread. False unless that leaves the process with a single one. */
bool end_helper_thread(void);
