/* The wire format: what the plugin writes and the controller reads.
 *
 * A stream is a sequence of 32-bit words. A word whose top bit is clear is the id of a block that
 * began to run. Any other word is the header of a record, and its payload follows. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PACKED __attribute__((packed, aligned(4), may_alias))

enum record_kind {
    /* In a stream's event ring. */
    REC_ACCESS,  /* struct access; detail: see ACCESS_DETAIL */
    REC_STAMP,   /* struct stamp; detail: STAMP_* */
    REC_TASK,    /* struct task: the stream now runs this thread; detail: TASK_* and its vCPU */
    REC_STACK,   /* struct stack: the stack pointer before the next block; detail: STACK_* */
    REC_LEFT,    /* struct place: QEMU abandoned the last block here; detail: enum left */
    REC_PAUSE,   /* struct place: QEMU looks for signals to deliver here; detail: PAUSE_* */
    REC_SYSCALL, /* struct syscall_entry; detail: SYSCALL_LEAVES */
    REC_DATA,    /* a byte count, then the bytes behind an argument; detail: see DATA_DETAIL */
    REC_RESULT,  /* a signed 64-bit result */
    REC_FORK,    /* the process image of a child that inherits this thread's frames */
    REC_GAP,     /* this thread ran untraced for a while; detail: GAP_* */
    REC_MEMORY,  /* struct memory_change; detail: its memory_change_kind */
    /* In system mode only. */
    REC_TRAP,   /* struct place: where the vCPU was when it left for a vector; detail: TRAP_* */
    REC_RESUME, /* struct resume: where a return from a trap led; detail: RESUME_* */
    REC_SWITCH, /* the kernel's word for the state in which the thread leaves; detail: SWITCH_* */
    REC_WAKE,   /* struct wake; detail: WAKE_IS_NEW */
    REC_PROBE,  /* struct probe_values: the next block enters a probed function; detail: which */
    /* Added by the controller when it merges the rings. */
    REC_STREAM, /* the number of the stream that the next words belong to */
    REC_END,    /* the host time at which the thread was found gone; detail: END_* */
    /* In a stream's code ring. Each payload starts with struct note. */
    REC_PROCESS_IMAGE, /* struct process_image_note; in system mode, detail: PROCESS_IMAGE_*, and
                          any arguments follow */
    REC_MAP,           /* struct map_note; detail: MAP_MOVED */
    REC_BLOCK, /* struct block_note, the instructions' lengths, their bytes; detail: their set */
    REC_NAME,  /* struct name_note */
    REC_EXEC,  /* struct exec_note, in mailbox.h; detail: EXEC_* */
    REC_DEATH, /* struct note alone; detail: the signal that is about to kill the process */
    /* In system mode only. */
    REC_ALIAS,    /* struct alias_note: as REC_BLOCK, for known code that runs in another page */
    REC_PAGE,     /* struct page_note, then what a page of user code now holds; see PAGE_MARGIN */
    REC_QUESTION, /* struct page_note, then a block's bytes: whose kernel code is this? */
    REC_MESSAGE,  /* struct note, then text from the guest, or from a hook */
    /* In any ring: go on at its start. */
    REC_WRAP,
    /* In a recording only, where a word with its top bit clear is the number of a phrase. */
    REC_PHRASE, /* the blocks that ran next, which get the next number; detail: PHRASE_IS_FIRST */
    /* No kind, but says that the header's next bits hold one of the later ones. Those have only 6
     * bits of detail. A reader skips the events that it does not know. */
    REC_ESCAPE,

    /* Later events. A number that was released is never given another meaning. */
    REC_POST = 33, /* a channel's id: this syscall may end a wait on it; detail: its channel_kind */
    REC_AWAIT = 34,       /* the same: this syscall came after the posts on it */
    REC_INPUT = 36,       /* struct op and its bytes (ops.h), which a recording stores apart */
    REC_STACK_PRINT = 40, /* struct stack_print; detail: its print_kind */
    REC_ICOUNT = 50, /* QEMU's 64-bit count of a machine's instructions; detail: ICOUNT_AT_START */

    /* Later notes. */
    REC_FILE = 129, /* struct file_note, then a piece or the path; detail: its file_step */
    REC_JIT = 130,  /* struct jit_note for a JIT_BLOCK, else as REC_FILE; detail: its jit_step */
    REC_NEEDS = 135,     /* struct note, then what its need (ops.h), the detail, says */
    REC_SHORTFALL = 140, /* struct note, then what its shortfall_kind, the detail, says */
    REC_FAULT = 150,     /* struct note, then the 64-bit address whose use kills the process */
};
enum { FIRST_LATER_EVENT = REC_ESCAPE + 1, FIRST_LATER_NOTE = 128, RECORD_KINDS = 160 };

