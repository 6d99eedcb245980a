/* QEMU has one path for its program: it opens that, puts it in AT_EXECFN, and shows it as
 * /proc/self/exe. To Linux these are three things, and the file need not have a path at all. */
#include "exec.h"

int own_file;
static struct stat identity;
static char *real_path, *held_path; /* The second is the controller's descriptor. */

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

static THREAD_LOCAL bool is_opening;
static THREAD_LOCAL int examined = -1;

static void before_open(struct call *call)
{
    uint64_t path = call->arguments[is_call_of(call, "openat") ? 1 : 0];
    is_opening = names_own_file(path, &path) == held_path;
    if (is_opening)
        open_program_as(held_path);
}

static void after_open(UNUSED struct call *call)
{
    if (is_opening)
        open_program_as(real_path);
}

/* QEMU would describe its own file. We have it look at a descriptor instead, with an empty path. */
static bool examine(uint64_t address, uint64_t *empty)
{
    const char *path = names_own_file(address, empty);
    examined = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    return examined >= 0;
}

static void before_stat_at(struct call *call)
{
    uint64_t empty, *flags = &call->arguments[is_call_of(call, "statx") ? 2 : 3];
    if (!(*flags & AT_SYMLINK_NOFOLLOW) && examine(call->arguments[1], &empty)) {
        call->arguments[0] = examined;
        call->arguments[1] = empty;
        *flags |= AT_EMPTY_PATH;
    }
}

static void before_stat(struct call *call)
{
    uint64_t empty;
    if (examine(call->arguments[0], &empty)) {
        call->number = syscall_number(is_call_of(call, "stat") ? "fstat" : "fstat64");
        call->arguments[0] = examined;
    }
}

static void after_stat(UNUSED struct call *call)
{
    if (examined >= 0)
        close(examined);
    examined = -1;
}

bool load_from(int file, const char *given, const char *real, const char *held)
{
    real_path = strndup(real, PATH_MAX - 1);
    held_path = strdup(held);
    own_file = give_program(file, given, real_path);
    return fstat(own_file, &identity) == 0 && lseek(own_file, 0, SEEK_SET) == 0;
}

void watch_own_file(void)
{
    intercept("open openat", before_open, after_open);
    intercept("stat stat64", before_stat, after_stat);
    intercept("newfstatat fstatat64 statx", before_stat_at, after_stat);
}
