/* The shared memory of one run. The controller lays it out; every traced process attaches it.
 *
 * It is a System V segment, marked for removal from the start: it needs no descriptor and no room
 * in /dev/shm, survives fork and exec, and vanishes with its last user. */
#pragma once

#include <pthread.h>
#include <time.h>

#include "effects.h"
#include "lifeline.h"
#include "mailbox.h"
#include "ops.h"
#include "schedule.h"

#define ARENA_MAGIC 0x31616e6572617465ull
#define CACHE_LINE __attribute__((aligned(64)))

/* Of QEMU's plugin API. It changes its functions' parameters even for versions that it accepts. */
enum { NEWEST_API = 7 };

enum { ARENA_SLOTS = 8192, ARENA_GUESTS = 8, GUEST_PATTERNS = 32 };
enum { HELD_FILES = 1 << 14, PROGRAM_FLAGS = 1 << 12, CORES = 1 << 10, SHARED_FILES = 1 << 12 };
enum { LIVING_SHARERS = 1 << 15, GUEST_SYSCALLS = 512, SYSCALL_CAPTURES = 4 };

/* A process image's block ids start here, so that what a wild pointer stores in a ring (zeros,
 * small numbers, text, addresses) does not pass for one. */
enum { FIRST_BLOCK_ID = 0x069b0000 };

/* One writer, one reader. It is empty when cursor and tail meet, so the writer stops a word short.
 * The pointers are in the writer's address space. */
struct ring {
    uint32_t *_Atomic cursor CACHE_LINE;
    uint32_t *_Atomic limit; /* room, or NULL to send the next block down the slow path */
    uint32_t *room;          /* below it, the hot callbacks may write without another check */
    uint32_t *base;
    _Atomic uint32_t tail CACHE_LINE; /* in words */
    _Atomic uint32_t writer_waits;
    uint64_t offset; /* of its words in the arena */
    uint32_t words;
};

enum slot_state { SLOT_FREE, SLOT_CLAIMED, SLOT_LIVE };

enum reply { REPLY_AWAITED, REPLY_DONE, REPLY_SEND };

/* What one vCPU writes to. */
struct slot {
    struct ring events;
    struct ring code;
    struct lifeline owner CACHE_LINE;
    _Atomic uint32_t state CACHE_LINE;
    _Atomic uint32_t must_join; /* another thread ended */
    _Atomic uint32_t ending;    /* END_* */
    _Atomic uint32_t reply;     /* to the note that the thread waits on */
    _Atomic uint32_t awaited_turn;
    uint32_t process_image, tid;
};

/* See user/record/turns.c. */
struct turn {
    _Atomic uint64_t holder;
    _Atomic uint32_t waiters;
    _Atomic uint32_t sleeper; /* a thread that must be asleep before the next turn begins */
};

/* How the plugin knows how many bytes lie behind a pointer. None exceeds the capture's limit. */
enum capture_size {
    SIZE_FIXED,
    SIZE_STRING,       /* up to the NUL, which is not included */
    SIZE_ARGUMENT,     /* the value of `length_argument` */
    SIZE_RESULT,
    SIZE_STRINGS,      /* a NULL-ended array of string pointers: the strings, each with its NUL */
    SIZE_IOVEC,        /* `length_argument` of them, gathered; on return, up to the result */
    SIZE_MESSAGE_NAME, /* of a msghdr */
    SIZE_MESSAGE_DATA, /* as SIZE_IOVEC, on a msghdr's msg_iov */
};

struct capture {
    uint16_t limit; /* 0 ends the list */
    uint8_t argument, size, length_argument, on_return;
};

enum syscall_role {
    ROLE_NONE,
    ROLE_MMAP,
    ROLE_MMAP_PAGES,    /* the offset counts pages of 4096 bytes */
    ROLE_MMAP_INDIRECT, /* the arguments are in memory */
    ROLE_EXECVE,
    ROLE_EXECVEAT,
    ROLE_EXIT,
    ROLE_EXIT_GROUP,
    ROLE_PRCTL,
    ROLE_SPLICE, /* moves bytes to its target, from the first argument that is not that */
    /* These matter in system mode only. */
    ROLE_FORK,
    ROLE_CLONE,
    ROLE_CLONE3,
    ROLE_SIGRETURN,
    ROLE_STAT, /* in user mode too: its first capture is a path, which may be a message */
    ROLE_WRITE,
    ROLE_READ, /* in user mode too: from the descriptor that is its first argument */
};