/* A header, from its top: the flag, the kind, the detail, and the payload's length in words. */
enum { RECORD_FLAG = 1u << 31 };
enum { KIND_SHIFT = 26, LATER_KIND_SHIFT = 19, DETAIL_SHIFT = 13 };
enum { WIDE_DETAILS = 0x1fff, LATER_DETAILS = 0x3f, RECORD_MAX_WORDS = 0x1fff };

#define KIND_BITS(kind)                     \
    ((kind) < REC_ESCAPE                    \
         ? (uint32_t)(kind) << KIND_SHIFT   \
         : REC_ESCAPE << KIND_SHIFT | (uint32_t)((kind) - FIRST_LATER_EVENT) << LATER_KIND_SHIFT)
#define HEADER(kind, detail, words) \
    (RECORD_FLAG | KIND_BITS(kind) | (uint32_t)(detail) << DETAIL_SHIFT | (uint32_t)(words))
#define IS_ESCAPED(header) (((header) >> KIND_SHIFT & REC_ESCAPE) == REC_ESCAPE)
#define HEADER_KIND(header)                                                         \
    (IS_ESCAPED(header) ? FIRST_LATER_EVENT + ((header) >> LATER_KIND_SHIFT & 0x7f) \
                        : (header) >> KIND_SHIFT & REC_ESCAPE)
#define WIDE_DETAIL(header) ((header) >> DETAIL_SHIFT & WIDE_DETAILS) /* if it is not escaped */
#define HEADER_DETAIL(header) \
    (WIDE_DETAIL(header) & (IS_ESCAPED(header) ? LATER_DETAILS : WIDE_DETAILS))
#define HEADER_WORDS(header) ((header) & RECORD_MAX_WORDS)
#define WORDS(bytes) (((bytes) + 3) / 4)

#define ACCESS_DETAIL(instruction, size_log2, is_store) \
    ((instruction) << 4 | (size_log2) << 1 | (is_store))
#define ACCESS_SIZE(detail) (1u << ((detail) >> 1 & 3))
#define ACCESS_MASK(detail) (~0ull >> (64 - 8 * ACCESS_SIZE(detail)))
enum { DATA_ARGUMENT_SHIFT = 4, DATA_SIZE_SHIFT = 1 };
#define DATA_DETAIL(argument, size, on_return) \
    ((argument) << DATA_ARGUMENT_SHIFT | (size) << DATA_SIZE_SHIFT | (on_return))

enum {
    ACCESS_UNKNOWN = 8,  /* its value could not be read, or is withheld */
    STAMP_JOINS = 1,     /* the thread may have waited for any earlier stamp */
    STAMP_SIBLING = 2,   /* another thread of its process has ended */
    END_AT_BOUNDARY = 1, /* its last block is known to have run to the end */
    END_BY_SIGNAL = 2,   /* this is the thread that took the fatal signal */
    STACK_ADJUSTED = 1,  /* the last block computed the stack pointer from the old one */
    STACK_SWITCHED = 2,  /* it took the stack pointer from elsewhere */
    STACK_RESUMED = 4,   /* first block of a thread, or after a pause or a sigreturn */
    SYSCALL_LEAVES = 1,  /* an exit or an exec: if it never returns, it did not wait */
    PAUSE_IS_OUTSIDE = 1, /* of QEMU's loop, and not on the way out of a block that faulted */
    TASK_HAS_REGISTERS = 1,
    TASK_IN_SYSTEM = 2,
    TASK_IS_OLD = 4, /* it had frames before tracing began */
    TASK_IN_USER = 8,
    TASK_CPU_SHIFT = 4,
    TASK_NAMES_WAITS = 1 << 12, /* with REC_POST and REC_AWAIT */
    GAP_FOR_ALL = 1,
    GAP_ASKS_START = 2, /* not yet a gap, but the program's request; the controller takes it out */
    GAP_ASKS_STOP = 4,
    GAP_RESTORES = 8,       /* all threads go on from the state in the records before it */
    DATA_OF_STATE = 0x1fff, /* a piece of that state */
    RESUME_IN_USER = 1,
    RESUME_FROM_SYSCALL = 2,
    SWITCH_ENDS = 1,     /* the thread is never seen again */
    SWITCH_BY_EXEC = 2,  /* the kernel did not switch: the next thread is this one's new program */
    SWITCH_BY_SIGNAL = 4,
    WAKE_IS_NEW = 1,
    ICOUNT_AT_START = 1, /* it is that of the moment when tracing was last turned on */
    BLOCK_IS_NARROW = 16, /* beside its instruction set */
    PROCESS_IMAGE_IS_NARROW = 16,
};

