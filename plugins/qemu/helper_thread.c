/* Linux lets only a process with one thread enter a user or mount namespace, and QEMU always has a
 * second, which frees memory for it now and then. */
#include <dirent.h>

#include "private.h"

enum { TRIES = 2000, NAP_MICROSECONDS = 1000 };

static pid_t is_alone; /* the process that has ended it; a forked child gets a new one */

/* 0 unless there is exactly one. */
static pid_t other_thread(void)
{
    DIR *tasks = opendir("/proc/self/task");
    pid_t other = 0, count = 0;
    for (struct dirent *each; tasks && (each = readdir(tasks));) {
        pid_t tid = number_after("", each->d_name, 0);
        if (tid && tid != syscall(SYS_gettid))
            other = tid, count++;
    }
    if (tasks)
        closedir(tasks);
    return count == 1 ? other : 0;
}

/* It holds no lock while it waits for work. */
static bool is_idle(pid_t thread)
{
    char text[64] = "";
    snprintf(text, sizeof text, "/proc/self/task/%d/syscall", thread);
    return read_line(text, text, sizeof text) && number_after("", text, 0) == SYS_futex;
}

static void end_this_thread(UNUSED int number)
{
    syscall(SYS_exit, 0);
}

/* The thread blocks every signal but those that the C library keeps for itself. */
static void end_thread(pid_t thread)
{
    struct {
        void (*handler)(int);
        uint64_t rest[3];
    } action, before;
    syscall(SYS_rt_sigaction, SIGSEGV, NULL, &action, sizeof(uint64_t)); /* for its flags */
    action.handler = end_this_thread;
    syscall(SYS_rt_sigaction, RESERVED_SIGNAL, &action, &before, sizeof(uint64_t));
    while (syscall(SYS_tgkill, getpid(), thread, RESERVED_SIGNAL) == 0)
        usleep(NAP_MICROSECONDS);
    syscall(SYS_rt_sigaction, RESERVED_SIGNAL, &before, NULL, sizeof(uint64_t));
}

bool end_helper_thread(void)
{
    pid_t thread = is_alone != getpid() ? other_thread() : 0;
    for (int tries = 0, idle = 0; thread && tries < TRIES; tries++, usleep(NAP_MICROSECONDS)) {
        idle = is_idle(thread) ? idle + 1 : 0;
        if (idle == 2) {
            end_thread(thread);
            is_alone = getpid();
            return true;
        }
    }
    return false;
}
