/* Follows an exec. Left alone, QEMU would hand the new program to the host, which runs it untraced
 * or not at all. We ask the controller for a QEMU command line, and exec that instead. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "guest_memory.h"
#include "stream.h"
#include "user_mode.h"

enum {
    REQUEST_BYTES = 8 << 20, /* more than Linux accepts, so what does not fit fails anyway */
    MAILBOX_BYTES = REQUEST_BYTES + (1 << 20),
    PATIENCE_MS = 100,
};

/* As another user, or in another root or namespace, the next QEMU could not reach the controller,
 * or would mean other files and processes by the same names. */
static struct surroundings {
    uint64_t user, root_device, inodes[4];
} at_start;

static struct surroundings look_around(void)
{
    static const char *const PLACES[] = {"/proc/thread-self/ns/ipc", "/proc/thread-self/ns/pid",
                                         "/proc/thread-self/ns/mnt", "/"};
    struct surroundings found = {.user = geteuid()};
    for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; i++) {
        struct stat status = {0};
        stat(PLACES[i], &status);
        found.inodes[i] = status.st_ino;
        found.root_device = status.st_dev;
    }
    return found;
}

void remember_surroundings(void)
{
    at_start = look_around();
}

static bool copy_string(char **cursor, const char *end, uint64_t address)
{
    ssize_t length = guest_string(address, *cursor, end - *cursor);
    *cursor += length + 1;
    return length >= 0 && *cursor < end;
}

static bool copy_strings(char **cursor, const char *end, uint64_t array, uint32_t *count)
{
    for (uint64_t string; array; ++*count) {
        if (!guest_word(array, *count, &string))
            return false;
        if (!string)
            break;
        if (!copy_string(cursor, end, string))
            return false;
    }
    return true;
}

static char **split_strings(char **cursor, uint32_t count)
{
    char **strings = calloc(count + 1, sizeof *strings);
    for (uint32_t i = 0; strings && i < count; i++) {
        strings[i] = *cursor;
        *cursor += strlen(*cursor) + 1;
    }
    return strings;
}

/* When QEMU has caught a signal for the guest, it blocks even those that the C library reserves.
 * An exec now would lose the signal; QEMU will deliver it and then restart the call. */
static bool signal_is_waiting(void)
{
    enum { RESERVED_SIGNAL = 32 };
    uint64_t blocked = 0;
    syscall(SYS_rt_sigprocmask, 0, NULL, &blocked, sizeof blocked);
    return blocked >> (RESERVED_SIGNAL - 1) & 1;
}

/* An exec gives the thread its process's id before the kernel looks for the locks that it holds. */
static void before_exec(void)
{
    rename_owner(&self.slot->owner, getpid());
}

void after_failed_exec(void)
{
    rename_owner(&self.slot->owner, self.slot->tid);
}

static void run_answer(struct mailbox *mailbox)
{
    char *cursor = mailbox->text + strlen(mailbox->text) + 1;
    char **arguments = split_strings(&cursor, mailbox->arguments);
    char **environment = split_strings(&cursor, mailbox->variables);
    if (arguments && environment && !signal_is_waiting()) {
        before_exec();
        execve(mailbox->text, arguments, environment);
    }
    free(arguments);
    free(environment);
}

static void ask_controller(int id, struct mailbox *mailbox)
{
    struct exec_note note = {{.scope = scope}, id};
    write_note(REC_EXEC, 0, &note.note, sizeof note);
    ring_doorbell();
    while (mailbox->state == MAILBOX_ASKED && controller_is_listening())
        futex_wait(&mailbox->state, MAILBOX_ASKED, PATIENCE_MS);
}

static bool read_path(int folder, uint64_t address, char *path, size_t size)
{
    char given[PATH_MAX];
    ssize_t length = guest_string(address, given, sizeof given);
    if (length < 0 || length == sizeof given)
        return false;
    if (folder == AT_FDCWD || given[0] == '/')
        snprintf(path, size, "%s", given);
    else
        snprintf(path, size, "/proc/self/fd/%d%s%s", folder, length ? "/" : "", given);
    return true;
}

static void exec_under_qemu(int folder, uint64_t path, uint64_t arguments, uint64_t environment)
{
    struct surroundings now = look_around();
    if (memcmp(&now, &at_start, sizeof now) != 0) {
        arena->untraced_execs++;
        return;
    }
    int id = shmget(IPC_PRIVATE, MAILBOX_BYTES, 0600 | SHM_NORESERVE);
    struct mailbox *mailbox = shmat(id, NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    if (mailbox == (void *)-1) {
        arena->untraced_execs++;
        return;
    }
    mailbox->magic = MAILBOX_MAGIC;
    const char *end = mailbox->text + REQUEST_BYTES;
    if (read_path(folder, path, mailbox->text, REQUEST_BYTES)) {
        char *cursor = mailbox->text + strlen(mailbox->text) + 1;
        if (copy_strings(&cursor, end, arguments, &mailbox->arguments) &&
            copy_strings(&cursor, end, environment, &mailbox->variables)) {
            mailbox->size = cursor - mailbox->text;
            ask_controller(id, mailbox);
        }
    }
    if (mailbox->state == MAILBOX_RUN)
        run_answer(mailbox);
    shmdt(mailbox);
}

void follow_exec(int folder, uint64_t path, uint64_t arguments, uint64_t environment)
{
    exec_under_qemu(folder, path, arguments, environment);
    before_exec();
}