enum { DATA_WITHHELD = UINT32_MAX }; /* as the byte count of REC_DATA */

enum left {
    LEFT_FOR_QEMU,   /* with a syscall or the like; in a machine, for any reason */
    LEFT_UNFINISHED, /* if the place is in the block, the instruction there did not finish */
    LEFT_BETWEEN_BLOCKS,
};

enum channel_kind {
    CHANNEL_READY,  /* any descriptor or lock may have become ready */
    CHANNEL_SIGNAL, /* any signal was sent */
    CHANNEL_DATA,   /* in a pipe, socket or terminal */
    CHANNEL_ROOM,   /* for more of it */
    CHANNEL_FUTEX,
    CHANNEL_START,       /* of a thread or a program in the same process */
    CHANNEL_THREAD_END,  /* by thread id */
    CHANNEL_SIBLING_END, /* by process image */
    CHANNEL_PROCESS,     /* all that it has done, by process id */
    CHANNEL_TURN,        /* by process image, or 0 among processes */
};
#define BROAD_CHANNELS CHANNEL_DATA /* those before it */

/* Where QEMU fell short of Linux. */
enum shortfall_kind {
    SHORTFALL_MISSING,     /* struct syscall_entry, which it answered with ENOSYS */
    SHORTFALL_REFUSED,     /* the same, with another error */
    SHORTFALL_SIGNAL,      /* the 64-bit number of one that it can't send */
    SHORTFALL_INSTRUCTION, /* the bytes at which the process dies of SIGILL */
    SHORTFALL_STACK,       /* the 64-bit size of a main stack that was too small */
    SHORTFALL_CRASH,       /* text about its own */
    SHORTFALL_ADDRESS,     /* the 64-bit end of a mapping that lay past the host's addresses */
    SHORTFALL_REPAIR,      /* text: the subject of one that failed */
    SHORTFALL_FEATURE,     /* text: what the program may need */
    SHORTFALL_CORE,        /* nothing: the kernel may dump QEMU in the program's place */
};

enum trap_kind { TRAP_INTERRUPT, TRAP_EXCEPTION, TRAP_SYSCALL, TRAP_RESET };
enum process_image_origin {
    PROCESS_IMAGE_FOUND, /* it was there before tracing began */
    PROCESS_IMAGE_FORKED,
    PROCESS_IMAGE_EXECED,
    PROCESS_IMAGE_OF_KERNEL
};
enum { MAX_CPUS = 256, PROBE_VALUES = 4 };

/* Results that QEMU keeps from the guest. */
enum { RESULT_RESTART = -512, RESULT_SIGRETURN = -513 };

struct PACKED access {
    uint64_t address;
    uint64_t value; /* the lowest address in the low bits; past the size, anything */
};

enum memory_change_kind {
    MEMORY_TRAFFIC, /* the bytes loaded and stored since the last such record */
    MEMORY_MAPPED,  /* an address and a size, as for the next two */
    MEMORY_UNMAPPED,
    MEMORY_DISCARDED,
    MEMORY_BREAK,  /* the heap's end */
    MEMORY_SHARED, /* the address of the next mapping, and a number for its first byte that is
                    * the same in all who share it */
    MEMORY_COPIED, /* the address of the next mapping, and a number for its file, which it copies
                    * only page by page, as it is written to */
    MEMORY_FILE_WRITTEN, /* such a number, and 1 if that may go on unseen */
    MEMORY_LENT,         /* an ioctl's command, to a driver that may follow any pointer */
};

