/* Stores a long double and the state of the floating-point units, through each kind of address. */
#include <stdio.h>
#include <string.h>

char areas[7][1024] __attribute__((aligned(64)));
__thread long double own;
volatile long row = 2;

int main(void)
{
    memset(areas, 0, sizeof areas); /* QEMU reports a machine's first store to a page. */
    __asm__ volatile("fld1; fstpt %0" : "=m"(areas[0]));
    __asm__ volatile("fld1; fbstp -8(%0)" : : "r"(areas[1] + 8) : "memory");
    __asm__ volatile("fnstenv (%0,%1,8)" : : "r"(areas), "r"(row * 128) : "memory");
    __asm__ volatile("fnsave 3072(%0)" : : "r"(areas) : "memory");
    __asm__ volatile("fxsave %0" : "=m"(areas[4]));
    if (__builtin_cpu_supports("avx")) {
        __asm__ volatile("xsave %0" : "+m"(areas[5]) : "a"(7), "d"(0));
        __asm__ volatile("xsaveopt %0" : "+m"(areas[6]) : "a"(2), "d"(0));
    }
    __asm__ volatile("fld1; fstpt %0" : "=m"(own));
    printf("%p\n", (void *)&own);
    return 0;
}
