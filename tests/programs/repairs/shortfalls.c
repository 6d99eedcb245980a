/* Does what QEMU can't, as its argument says. Exits with the second, if it gets that far. */
#include "expect.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

/* Linux answers with SIGSEGV, and QEMU 7.2 loses its footing. */
static void misalign(int number, siginfo_t *info, void *context)
{
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    saved->fpregs = (void *)((char *)saved->fpregs + 1);
}

int main(int count, char **arguments)
{
    if (strcmp(arguments[1], "calls") == 0) {
        ptrace(PTRACE_TRACEME);
        prctl(PR_SET_SECCOMP, 99);
        raise(SIGRTMAX);
        sigaction(SIGKILL, &(struct sigaction){0}, NULL); /* Linux refuses this too. */
    } else if (strcmp(arguments[1], "avx512") == 0) {
        __asm__ volatile("vpaddd %zmm0, %zmm0, %zmm0");
    } else if (strcmp(arguments[1], "frame") == 0) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = misalign, .sa_flags = SA_SIGINFO},
                  0);
        raise(SIGUSR1);
    } else if (strcmp(arguments[1], "vfork-maps") == 0) {
        if (!vfork())
            _exit(!mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    } else if (strcmp(arguments[1], "vfork-killed") == 0) {
        if (!vfork()) {
            timer_t timer;
            timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGKILL}, &timer);
            timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
            pause();
        }
    } else if (strcmp(arguments[1], "timers") == 0) {
        for (timer_t timers[40], *each = timers; each < timers + 40; each++)
            timer_create(CLOCK_MONOTONIC, NULL, each);
    } else if (strcmp(arguments[1], "second mapping") == 0) {
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, memfd_create("code", 0), 0);
    } else if (strcmp(arguments[1], "trap") == 0) {
        __builtin_trap();
    } else if (strcmp(arguments[1], "raise") == 0) {
        raise(SIGILL);
    }
    return atoi(arguments[2]);
}
