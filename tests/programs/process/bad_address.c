/* Copies to a bad address, prints what its handler is told, and dies: there, or by a raise. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

static int raises;

static void on_fault(int number, siginfo_t *info, void *context)
{
    printf("%p\n", info->si_addr);
    fflush(stdout);
    if (raises)
        raise(number);
}

int main(int argc, char **argv)
{
    static char source[24];
    volatile size_t size = sizeof source;
    raises = argc > 1;
    struct sigaction action = {.sa_sigaction = on_fault};
    action.sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER;
    sigaction(SIGSEGV, &action, NULL);
    memcpy((char *)(size_t)0x7012345678, source, size);
    return 0;
}
