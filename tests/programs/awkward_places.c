/* Instructions that are hard to stop at, between two calls of getppid. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__arm__) || defined(__aarch64__)
#define JUMP "b"
#elif defined(__x86_64__) || defined(__i386__)
#define JUMP "jmp"
#else
#define JUMP "j"
#endif

static char guarded[4096] __attribute__((aligned(4096)));
volatile int value = 3;
volatile double real = 1.5;

static void unguard(int number)
{
    mprotect(guarded, sizeof guarded, PROT_READ | PROT_WRITE);
}

/* It starts just before the end of a page. */
__attribute__((noinline, aligned(4096))) static void cross_page(void)
{
    __asm__ volatile(JUMP " 1f\n.skip 4080\n1:\n.rept 24\nnop\n.endr");
}

int main(void)
{
    char from[8] = "abcdefg", to[8] = "";
    /* A checkpoint is a fork, and must not lose this. */
    int *wiped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(wiped, 4096, MADV_WIPEONFORK);
    *wiped = 2;
    signal(SIGSEGV, unguard);
    mprotect(guarded, sizeof guarded, PROT_NONE);
    getppid();
    __atomic_fetch_add(&value, *wiped, __ATOMIC_SEQ_CST);
    real *= value;
#if defined(__arm__)
    __asm__ volatile("cmp %0, #5\n itete eq\n addeq %0, #1\n addne %0, #2\n addeq %0, #4\n"
                     "addne %0, #8" : "+r"(value) : : "cc");
#elif defined(__s390x__)
    __asm__ volatile("j 2f\n1: mvc 0(1,%0),0(%1)\n2: exrl %2,1b" : : "a"(to), "a"(from), "a"(4L)
                     : "memory");
#elif defined(__x86_64__) || defined(__i386__)
    char *source = from, *goal = to;
    long count = 5;
    __asm__ volatile("rep movsb" : "+S"(source), "+D"(goal), "+c"(count) : : "memory");
#endif
    *(volatile char *)guarded = from[1];
    cross_page();
    getppid();
    return write(1, to, sizeof to) + write(1, (void *)&value, sizeof value) < 0;
}
