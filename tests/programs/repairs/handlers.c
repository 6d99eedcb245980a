/* What a signal handler starts with, and what it leaves. */
#include "expect.h"

#include <fenv.h>
#include <ucontext.h>

#if defined(__x86_64__) || defined(__i386__)
#define IS_X86 1
#else
#define IS_X86 0
#endif

static volatile int handled;
static char other_stack[65536];

static __attribute__((noinline)) void handler(int number)
{
    char text[32];
    sigset_t blocked;
#if IS_X86
    EXPECT(((uintptr_t)__builtin_frame_address(0) + 2 * sizeof(void *)) % 16 == 0);
    EXPECT(fegetround() == FE_TONEAREST);
    unsigned long flags;
    __asm__ volatile("pushf; pop %0" : "=r"(flags));
    EXPECT(!(flags & 1 << 10));
#endif
    snprintf(text, sizeof text, "%.1f %.1Lf", number * 0.5, number * 0.5L);
    EXPECT(atof(text) == number * 0.5);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    EXPECT(sigismember(&blocked, number) && sigismember(&blocked, SIGHUP));
    EXPECT(!sigismember(&blocked, SIGINT) && !sigismember(&blocked, SIGTERM));
    handled++;
}

static void informed_handler(int number, siginfo_t *info, void *context)
{
    EXPECT(info->si_signo == number);
    EXPECT(((ucontext_t *)context)->uc_stack.ss_sp == other_stack);
    EXPECT(!sigismember(&((ucontext_t *)context)->uc_sigmask, number));
    handler(number);
}

static void install(int number, int flags)
{
    struct sigaction action = {.sa_flags = flags}, old;
    if (flags & SA_SIGINFO)
        action.sa_sigaction = informed_handler;
    else
        action.sa_handler = handler;
    memset(&action.sa_mask, 0xff, sizeof action.sa_mask); /* Only its start counts. */
    memset(&action.sa_mask, 0, 8);
    sigaddset(&action.sa_mask, SIGHUP);
    EXPECT(sigaction(number, &action, NULL) == 0 && sigaction(number, NULL, &old) == 0);
    EXPECT(memcmp(&old.sa_mask, &action.sa_mask, 8) == 0);
}

static void two_at_once(void)
{
    sigset_t both;
    sigemptyset(&both);
    sigaddset(&both, SIGUSR1);
    sigaddset(&both, SIGUSR2);
    sigprocmask(SIG_BLOCK, &both, NULL);
    raise(SIGUSR1);
    raise(SIGUSR2);
    sigprocmask(SIG_UNBLOCK, &both, NULL);
}

/* A breakpoint, while the direction flag, a vector, the x87 stack and the red zone are in use. */
static void in_the_midst_of_work(void)
{
#if defined(__x86_64__)
    long red = 41, flags;
    double vector = 1.5;
    long double x87 = 2.5;
    __asm__ volatile("mov %0, -128(%%rsp); std; int3; mov -128(%%rsp), %0; pushf; pop %1; cld"
                     : "+r"(red), "=r"(flags), "+x"(vector), "+t"(x87));
    EXPECT(red == 41 && flags & 1 << 10 && vector == 1.5 && x87 == 2.5);
#elif defined(__i386__)
    long double x87 = 2.5;
    __asm__ volatile("std; int3; cld" : "+t"(x87));
    EXPECT(x87 == 2.5);
#else
    raise(SIGTRAP);
#endif
}

static void children_need_no_wait(void)
{
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDWAIT}, NULL);
    if (!fork())
        _exit(0);
    EXPECT(wait(NULL) == -1 && errno == ECHILD);
}

int main(void)
{
    const int FLAGS[] = {0, SA_SIGINFO, SA_ONSTACK, SA_SIGINFO | SA_ONSTACK};
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack - 4}, NULL);
    fesetround(FE_UPWARD);
    for (int i = 0; i < 4; i++) {
        install(SIGUSR1, FLAGS[i]);
        install(SIGUSR2, FLAGS[i]);
        install(SIGTRAP, FLAGS[i]);
        raise(SIGUSR1);
        two_at_once();
        in_the_midst_of_work();
        EXPECT(fegetround() == FE_UPWARD && handled == 4 * (i + 1));
    }
    children_need_no_wait();
}
