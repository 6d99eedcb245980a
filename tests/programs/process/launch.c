/* launch HOW PROGRAM ARGS: starts a program in one of many ways, with SIGUSR1 blocked and SIGUSR2
 * ignored. Exits as the program did, or with 100 plus the errno of a failed exec. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char **command, *variables[] = {"GIVEN=a,b", NULL};

static int become(void *unused)
{
    execve(command[0], command, variables);
    _exit(100 + errno);
}

static void *become_in_thread(void *unused)
{
    become(NULL);
    return NULL;
}

static pid_t start(const char *how)
{
    static char stack[1 << 16];
    pid_t child = 0;
    pthread_t thread;
    if (!strcmp(how, "fork"))
        child = fork();
    else if (!strcmp(how, "vfork"))
        child = vfork();
    else if (!strcmp(how, "posix_spawn"))
        posix_spawn(&child, command[0], NULL, NULL, command, variables);
    else if (!strcmp(how, "clone"))
        child = clone(become, stack + sizeof stack, SIGCHLD, NULL);
    else if (!strcmp(how, "fexecve"))
        fexecve(open(command[0], O_RDONLY | O_CLOEXEC), command, variables), _exit(100 + errno);
    else if (!strcmp(how, "thread"))
        pthread_create(&thread, NULL, become_in_thread, NULL), pause();
    if (!child)
        become(NULL);
    return child;
}

int main(int argc, char **argv)
{
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    sigprocmask(SIG_BLOCK, &mask, NULL);
    signal(SIGUSR2, SIG_IGN);
    command = argv + 2;
    int status;
    waitpid(start(argv[1]), &status, 0);
    return WEXITSTATUS(status);
}
