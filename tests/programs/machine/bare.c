/* Firmware for QEMU's `virt` boards: it takes three timer interrupts, calls on QEMU by
 * semihosting, takes one exception, and ends. */
#define FRAME __attribute__((noipa))

__attribute__((aligned(16), used)) static char stack[8192];
static volatile int ticks;

#if defined(__riscv)
#define NOW (*(volatile unsigned long *)0x200bff8)
#define DEADLINE (*(volatile unsigned long *)0x2004000)
__asm__(".section .text.startup\n.globl _start\n_start: la sp, stack + 8192\ncall main\n"
        ".size _start, . - _start\n.type _start, @function\n.text");

FRAME static void on_timer(void)
{
    DEADLINE = ++ticks < 3 ? NOW + 100 : -1;
}

__attribute__((interrupt("machine"), aligned(4))) static void vector(void)
{
    long cause;
    __asm__ volatile("csrr %0, mcause" : "=r"(cause));
    if (cause < 0)
        on_timer();
    else
        __asm__ volatile("csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0" ::: "t0");
}

FRAME static void set_up(void)
{
    DEADLINE = NOW + 1000;
    __asm__ volatile("csrw mtvec, %0; csrw mie, %1; csrsi mstatus, 8" ::"r"(vector), "r"(128));
}
#define TRAP() __asm__ volatile("ecall")
#define ASK_HOST_FOR_ERRNO()                                                          \
    __asm__ volatile("li a0, 0x13; .balign 16; .option push; .option norvc;"          \
                     "slli zero, zero, 31; ebreak; srai zero, zero, 7; .option pop" ::: "a0")
#define POWER_OFF() (*(volatile int *)0x100000 = 0x5555)
#define RESET() (*(volatile int *)0x100000 = 0x7777)
#else
#define GIC(offset) (*(volatile unsigned *)(0x8000000l + (offset)))
__asm__(".section .text.startup\n.globl _start\n_start: adrp x0, stack + 8192\n"
        "add sp, x0, :lo12:stack + 8192\nbl main\n.size _start, . - _start\n"
        ".type _start, @function\n.text\n.balign 2048\nvector: .skip 0x200\neret\n.balign 128\n"
        "stp x0, x1, [sp, -32]!\nstp x2, x30, [sp, 16]\nbl on_timer\nldp x2, x30, [sp, 16]\n"
        "ldp x0, x1, [sp], 32\neret\n.size vector, . - vector\n.type vector, @function");

FRAME __attribute__((used)) static void on_timer(void)
{
    unsigned interrupt = GIC(0x1000c);
    __asm__ volatile("msr cntv_tval_el0, %0" ::"r"(++ticks < 3 ? 1000l : 1l << 30));
    GIC(0x10010) = interrupt;
}

FRAME static void set_up(void)
{
    GIC(0) = GIC(0x10000) = 1, GIC(0x10004) = 255, GIC(0x100) = 1 << 27;
    __asm__ volatile("adr x9, vector; msr vbar_el1, x9; msr cntv_tval_el0, %0;"
                     "msr cntv_ctl_el0, %1; msr daifclr, 2" ::"r"(10000l), "r"(1l) : "x9");
}
#define TRAP() __asm__ volatile("svc 0")
#define ASK_HOST_FOR_ERRNO() __asm__ volatile("mov x0, 0x13; hlt 0xf000" ::: "x0")
#define POWER_OFF() __asm__ volatile("movz x0, 0x8400, lsl 16; movk x0, 8; hvc 0" ::: "x0")
#define RESET() __asm__ volatile("movz x0, 0x8400, lsl 16; movk x0, 9; hvc 0" ::: "x0")
#endif

FRAME static void wait_for_ticks(void)
{
    while (ticks < 3)
        ;
}

FRAME static void ask_host(void)
{
    ASK_HOST_FOR_ERRNO();
}

FRAME static void trap(void)
{
    TRAP();
}

int main(void)
{
#ifdef RESTARTS
    volatile int *restarts = (int *)(stack + (1 << 20)); /* QEMU loads the rest anew. */
    if ((*restarts)++ < RESTARTS) {
        RESET();
        for (;;)
            ;
    }
#endif
    set_up();
    wait_for_ticks();
    ask_host();
    trap();
#ifdef FOREVER
    for (;;)
        trap();
#endif
    POWER_OFF();
    for (;;)
        ;
}
