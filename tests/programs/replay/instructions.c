/* Takes in what instructions give with no syscall, and what QEMU does in the kernel's place. */
#include "show.h"

#include <setjmp.h>
#include <stdint.h>
#include <sys/auxv.h>

static void particular(void);

int main(void)
{
    show("AT_RANDOM", (void *)getauxval(AT_RANDOM), 16);
    for (int i = 0; i < 3; i++)
        particular();
}

#if defined(__x86_64__) || defined(__i386__)
#include <asm/ldt.h>

static void particular(void)
{
    unsigned long low, high, random;
    unsigned char is_random;
    __asm__ volatile("rdtsc; add %1, %0" : "=a"(low), "=d"(high));
    __asm__ volatile("rdrand %0; setc %1" : "=r"(random), "=q"(is_random));
    SHOW(low), SHOW(high), SHOW(random), SHOW(is_random);
#ifdef __x86_64__
    long now[2], seconds = ((long (*)(long *))0xffffffffff600400)(NULL);
    ((long (*)(long *, void *))0xffffffffff600000)(now, NULL);
    SHOW(seconds), SHOW(now);
#else
    struct user_desc segment = {.base_addr = (uintptr_t)&random, .limit = 3, .seg_32bit = 1};
    EXPECT(syscall(SYS_modify_ldt, 1, &segment, sizeof segment) == 0);
    __asm__ volatile("mov %w1, %%fs; mov %%fs:0, %0" : "=r"(low) : "r"(7) : "memory");
    EXPECT(low == random);
    SHOW(low);
#endif
}
#elif defined(__aarch64__)
static void particular(void)
{
    uint64_t count, random;
    __asm__ volatile("mrs %0, cntvct_el0; mrs %1, s3_3_c2_c4_0" : "=r"(count), "=r"(random)::"cc");
    SHOW(count), SHOW(random);
}
#elif defined(__arm__)
static void particular(void)
{
    static int word;
    static int64_t wide;
    void *storage = ((void *(*)(void))0xffff0fe0)();
    ((void (*)(void))0xffff0fa0)();
    EXPECT(!((int (*)(int, int, int *))0xffff0fc0)(word, word + getpid(), &word));
    EXPECT(!((int (*)(int64_t *, int64_t *, int64_t *))0xffff0f60)(&(int64_t){wide},
                                                                  &(int64_t){wide + word}, &wide));
    SHOW(storage), SHOW(word), SHOW(wide);
}
#elif defined(__riscv)
static void particular(void)
{
    uint64_t time, cycles;
    __asm__ volatile("rdtime %0; rdcycle %1" : "=r"(time), "=r"(cycles));
    SHOW(time), SHOW(cycles);
}
#else
static sigjmp_buf back;

static void refuse(int number)
{
    siglongjmp(back, 1);
}

static void particular(void)
{
    uint64_t clock = 0, extended[2] = {0};
    signal(SIGILL, refuse); /* Older QEMUs have no clock for a program. */
    if (!sigsetjmp(back, 1))
        __asm__ volatile("stck %0; stcke %1" : "=Q"(clock), "=Q"(extended)::"cc");
    SHOW(clock), SHOW(extended);
}
#endif
