/* Executing a program again. `record` logs each input as an op among the events. For a replay the
 * controller turns a process's events into a script, and the plugin does what that says.
 *
 * A script is a sequence of words: the number of a phrase that is to run, the id of a single block
 * with SINGLE_BLOCK, or a struct op with OP_FLAG in its kind. The plugin answers in ops too. */
#pragma once

#include "wire.h"

enum { OP_FLAG = 1u << 31, SINGLE_BLOCK = 1u << 30 };

/* What each field holds is said with the kind. Bytes follow, padded to whole words. */
struct PACKED op {
    uint32_t kind, bytes, flags;
    uint64_t address, size, object, offset;
};

enum op_kind {
    /* Inputs. A number that was released is never given another meaning. */
    OP_WRITE,   /* the bytes, at the address; flags: WRITE_* */
    OP_MAP,     /* flags: MAPS_*, and for one that is not anonymous an object and an offset */
    OP_UNMAP,
    OP_PROTECT, /* flags: MAPS_USABLE and MAPS_TAGGED */
    OP_MOVE,    /* as OP_MAP, of the mapping whose address and size are the object and the offset */
    OP_ADVISE,  /* flags: as for madvise */
    OP_LAYOUT,  /* of QEMU's register file: its size, and the program counter's offset */
    OP_REGISTERS, /* struct file_word rows, which change the last such file; flags: it is whole */
    OP_GENERAL,   /* the general registers */
    OP_OUTPUT, /* the memory that a syscall sent, with its checksum as the object, or else the bytes
                * themselves; flags: 1 or 2 for the run's stdout or stderr */
    OP_SHARED_WRITE, /* the bytes, at an offset in a shared object */
    OP_SHARED_CLEAR, /* zeros, likewise */
    OP_THREAD_END,   /* object */
    OP_SIGNAL = 24,  /* object: the number of one that the next ops deliver to a handler */

    /* The rest of a script. It is never stored. */
    OP_BLOCK = 64, /* object: its id; size: its instructions; their lengths, then their bytes */
    OP_PHRASE,     /* object: its number; its blocks' ids */
    OP_PART,       /* run a block (object) from one instruction (offset) up to another (size) */
    OP_CUT,        /* the last block ends before the instruction at this address */
    OP_INTERRUPT,  /* QEMU left its loop here */
    OP_SYSCALL,    /* object: the number that it must have had; the arguments that it uses */
    OP_RESULT,     /* object */
    OP_THREAD,     /* object: the thread that goes on; offset: at what time */
    OP_FORK,       /* the copy takes its script from the socket that is sent with this op */
    OP_STOP,       /* is answered once all before it is done */
    OP_READ,       /* is answered with as much of that memory as can be read */
    OP_EXIT,       /* is answered too */
    OP_GUEST,      /* A script starts with its struct guest, */
    OP_ADDRESSES,  /* and then all NEED_ADDRESSES of the process and its forks, in order. */
    OP_END,        /* The recording ends, and does not say whether the last block faulted. */
    OP_WATCH = 96, /* flags: WATCH_*; the starts and sizes of some ranges, or none for all memory */
    OP_SAVE,       /* is answered after OP_SAVED; flags: that is whole; object: the host's pid */
    OP_MADE_CALL,  /* the thread's last struct syscall_entry, which is yet to be checked */
    OP_THREADS = 112, /* is answered with their ids */
    OP_REGISTER_FILE, /* is answered with that of a thread (object) */
    OP_PACKET,        /* of gdb's protocol, for a decoder; is answered with one */

    /* Other answers. An OP_OUTPUT with flags is answered with its bytes. */
    OP_READY = 128,
    OP_FAILED, /* flags: its failure; offset: the time; object: the thread; see stars.c */
    OP_ACCESSES = 160, /* struct watched_access rows. The last come before OP_STOP or OP_EXIT. */
    OP_SAVED,          /* the next words of a script that makes a process like this one */
};
enum { FIRST_SCRIPT_OP = OP_BLOCK, OP_BYTES = 8192, LARGEST_OUTPUT = 1 << 20 };

enum {
    MAPS_USABLE = 1, /* A replay runs no instruction that faulted, so it needs no finer rights. */
    MAPS_TAGGED = 2, /* with Arm's memory tags */
    MAPS_FILE = 4,   /* a copy of one that the controller has kept */
    MAPS_SHARED = 8, /* the range starts as zeros, for all who share it */
};

enum { WATCH_STORES = 1, WATCH_LOADS = 2, WATCH_SCRIPT = 4, WATCH_HIDES_ENVIRONMENT = 8 };
/* With stores alone: each word that one touches sets a byte of a map, at the op's offset in the
 * shared pool. The byte after the map says that there may have been others. */
enum { WATCH_MARKS = 16, STORE_MARKS = 1 << 27 };
enum {
    WRITE_IS_FRAME = 1, /* of a signal, so that it holds registers */
    WRITE_IS_STORE = 2, /* by a syscall or a signal, as --mem would record it */
};

enum seen_by {
    SEEN_BY_QEMU,
    SEEN_BY_CHANGE, /* QEMU did not report the store, so it may have been wider */
    SEEN_BY_SCRIPT, /* an OP_WRITE, just after the instruction at that time */
};

struct watched_access {
    uint64_t time, address, value;
    uint32_t tid;
    uint8_t size, is_store, has_value, seen_by;
};

struct PACKED file_word {
    uint32_t index;
    uint64_t value;
};

/* The address and the size of OP_FAILED are what was found, and what was recorded. */
enum failure {
    FAILURE_PATH,     /* where the next instruction is */
    FAILURE_CODE,     /* the same; its bytes differ */
    FAILURE_SYSCALL,  /* its number */
    FAILURE_ARGUMENT, /* one of its arguments */
    FAILURE_OUTPUT,   /* the checksum of what it sent */
    FAILURE_SIGNAL,   /* its number, and nothing */
    FAILURE_MAPPING,  /* the errno, and the address */
    FAILURE_LAYOUT,
    FAILURE_ADDRESSES, /* QEMU itself lies where the guest did; another start will move it */
    FAILURE_UNCONFINED, /* the errno */
    FAILURE_SCRIPT,     /* it makes no sense */
};

/* What a process tells the controller while it is recorded: the detail of REC_NEEDS. */
enum need {
    NEED_ADDRESSES, /* a struct memory_change with their start and their end */
    NEED_SHARERS,   /* it takes turns with all other processes that say so */
    NEED_OUTSIDER,  /* text: an input that could not be kept */
    NEED_SOLITUDE,  /* struct shared_file, then its path: no outsider may write to it */
};

struct PACKED shared_file {
    uint64_t inode; /* or the id of a System V segment */
    uint32_t is_settled;
};

static inline uint64_t checksum(uint64_t sum, const uint8_t *bytes, uint64_t size)
{
    for (uint64_t at = 0; at < size; at += sizeof sum) {
        uint64_t word = 0;
        if (size - at >= sizeof word)
            __builtin_memcpy(&word, bytes + at, sizeof word);
        else
            __builtin_memcpy(&word, bytes + at, size - at);
        sum = (sum ^ word) * 0x9e3779b97f4a7c15ull;
        sum ^= sum >> 32;
    }
    return sum;
}
