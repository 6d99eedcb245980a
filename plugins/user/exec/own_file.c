/* QEMU has one path for its program: it opens that, puts it in AT_EXECFN, and shows it as
 * /proc/self/exe. To Linux these are three things, and the file need not have a path at all. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "exec.h"
#include "qemu/guest_memory.h"
#include "qemu/imports.h"
#include "qemu/interception.h"

enum { LINK_BYTES = 32 };

int own_file;
static struct stat identity;
static char *real_path, *held_path; /* The second is the controller's descriptor. */
/* QEMU's argument, and what it uses for /proc/self/exe: that, or from 8.0 on a resolved copy. */
static char *qemus_word, *qemus_path;
static bool is_loaded;

/* This is how binfmt_misc would hand QEMU an open file. */
static unsigned long on_getauxval(unsigned long type)
{
    return type == AT_EXECFD ? (unsigned long)own_file : getauxval(type);
}

static char *on_realpath(const char *path, char *resolved)
{
    if (path != qemus_word || !resolved)
        return realpath(path, resolved);
    if (!is_loaded)
        qemus_path = resolved; /* Some QEMUs take AT_EXECFN from it too. */
    snprintf(resolved, PATH_MAX, "%s", is_loaded ? real_path : qemus_word);
    return resolved;
}

static bool leads_to_own_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_dev == identity.st_dev &&
           status.st_ino == identity.st_ino;
}

const char *as_own_file(const char *path)
{
    if (strncmp(path, "/proc/", strlen("/proc/")) != 0)
        return NULL;
    char by_number[LINK_BYTES];
    snprintf(by_number, sizeof by_number, "/proc/%d/exe", getpid());
    if (strcmp(path, "/proc/self/exe") && strcmp(path, "/proc/thread-self/exe") &&
        strcmp(path, by_number))
        return NULL;
    return !leads_to_own_file(real_path) && leads_to_own_file(held_path) ? held_path : real_path;
}

/* The same for a guest's string. It gives the address of that string's end too. */
static const char *names_own_file(uint64_t address, uint64_t *end)
{
    char path[LINK_BYTES];
    ssize_t length = guest_string(address, path, LINK_BYTES);
    *end = address + length;
    return length > 0 && length < LINK_BYTES ? as_own_file(path) : NULL;
}

static __thread bool is_opening __attribute__((tls_model("initial-exec")));
static __thread int examined __attribute__((tls_model("initial-exec"))) = -1;

static void before_open_of(uint64_t address)
{
    is_opening = names_own_file(address, &address) == held_path;
    if (is_opening)
        strcpy(qemus_path, held_path);
}

static void before_open(struct call *call)
{
    before_open_of(call->arguments[0]);
}

static void before_openat(struct call *call)
{
    before_open_of(call->arguments[1]);
}

static void after_open(UNUSED struct call *call)
{
    if (is_opening)
        strcpy(qemus_path, real_path);
}

/* QEMU would describe its own file. We have it look at a descriptor instead, with an empty path. */
static bool examine(uint64_t address, uint64_t *empty)
{
    const char *path = names_own_file(address, empty);
    examined = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    return examined >= 0;
}

static void before_stat_at(struct call *call, uint64_t *flags)
{
    uint64_t empty;
    if (!(*flags & AT_SYMLINK_NOFOLLOW) && examine(call->arguments[1], &empty)) {
        call->arguments[0] = examined;
        call->arguments[1] = empty;
        *flags |= AT_EMPTY_PATH;
    }
}

static void before_fstatat(struct call *call)
{
    before_stat_at(call, &call->arguments[3]);
}

static void before_statx(struct call *call)
{
    before_stat_at(call, &call->arguments[2]);
}

static void before_stat(struct call *call)
{
    uint64_t empty;
    if (examine(call->arguments[0], &empty)) {
        call->number = syscall_number(call->number == syscall_number("stat") ? "fstat" : "fstat64");
        call->arguments[0] = examined;
    }
}

static void after_stat(UNUSED struct call *call)
{
    if (examined >= 0)
        close(examined);
    examined = -1;
}

bool load_from(int file, char *word, const char *real, const char *held)
{
    file = file < 0 ? open(word, O_RDONLY) : file;
    if (file == 0) { /* which QEMU 7.2 takes for none */
        file = dup(0);
        close(0);
    }
    if (fstat(file, &identity) || lseek(file, 0, SEEK_SET))
        return false;
    own_file = file;
    qemus_word = qemus_path = word;
    real_path = strndup(real, PATH_MAX - 1);
    held_path = strdup(held);
    const struct detour detours[] = {
        {"getauxval", on_getauxval}, {"realpath", on_realpath}, {"__realpath_chk", on_realpath}};
    detours_install(detours, sizeof detours / sizeof *detours);
    return true;
}

/* The word may grow over the strings that follow it. QEMU has copied those by now, and both of our
 * paths were among them. */
void own_file_is_loaded(void)
{
    is_loaded = true;
    strcpy(qemus_path, real_path);
    intercept("open", before_open, after_open);
    intercept("openat", before_openat, after_open);
    intercept("stat stat64", before_stat, after_stat);
    intercept("newfstatat fstatat64", before_fstatat, after_stat);
    intercept("statx", before_statx, after_stat);
}
