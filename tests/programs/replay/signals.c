/* Takes in signals: between any two instructions, in a syscall, and in the midst of a copy. */
#include "show.h"

#include <sys/auxv.h>
#include <sys/time.h>

enum { TICKS = 30, PAGES = 8 };

static volatile unsigned long work, ticks, seen;
static char *guarded;

static void on_tick(int number, siginfo_t *info, void *context)
{
    seen = seen * 31 + work + (size_t)context;
    ticks++;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    mprotect((void *)((size_t)info->si_addr & -PAGE), PAGE, READ_WRITE);
    show("so far", guarded, (char *)info->si_addr - guarded);
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags)
{
    sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags},
              NULL);
}

static void interrupted_work(int flags)
{
    double sum = 0;
    handle(SIGALRM, on_tick, flags);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (ticks = 0; ticks < TICKS;)
        sum += 1.0 / ++work;
    struct timespec left = {100};
    EXPECT(nanosleep(&left, &left) < 0);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    SHOW(sum), SHOW(seen), SHOW(left);
}

static void fill(char *start, int value, size_t size)
{
#if defined(__x86_64__) || defined(__i386__)
    __asm__ volatile("rep stosb" : "+D"(start), "+c"(size) : "a"(value) : "memory");
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP2) >> 43 & 1) { /* setp, setm and sete */
        register size_t x0 __asm__("x0") = (size_t)start, x1 __asm__("x1") = size;
        register size_t x2 __asm__("x2") = value;
        __asm__ volatile(".inst 0x19c20420, 0x19c24420, 0x19c28420"
                         : "+r"(x0), "+r"(x1) : "r"(x2) : "memory", "cc");
        return;
    }
    memset(start, value, size);
#elif defined(__s390x__)
    register size_t r2 __asm__("2") = (size_t)start, r3 __asm__("3") = size;
    register size_t r4 __asm__("4") = 0, r5 __asm__("5") = (unsigned)value << 24;
    __asm__ volatile("mvcl 2, 4" : "+r"(r2), "+r"(r3), "+r"(r4), "+r"(r5) : : "memory", "cc");
#else
    memset(start, value, size);
#endif
}

static void interrupted_fill(void)
{
    guarded = map(PAGES * PAGE, MAP_PRIVATE, -1);
    mprotect(guarded + 3 * PAGE, PAGE, PROT_READ), mprotect(guarded + 6 * PAGE, PAGE, PROT_NONE);
    handle(SIGSEGV, on_fault, 0);
    fill(guarded + 100, getpid() | 1, (PAGES - 1) * PAGE);
    show("filled", guarded, PAGES * PAGE);
}

int main(void)
{
    interrupted_work(0);
    sigaltstack(&(stack_t){map(16 * PAGE, MAP_PRIVATE, -1), 0, 16 * PAGE}, NULL);
    interrupted_work(SA_ONSTACK | SA_RESTART);
    interrupted_fill();
}