/* Set in that number unless only a fork can share the mapping. */
enum { SHARED_BY_NAME = 1ull << 61 };

struct PACKED memory_change {
    uint64_t first, second;
};

struct PACKED stamp {
    uint64_t sequence;
    uint64_t host_ns; /* 0 in a stamp that the controller adds */
};

struct PACKED task {
    uint32_t process_image, pid, tid;
    uint32_t return_slot; /* the bytes that a call pushes */
};

struct PACKED stack {
    uint64_t sp;
    uint32_t signal; /* with STACK_RESUMED: what a handler would take as its signal number */
    uint64_t owner;  /* with STACK_SWITCHED: what Go would take as the running goroutine */
};

enum print_kind {
    PRINT_LEFT,         /* of the stack that the last block switched from */
    PRINT_FOUND,        /* of the one that it switched to */
    PRINT_BEFORE_SHIFT, /* at the start of the last block, which lies just before a shift */
    PRINT_AFTER_SHIFT,
};
enum { PRINT_WORDS = 64 };

struct PACKED stack_print {
    uint64_t sp;   /* or a little more, if the words just above it are scratch */
    uint64_t
        name; /* by kind: the switch routine's first argument, its second, the shift's address */
    uint32_t word_size;
    uint8_t words[PRINT_WORDS]; /* from the stack pointer up */
};

/* A return address may be signed in its high half, and give a mode in its lowest bit. */
static inline uint8_t print_of_word(uint32_t low_half)
{
    return (low_half | 1) * 0x9e3779b1u >> 24;
}

struct PACKED place {
    uint64_t pc, sp;
};

/* A 32-bit program's syscall on a 64-bit kernel has its number in so many bits. Above them stands 1
 * plus the number of its 64-bit twin, or NO_TWIN. */
enum { NARROW_NUMBER_BITS = 20, NO_TWIN = 513 };

struct PACKED syscall_entry {
    uint32_t number;
    uint64_t arguments[6];
};

struct PACKED resume {
    struct place place;
    int64_t result;
    uint32_t signal; /* as in struct stack */
};

struct PACKED wake {
    uint32_t process_image, tid;
};

struct PACKED probe_values {
    uint64_t values[PROBE_VALUES];
};

enum {
    ACCESS_WORDS = 1 + WORDS(sizeof(struct access)),
    STAMP_WORDS = 1 + WORDS(sizeof(struct stamp)),
};
#define ACCESS_HEADER HEADER(REC_ACCESS, 0, ACCESS_WORDS - 1)
#define ACCESS_DETAIL_MASK ((uint32_t)WIDE_DETAILS << DETAIL_SHIFT)

struct event_shape {
    bool is_known, may_be_longer;
    uint8_t bytes; /* of the payload */
};

static inline struct event_shape shape_of(uint32_t header)
{
#define HOLDS(type) {true, false, sizeof(type)}
#define STARTS_WITH(type) {true, true, sizeof(type)}
    static const struct event_shape SHAPES[RECORD_KINDS] = {
        [REC_ACCESS] = HOLDS(struct access),
        [REC_STAMP] = HOLDS(struct stamp),
        [REC_TASK] = HOLDS(struct task),
        [REC_STACK] = HOLDS(struct stack),
        [REC_STACK_PRINT] = HOLDS(struct stack_print),
        [REC_LEFT] = HOLDS(struct place),
        [REC_PAUSE] = HOLDS(struct place),
        [REC_SYSCALL] = HOLDS(struct syscall_entry),
        [REC_DATA] = STARTS_WITH(uint32_t),
        [REC_RESULT] = HOLDS(int64_t),
        [REC_FORK] = HOLDS(uint32_t),
        [REC_GAP] = {.is_known = true},
        [REC_MEMORY] = HOLDS(struct memory_change),
        [REC_TRAP] = HOLDS(struct place),
        [REC_RESUME] = HOLDS(struct resume),
        [REC_SWITCH] = HOLDS(uint32_t),
        [REC_WAKE] = HOLDS(struct wake),
        [REC_PROBE] = HOLDS(struct probe_values),
        [REC_STREAM] = HOLDS(uint32_t),
        [REC_END] = HOLDS(uint64_t),
        [REC_POST] = HOLDS(uint64_t),
        [REC_AWAIT] = HOLDS(uint64_t),
        [REC_ICOUNT] = HOLDS(uint64_t),
        [REC_INPUT] = {.is_known = true, .may_be_longer = true},
    };
    return SHAPES[HEADER_KIND(header)];
}

