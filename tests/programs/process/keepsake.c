/* For aarch64, with no library, so that its recording holds only our own code. It has a thread, a
 * signal, a pause in its recording, an event, a child and a crash. */
#define FRAME __attribute__((noipa))
enum { ACCESS = 48, EXIT = 93, FUTEX = 98, KILL_THREAD = 130, SIGACTION = 134, GETTID = 178 };
enum { CLONE = 220, WAIT = 260, AS_THREAD = 0x50f00, CHILD_SIGNAL = 17, USER_SIGNAL = 10 };

long answer;
static volatile int has_begun;
__attribute__((aligned(16))) static char stack[4096];

__attribute__((always_inline)) static inline long call(long number, long a, long b, long c, long d)
{
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}

FRAME static long fib(long n)
{
    return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

FRAME static void tell(const char *message)
{
    call(ACCESS, -100, (long)message, 0, 0);
}

FRAME static void on_signal(void)
{
    tell("/.emutrace/stop");
    fib(5);
    tell("/.emutrace/start");
    tell("/.emutrace/mark/back?answer=55");
}

FRAME static void sleeper(void)
{
    for (has_begun = 1;;)
        call(FUTEX, (long)&has_begun, 0, 1, 0);
}

FRAME static void crash(volatile long *nowhere)
{
    *nowhere = answer;
}

FRAME void begin(void)
{
    answer = fib(10);
    if (!call(CLONE, CHILD_SIGNAL, 0, 0, 0))
        call(EXIT, fib(3), 0, 0, 0);
    call(WAIT, -1, 0, 0, 0);
    if (!call(CLONE, AS_THREAD, (long)(stack + sizeof stack), 0, 0))
        sleeper();
    while (!has_begun)
        call(124, 0, 0, 0, 0); /* sched_yield */
    long action[4] = {(long)on_signal};
    call(SIGACTION, USER_SIGNAL, (long)action, 0, 8);
    call(KILL_THREAD, call(GETTID, 0, 0, 0, 0), USER_SIGNAL, 0, 0);
    crash(0);
}

void _start(void)
{
    begin();
}
