/* The `emutrace` command. Python ignores SIGPIPE and SIGXFSZ before any of our code runs, and
 * forgets how it found them. So this looks first, and then starts the Python program beside it. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAIN "emutrace-main"

enum { OWN_FAILURE = 125 };

/* These wait until emutrace/__main__.py has handlers for them. */
static void defer_signals(void)
{
    char deferred[16] = "";
    for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, 0}; *number; number++) {
        sigset_t one, before;
        sigemptyset(&one);
        sigaddset(&one, *number);
        if (sigprocmask(SIG_BLOCK, &one, &before) == 0 && !sigismember(&before, *number))
            sprintf(deferred + strlen(deferred), "%d ", *number);
    }
    setenv("EMUTRACE_DEFERRED_SIGNALS", deferred, 1);
}

int main(int count, char **arguments)
{
    (void)count;
    defer_signals();
    char ignored[16] = "", path[PATH_MAX + sizeof MAIN] = "";
    for (const int *number = (const int[]){SIGPIPE, SIGXFSZ, 0}; *number; number++) {
        struct sigaction action;
        if (sigaction(*number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sprintf(ignored + strlen(ignored), "%d ", *number);
    }
    if (*ignored)
        setenv("EMUTRACE_IGNORED_SIGNALS", ignored, 1);

    if (readlink("/proc/self/exe", path, PATH_MAX - 1) < 0) {
        perror("emutrace: cannot read /proc/self/exe; mount /proc");
        return OWN_FAILURE;
    }
    strcpy(strrchr(path, '/') + 1, MAIN);
    execv(path, arguments);
    fprintf(stderr, "emutrace: cannot start %s (%m): install emutrace again\n", path);
    return OWN_FAILURE;
}