/* How a syscall may wait for another thread, or end another's wait. */
enum wait_flag {
    WAIT_READS = 1,  /* from the descriptor that is its first argument */
    WAIT_WRITES = 2, /* to its rule's target */
    WAIT_CLOSES = 4,
    WAIT_FUTEX = 8,
    WAIT_STARTS = 16,     /* a thread or a program */
    WAIT_CHILD = 32,      /* it waits for the process whose id it returns, */
    WAIT_CHILD_INFO = 64, /* or stores in a siginfo */
    WAIT_BLOCKS = 128,    /* it may wait for something that has no channel of its own */
    WAIT_POLLS = 256,     /* the same, but a result of 0 is a timeout */
    WAIT_WAKES = 512,     /* it may end such a wait */
    WAIT_SIGNALS = 1024,
    WAIT_TAKES_SIGNAL = 2048,
    WAIT_SOCKETCALL = 4096, /* for these two, an argument decides */
    WAIT_FCNTL = 8192,
};

/* What a syscall may do to code, or to a file that names code. The first five take a path. */
enum file_role {
    FILES_NONE,
    FILES_OPEN,
    FILES_OPENAT,
    FILES_OPENAT2,
    FILES_CREAT,
    FILES_TRUNCATE,
    FILES_FTRUNCATE,
    FILES_RENAME,
    FILES_MPROTECT,
    FILES_MUNMAP,
    FILES_MREMAP,
};

struct syscall_rule {
    uint32_t role;
    uint16_t waits, target; /* WAIT_*; the argument that is the descriptor which it writes to */
    uint32_t file_role;
    struct capture captures[SYSCALL_CAPTURES];
};

/* How an instruction sets the stack pointer to a value that its bytes do not reveal. */
enum stack_write {
    VERDICT_NONE,
    VERDICT_ADJUST = STACK_ADJUSTED, /* from the stack or frame pointer, so on this stack */
    VERDICT_SWITCH = STACK_SWITCHED, /* from anywhere else */
    /* A block with both of these counts as VERDICT_ADJUST. */
    VERDICT_CONSTANT = 4, /* by a constant, unless it is skipped */
    VERDICT_SKIPS = 8,    /* not at all, but it may skip the next instructions */
};

struct pattern {
    uint32_t mask, value, verdict;
};

struct memory_rules {
    uint64_t low, span; /* only accesses that touch low ... low + span are recorded */
    struct pattern zeroing; /* an instruction that clears an aligned block, with no callback */
    struct pattern unreported[8]; /* others that may make accesses with none */
    uint32_t predicate_probe;     /* in a replay: Quirks.predicate_probe, if the processor has it */
    uint32_t zeroed_bytes, has_storage_operands;
    uint32_t red_zone;                   /* what a signal's frame spares below the stack pointer */
    uint16_t firsts[GUEST_SYSCALLS + 1]; /* where each syscall's effects start */
    struct memory_effect effects[MEMORY_EFFECTS];
};

enum { SECRETS = 256, SECRET_START = 16, OWN_FOLDERS = 8 };

/* A variable's value, after as many bytes of its name as are `kept`. */
struct secret {
    uint64_t hash; /* FNV-1a */
    uint32_t size, kept;
    char start[SECRET_START];
};

struct secrets {
    struct secret values[SECRETS];
    uint64_t own_folders[OWN_FOLDERS][2]; /* by device and inode: these keep no file private */
};

/* Pipes and sockets that private bytes went into, or that are fed from another. */
enum { PRIVATE_CHANNELS = 1 << 12 };

struct private_channels {
    _Atomic uint32_t count;
    struct private_channel {
        _Atomic uint64_t channel, source;
    } rows[PRIVATE_CHANNELS];
};

/* Verdicts on a syscall instruction. A second byte of zero leaves it to the register. */
enum syscall_number { NUMBER_NONE, NUMBER_IN_REGISTER, NUMBER_IN_SECOND_BYTE };
enum { SYSCALL_PATTERNS = 4, UNREPORTED_SYSCALLS = 4, SYSCALL_NUMBERS_BYTES = 12288 };

