/* AArch64 firmware that runs `work` where it is, then in a copy of the whole with a pointer fixed
 * up, and then `leaf` in a copy of itself alone. Another STEP gives a similar build. */
#define CALLED __attribute__((noipa))
#ifndef STEP
#define STEP 3
#endif
enum { WHOLE_SHIFT = 0x1000048, ALONE = 0x42000104 };

extern char _start[], pointer[], _etext[];

CALLED void leaf(volatile int *n)
{
    *n = *n * 7 + 11;
    *n ^= *n >> 3;
    *n -= 1234;
}

CALLED void work(void)
{
    volatile int n = 0;
    for (int i = 0; i < 10; i++, n += STEP)
        leaf(&n);
}

CALLED static void *copy(char *to, const volatile char *from, long size)
{
    for (long i = 0; i < size; i++)
        to[i] = from[i];
    return to;
}

CALLED void begin(void)
{
    volatile int n = 0;
    work();
    copy(_start + WHOLE_SHIFT, _start, _etext - _start);
    *(volatile long *)(pointer + WHOLE_SHIFT) += WHOLE_SHIFT;
    ((void (*)(void))((char *)work + WHOLE_SHIFT))();
    ((void (*)(volatile int *))copy((char *)ALONE, (char *)leaf, 80))(&n);
    register long power_off __asm__("x0") = 0x84000008;
    __asm__ volatile("hvc 0" : : "r"(power_off));
}

__asm__(".globl _start\n"
        "_start: mov x0, #0x44000000; mov sp, x0; bl begin\n"
        ".balign 8; pointer: .quad _start");
