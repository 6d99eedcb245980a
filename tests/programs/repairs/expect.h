/* These programs check their own behaviour, and pass natively. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(truth) \
    ((truth) ? (void)0 : (dprintf(2, "line %d: expected %s\n", __LINE__, #truth), _exit(1)))

static inline int status_of(pid_t child)
{
    int status;
    EXPECT(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

/* The exit status of a child that runs the statements, or its negated signal. */
#define IN_CHILD(...)          \
    ({                         \
        pid_t forked = fork(); \
        if (!forked) {         \
            __VA_ARGS__;       \
            _exit(0);          \
        }                      \
        status_of(forked);     \
    })