/* How a program makes a syscall. Registers are counted from the stack pointer. */
struct syscall_abi {
    struct pattern instructions[SYSCALL_PATTERNS];
    int32_t number_register, result_register, argument_registers[6];
    uint32_t no_follow; /* O_NOFOLLOW */
    uint32_t stack_register, general_registers, ptrace_words, ptrace_stack_word;
    uint32_t unreported[UNREPORTED_SYSCALLS];
    char numbers[SYSCALL_NUMBERS_BYTES]; /* ",read=0,write=1" */
};

/* What only some architectures have. */
enum trait {
    TRAIT_X86_HANDLERS = 1,      /* signal frames are x86's */
    TRAIT_SEGMENTS = 2,          /* threads find their storage through a table of descriptors */
    TRAIT_NO_RESTORER = 4,       /* a signal's action has no such field */
    TRAIT_CLONE_STACK_FIRST = 8, /* it comes before clone's flags */
    TRAIT_ALIGNED_PAIRS = 256,   /* a syscall's 64-bit argument starts at an even register */
    TRAIT_CODE_MODES = 16, /* a machine's code segment chooses among its three instruction sets */
    TRAIT_X87 = 32,        /* see x87_operands.c */
};

/* How a block that switches stacks ends. A leap is a return, or a jump through a register. */
enum leaves { VERDICT_CALLS = 1, VERDICT_LEAPS };
enum { SWITCH_PATTERNS = 8 };

/* See stack_prints.c. Each list ends in zeros. */
struct switches {
    struct pattern exits[SWITCH_PATTERNS];
    struct shift {
        uint64_t mask, value;
    } shifts[SWITCH_PATTERNS];
    uint32_t scratch;     /* bytes above the stack pointer that belong to the next callee */
    int32_t owner_offset; /* if not 0, the owner is in memory, so far from its register's value */
};

/* Where such an instruction puts the time, unless QEMU asks the C library for it. */
enum counter { COUNTER_NONE, COUNTER_OTHER, COUNTER_IN_AX_AND_DX, COUNTER_IN_RD };
enum { COUNTER_PATTERNS = 8, POINT_PATTERNS = 20 };

/* At which instructions a seed may end a thread's turn. */
enum point_kind { POINT_NONE, POINT_PLAIN, POINT_ATOMIC, POINT_SYSCALL = 4 };

/* How an instruction that may stop midway keeps its place in memory. */
enum stride {
    STRIDE_BY_ADDRESS = 1, /* in a register */
    STRIDE_REPEATS,        /* likewise, but older QEMUs make a block of each element */
    STRIDE_FROM_BASE,      /* or as an offset from the register that its lowest five bits name */
};

/* For `record`, and for a replay. */
struct input_rules {
    uint32_t are_kept;
    struct pattern counters[COUNTER_PATTERNS]; /* instructions that give something new each time */
    struct pattern strides[COUNTER_PATTERNS];
    uint64_t outputs[2][2];                    /* stdout and stderr, by device and inode */
    uint8_t argument_counts[GUEST_SYSCALLS];
};

/* All that the plugin knows about a guest architecture. */
struct guest {
    uint32_t word_size, big_endian, return_slot;
    int32_t signal_register, owner_register; /* counted from the stack pointer; 0 for none */
    uint32_t long_prefix; /* see translation.c */
    struct pattern stack_writes[2][GUEST_PATTERNS]; /* by instruction set */
    struct syscall_rule syscalls[GUEST_SYSCALLS];
    struct memory_rules memory;
    struct secrets secrets;
    struct syscall_abi abi;
    uint32_t traits;
    struct switches switches;
    uint64_t asan_base, tsan_base;
    struct input_rules inputs;
    struct pattern points[2][POINT_PATTERNS]; /* by instruction set; x86's are decoded */
};

/* ---- System mode ---- */

enum { MACHINE_PATTERNS = 12, KERNEL_HOOKS = 96, FIELD_STEPS = 3, ANSWER_BYTES = 1 << 16 };
enum { FEED_BYTES = 65527 }; /* the size of the writes by which images/init asks for its files */
enum crossing { VERDICT_SYSCALL = 1, VERDICT_TRAP_RETURN }; /* between a processor's modes */

/* Offsets from a signal handler's stack pointer. */
struct saved_registers {
    uint32_t pc, sp, result;
};

