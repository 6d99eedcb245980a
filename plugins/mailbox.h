/* What the plugin and the controller tell each other about an exec. */
#pragma once

#include <stdint.h>

#include "wire.h"

/* The detail of REC_EXEC. */
enum exec_news {
    EXEC_ASKS,    /* `value` bytes follow, which end a request */
    EXEC_MORE,    /* the same, but the request goes on in the next note */
    EXEC_FAILED,  /* `value` is the errno */
    EXEC_ARRIVED, /* from the next QEMU, before all its other notes */
    EXEC_SIGNALS, /* `value` is the pid that a signal is sent to, or 0 for a group */
};

struct PACKED exec_note {
    struct note note;
    uint32_t ticket, value;
};

/* Why a program must go to the host's own exec. */
enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_UNREADABLE,
    OBSTACLE_FORMAT,
    OBSTACLE_PRIVILEGED,
    OBSTACLE_NO_THREADS,
    OBSTACLE_NO_QEMU,
};

/* NUL-ended strings follow: the path as it was given, the ELF file's own path, the folder in which
 * the process wants a copy of QEMU (or nothing), its socket's name, and the arguments. */
struct PACKED exec_request {
    uint64_t device, inode, root_device, root_inode; /* of the ELF file, and of its root */
    uint64_t socket_inode, password; /* if it has changed its root, user or namespaces */
    int32_t socket, program;         /* its descriptors */
    uint32_t pid, user, obstacle, error;
};

enum { LAUNCH_BYTES = 16376, EXEC_ANSWERS = 64, STANDBY_LAUNCHES = 8 };

/* How to start a QEMU: the words before the program, and then its variables. Each list ends with an
 * empty string. Without words, the exec is declined. */
struct launch {
    _Atomic uint32_t ticket; /* 0 while it is written */
    uint32_t elf_kind;       /* the machine, and the bytes for class and byte order above it */
    char text[LAUNCH_BYTES];
};

struct mailbox {
    _Atomic uint32_t tickets;
    struct launch standby[STANDBY_LAUNCHES]; /* for when nobody answers any more */
    struct launch answers[EXEC_ANSWERS];     /* by the ticket's last bits */
};
