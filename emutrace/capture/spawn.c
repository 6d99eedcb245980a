/* posix_spawn, but it can enter namespaces, and leaves no signal of the C library's ignored. Python
 * may have threads, so no Python code can run between the fork and the exec. */
#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/native.h"

/* Drops our handlers before any signal is let in. Bit N-1 of a set stands for signal N. */
static void restore_signals(uint64_t blocked, uint64_t not_ignored)
{
    sigset_t mask;
    sigemptyset(&mask);
    for (int number = 1; number <= 64; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 &&
            (action.sa_handler != SIG_IGN || not_ignored >> (number - 1) & 1))
            signal(number, SIG_DFL);
        if (blocked >> (number - 1) & 1)
            sigaddset(&mask, number);
    }
    sigprocmask(SIG_SETMASK, &mask, NULL);
}

static bool enter(const int *spaces, int count, const char *folder)
{
    for (int i = 0; i < count; i++)
        if (setns(spaces[i], 0) != 0)
            return false;
    /* As under Docker, root can't mount; it could otherwise make the cached tree writable. */
    return !count || (prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) == 0 && chdir(folder) == 0);
}

/* Gives the child's pid, or minus an errno. `folder` counts only with namespaces. */
API int spawn(char **arguments, char **environment, uint64_t blocked, uint64_t not_ignored,
              const int *spaces, int count, const char *folder)
{
    volatile int error = 0;
    pid_t pid = vfork();
    if (pid == 0) {
        if (enter(spaces, count, folder)) {
            restore_signals(blocked, not_ignored);
            execve(arguments[0], arguments, environment);
        }
        error = errno;
        _exit(127);
    }
    if (pid > 0 && error)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return pid < 0 ? -errno : error ? -error : pid;
}