/* The architecture of a machine's 32-bit programs. */
struct narrow {
    uint32_t guest; /* its index, or 0 if there is none */
    uint32_t pc_register;             /* 0 unless it has registers of its own */
    struct saved_registers frames[2]; /* without and with SA_SIGINFO */
    uint16_t twins[GUEST_SYSCALLS];
};

/* The privileged side of an architecture. */
struct machine {
    uint32_t registers_offset, register_count; /* of the general ones, in QEMU's register file */
    int32_t call_registers[2];                 /* counted from the stack pointer */
    uint32_t syscall_jumps; /* QEMU does not treat a syscall as an exception */
    struct saved_registers frame;
    struct narrow narrow;
    struct pattern traps[MACHINE_PATTERNS];
};

/* Starts from an argument. Each step adds an offset and loads: a pointer, or at last the value. */
struct field {
    uint8_t argument, size, steps, unused;
    uint32_t offsets[FIELD_STEPS];
};

enum hook_role {
    HOOK_SWITCH, HOOK_WAKE, HOOK_NEW, HOOK_EXIT, HOOK_DEAD, HOOK_PANIC, HOOK_PROBE, HOOK_READ,
    HOOK_TRUNCATE, HOOK_PIPE, HOOK_PIPE_WRITE, HOOK_SIGNAL, HOOK_DUMP
};

/* The first instruction of a kernel function. */
struct hook {
    uint64_t address;
    uint32_t role, unused;
    struct field fields[PROBE_VALUES];
};

enum kernel_state { KERNEL_NONE, KERNEL_AWAITED, KERNEL_FOUND };

struct kernel {
    _Atomic uint32_t state;
    uint32_t hook_count;
    uint64_t text_start, text_end;
    uint32_t task_tid, task_pid, task_name, task_state; /* offsets in a task; 0 if unknown */
    struct hook hooks[KERNEL_HOOKS];
};

/* While the plugin waits for the answer to a REC_QUESTION, it reads memory for the controller. */
enum question_state { QUESTION_ANSWERED, QUESTION_OPEN, QUESTION_READ };

struct question {
    _Atomic uint32_t state;
    uint32_t size; /* how much to read, and then how much was read */
    uint64_t address;
    uint8_t bytes[ANSWER_BYTES];
};

struct system {
    _Atomic uint32_t wants_tracing, is_tracing;
    uint32_t ignores_guest; /* so many of its next requests to start or stop tracing */
    uint32_t pretends;      /* never traces, but disturbs QEMU at the same moments as if it did */
    uint32_t hurries;       /* end QEMU when init is done, not when the machine has shut down */
    uint32_t tick_limit;    /* end QEMU at the guest's tick of this number, unless it is 0 */
    struct machine machine;
    struct kernel kernel;
    struct question question;
};

struct arena {
    uint64_t magic;
    struct lifeline controller; /* held while it drains */
    _Atomic uint32_t detached;  /* nobody drains any more: run on untraced */
    _Atomic uint32_t doorbell;
    _Atomic uint32_t slots_used; /* no slot from here on was ever claimed */
    _Atomic uint32_t process_images;
    _Atomic uint32_t untraced_threads;
    _Atomic uint32_t untraced_execs; /* that are under way */
    _Atomic uint64_t sequence CACHE_LINE;
    _Atomic uint64_t held_files[HELD_FILES] CACHE_LINE; /* keys, each in its place, or none */
    _Atomic uint8_t may_run[PROGRAM_FLAGS];             /* see repairs/busy_files.c */
    _Atomic uint32_t cores[CORES];                      /* the pids that left one */
    _Atomic uint64_t shared_files[SHARED_FILES];          /* see user/record/mappings.c */
    _Atomic uint32_t living_sharers[LIVING_SHARERS], sudden_deaths; /* see user/record/views.c */
    struct turn sharers_turn CACHE_LINE;
    struct guest guests[ARENA_GUESTS] CACHE_LINE;
    struct mailbox mailbox;
    struct private_channels private_channels;
    struct system system CACHE_LINE;
    struct schedule schedule CACHE_LINE;
    struct slot slots[ARENA_SLOTS];
};

static inline uint64_t host_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline void futex_wait(_Atomic uint32_t *word, uint32_t seen, long milliseconds)
{
    struct timespec timeout = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &timeout);
}

static inline void futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, 1);
}
