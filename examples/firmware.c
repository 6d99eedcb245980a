/* A program with no operating system, for QEMU's aarch64 `virt` board. It greets and powers off. */
#include <stdint.h>

#define SERIAL_DATA ((volatile uint32_t *)0x09000000)

__attribute__((noinline)) static void put_char(char c)
{
    *SERIAL_DATA = c;
}

__attribute__((noinline)) static void power_off(void)
{
    register uint64_t request __asm__("x0") = 0x84000008; /* PSCI's SYSTEM_OFF */
    __asm__ volatile("hvc #0" : : "r"(request));
}

void start(void)
{
    for (const char *next = "hello\n"; *next; next++)
        put_char(*next);
    power_off();
}

/* The board's memory begins at 0x40000000. The stack grows down from below the code. */
__asm__(".globl _start\n"
        "_start: mov x0, #0x40400000\n"
        "        mov sp, x0\n"
        "        bl start\n"
        "        b .\n");
