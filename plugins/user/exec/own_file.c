/* QEMU has one path for its program: it opens that, puts it in AT_EXECFN, and shows it as
 * /proc/self/exe. To Linux these are three things, and the file need not have a path at all. */
#include "exec.h"
#include "user/repairs/repairs.h"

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

static THREAD_LOCAL bool is_opening;

static void before_open(struct call *call)
{
    char path[LINK_BYTES];
    ssize_t length = guest_string(past_path(call)[-1], path, LINK_BYTES);
    is_opening = length > 0 && length < LINK_BYTES && as_own_file(path) == held_path;
    if (is_opening)
        open_program_as(held_path);
}

static void after_open(UNUSED struct call *call)
{
    if (is_opening)
        open_program_as(real_path);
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
    open_program_as(real_path);
    intercept("open openat", before_open, after_open);
}
