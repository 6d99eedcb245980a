/* Does what QEMU can't, as its argument says. Exits with the second, if it gets that far. */
#include "expect.h"

#include <sys/prctl.h>
#include <sys/ptrace.h>

int main(int count, char **arguments)
{
    if (strcmp(arguments[1], "calls") == 0) {
        ptrace(PTRACE_TRACEME);
        prctl(PR_SET_SECCOMP, 99);
        raise(SIGRTMAX);
        sigaction(SIGKILL, &(struct sigaction){0}, NULL); /* Linux refuses this too. */
    } else if (strcmp(arguments[1], "avx512") == 0) {
        __asm__ volatile("vpaddd %zmm0, %zmm0, %zmm0");
    } else if (strcmp(arguments[1], "trap") == 0) {
        __builtin_trap();
    } else if (strcmp(arguments[1], "raise") == 0) {
        raise(SIGILL);
    }
    return atoi(arguments[2]);
}