/* A guest may have written to the rings, so only just what our own plugin writes is taken there. */
static inline bool is_plugins_event(uint32_t word)
{
    struct event_shape shape = shape_of(word);
    uint32_t kind = HEADER_KIND(word), bytes = 4 * HEADER_WORDS(word);
    return word & RECORD_FLAG && shape.is_known && kind != REC_STREAM && kind != REC_END &&
           (shape.may_be_longer ? bytes >= shape.bytes : bytes == shape.bytes);
}

static inline bool is_note_header(uint32_t word)
{
    uint32_t kind = HEADER_KIND(word);
    return word & RECORD_FLAG &&
           (kind >= FIRST_LATER_NOTE || (kind >= REC_PROCESS_IMAGE && kind < REC_WRAP));
}

/* A later release may have written other kinds, and longer payloads. */
static inline bool is_stored_event(uint32_t word)
{
    return word & RECORD_FLAG && HEADER_KIND(word) != REC_PHRASE &&
           4 * HEADER_WORDS(word) >= shape_of(word).bytes;
}

enum { PHRASE_BLOCKS = 32, MOST_PHRASES = 1 << 15, PHRASE_IS_FIRST = 1 };

static inline bool is_phrase_header(uint32_t word)
{
    return (word & ~HEADER(0, PHRASE_IS_FIRST, RECORD_MAX_WORDS)) == KIND_BITS(REC_PHRASE) &&
           word & RECORD_FLAG && HEADER_WORDS(word) - 1 < PHRASE_BLOCKS;
}

/* A process image is one process between two execs. In user mode it owns a range of block ids and
 * an address space; in system mode, process image 1 owns all block ids. */
struct PACKED note {
    uint64_t sequence;
    uint32_t process_image;
};

struct PACKED process_image_note {
    struct note note;
    uint32_t parent; /* the process image that it is a fork of, or 0 after an exec */
    uint32_t pid;    /* 0 while the fork is only announced */
};

struct PACKED map_note {
    struct note note;
    uint64_t start, end;
    uint64_t file_offset; /* with MAP_MOVED, the old address */
    uint64_t key;         /* of a file that the controller holds, or 0 for none */
};

enum { MAP_MOVED = 1, FILE_PIECE_BYTES = 8192 };
enum { PAGE_MARGIN = 256 }; /* In user mode, a REC_PAGE has so many more bytes on each side. */

enum file_step {
    FILE_PIECE,   /* the size says where it belongs; pieces of zeros are left out */
    FILE_SENT,    /* all pieces are there */
    FILE_VDSO,    /* likewise; the inode is its address */
    FILE_OFFERED, /* the controller may open it, or reply that it must be sent */
    FILE_CHANGES, /* a guest is about to write to it */
};

struct PACKED file_note {
    struct note note;
    uint32_t slot, tid; /* the tid is 0 unless the thread waits for a reply */
    int32_t descriptor;
    uint64_t key, inode, size;
    uint32_t is_input; /* It is wanted for a replay, and not for its names. */
};

enum jit_step { JIT_BLOCK, JIT_MAP, JIT_STALE_MAP, JIT_DUMP };

/* The next block is in no plain page. */
struct PACKED jit_note {
    struct note note;
    uint64_t address, host_ns, map_size;
};

struct PACKED block_note {
    struct note note;
    uint64_t address;
    uint32_t instructions;
};

struct PACKED name_note {
    struct note note;
    uint32_t tid;
    char name[16];
};

struct PACKED alias_note {
    struct note note;
    uint64_t page;
    uint32_t block;
};

struct PACKED page_note {
    struct note note;
    uint64_t address;
};
