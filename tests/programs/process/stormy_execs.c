/* stormy_execs N: a child execs N more times, while its parent keeps sending it a signal that it
 * catches. Exits with 1 if an exec failed or left that signal blocked. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void on_signal(int number) {}

static int again(char *program, int left)
{
    char count[16];
    sprintf(count, "%d", left);
    execl(program, program, count, "child", NULL);
    return 1;
}

int main(int argc, char **argv)
{
    int left = atoi(argv[1]), status;
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    signal(SIGWINCH, on_signal);
    if (argc > 2)
        return sigismember(&mask, SIGWINCH) || (left && again(argv[0], left - 1));
    pid_t child = fork();
    if (!child)
        return again(argv[0], left);
    while (!waitpid(child, &status, WNOHANG))
        kill(child, SIGWINCH), usleep(300);
    return status != 0;
}
