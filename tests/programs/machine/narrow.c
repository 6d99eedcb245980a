/* Syscalls of a 32-bit program, one with six arguments and one that a signal cuts short.
 * Built for x86-64, it only makes one in the 32-bit way. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void on_alarm(int signal, siginfo_t *information, void *context)
{
    syscall(SYS_getppid);
}

int main(void)
{
#ifdef __x86_64__
    enum { NARROW_CLOSE = 6 };
    long result = NARROW_CLOSE;
    __asm__ volatile("int $0x80" : "+a"(result) : "b"(77));
#else
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO}, NULL);
    mmap(NULL, 12288, PROT_READ, MAP_PRIVATE, 77, 20480);
    access("/missing", F_OK);
    ualarm(50000, 0);
    pause();
#endif
    return 0;
}
