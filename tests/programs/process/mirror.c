/* Prints all that it inherited, copies its input, and exits with 7. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv, char **environment)
{
    for (int i = 0; i < argc; i++)
        printf("argument %s\n", argv[i]);
    for (char **each = environment; *each; each++)
        printf("variable %s\n", *each);
    for (int file = 0; file < 1024; file++)
        if (fcntl(file, F_GETFD) >= 0)
            printf("descriptor %d%s\n", file, isatty(file) ? " terminal" : "");
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigismember(&mask, number) == 1)
            printf("blocked %d\n", number);
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            printf("ignored %d\n", number);
    }
    for (int c; !isatty(0) && (c = getchar()) != EOF;)
        putchar(c);
    fputs("on stderr\n", stderr);
    return 7;
}
