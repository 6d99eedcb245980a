/* posix_spawn, but into other namespaces. Python may have threads, so no Python code can run
 * between the fork and the exec. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "native.h"

/* Drops our handlers before any signal is let in. Python ignores SIGPIPE and SIGXFSZ. */
static void restore_signals(uint64_t blocked)
{
    sigset_t mask;
    sigemptyset(&mask);
    for (int number = 1; number <= 64; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 &&
            (action.sa_handler != SIG_IGN || number == SIGPIPE || number == SIGXFSZ))
            signal(number, SIG_DFL);
        if (blocked >> (number - 1) & 1)
            sigaddset(&mask, number);
    }
    sigprocmask(SIG_SETMASK, &mask, NULL);
}

/* Returns only if it fails. */
static void enter_and_exec(const int *spaces, int count, const char *folder, char **arguments,
                           char **environment, uint64_t blocked)
{
    for (int i = 0; i < count; i++)
        if (setns(spaces[i], 0) != 0)
            return;
    /* As under Docker, root can't mount; it could otherwise make the cached tree writable. */
    if (prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) != 0 || chdir(folder) != 0)
        return;
    restore_signals(blocked);
    execve(arguments[0], arguments, environment);
}

/* Gives the child's pid, or minus an errno. Bit N-1 of `blocked` stands for signal N. */
API int namespace_spawn(const int *spaces, int count, const char *folder, char **arguments,
                        char **environment, uint64_t blocked)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return -errno;
    pid_t pid = fork();
    if (pid == 0) {
        enter_and_exec(spaces, count, folder, arguments, environment, blocked);
        int error = errno;
        _exit(write(report[1], &error, sizeof error) < 0 ? 126 : 127);
    }
    int error = pid < 0 ? errno : 0;
    close(report[1]);
    if (pid > 0 && TEMP_FAILURE_RETRY(read(report[0], &error, sizeof error)) > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    close(report[0]);
    return error ? -error : pid;
}
