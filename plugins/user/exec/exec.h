/* Follows an exec. Left alone, QEMU would hand the new program to the host, which runs it untraced
 * or not at all.
 *
 * The process opens the program itself, since only it has the right root, descriptors and user
 * (program.c). The controller chooses a QEMU, and the process execs that instead (follow.c), even
 * where QEMU's files are out of its sight (surroundings.c). There the plugin gives the guest what a
 * real exec would have (handover.c, own_file.c). */
#pragma once

#include "common/common.h"

/* ---- For the rest of the plugin ---- */

/* First of all, in user mode. False if the guest can't be given its environment. */
bool take_over(void);
/* Attaches the arena, or else a copy of its tables with which to go on untraced. */
bool reach_arena(int id, unsigned guest_index);
void watch_execs(void);
/* Before the first note, and before the first instruction. */
void note_arrival(void);
void finish_handover(void);
/* Returns if the exec fails, or if the syscall is none. */
void follow_exec(enum syscall_role, const uint64_t arguments[6]);

/* ---- program.c ---- */

static inline void host_exec(int folder, const char *path, const void *arguments,
                             const void *variables, int flags)
{
    if (folder == AT_FDCWD && !flags)
        syscall(SYS_execve, path, arguments, variables);
    else
        syscall(SYS_execveat, folder, path, arguments, variables, flags);
}

enum { MOST_SCRIPTS = 5, SHEBANG_BYTES = 256, GIVEN_BYTES = PATH_MAX + 32 };

struct program {
    int file; /* the ELF file, or -1 */
    enum obstacle obstacle;
    int error; /* behind the obstacle */
    uint32_t elf_kind;
    char given[GIVEN_BYTES]; /* its name for AT_EXECFN */
    char real[PATH_MAX];     /* and for /proc/self/exe */
    char name[16];
    /* What #! lines put in the place of the first argument: these words, up to the last, NULL. */
    const char **first_word, *words[2 * MOST_SCRIPTS + 2];
    char lines[MOST_SCRIPTS + 1][SHEBANG_BYTES + 1];
};

/* Gives the errno with which the exec is sure to fail, or 0. */
int open_program(struct program *, int folder, const char *path, int flags);

/* ---- own_file.c ---- */

extern int own_file; /* open until QEMU has loaded it */

/* Without a `file`, QEMU's own argument is opened. */
bool load_from(int file, const char *given, const char *real, const char *held);
void watch_own_file(void);
/* Gives a path that leads to the guest's program if `path` is its /proc/self/exe, or else NULL. */
const char *as_own_file(const char *path);

/* ---- handover.c ---- */

/* The value of the guest's "NAME=", or "". */
const char *guest_variable(const char *start);
/* A number that the QEMU before this one left for it, or -1. */
long handed_over(const char *name);

/* ---- surroundings.c ---- */

/* The descriptors that lead the next QEMU to what this process can't name; -1 for none. */
struct passage {
    int socket, tools, ipc, folder, tables;
    char socket_name[16], tools_name[32];
};

void watch_surroundings(void);
bool can_start_threads(void);
bool can_reach_plugin(void);
/* Around the request: the controller sends descriptors before it answers. */
void open_passage(struct passage *, struct exec_request *, bool wants_tools);
bool enter_passage(struct passage *, const struct exec_request *);
/* Lets the descriptors outlive the exec, and tells the next QEMU of them. */
void describe_passage(const struct passage *, FILE *handover);
void close_passage(const struct passage *);
void leave_passage(void);
