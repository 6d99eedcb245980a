/* Optimizers copy these lines, or spread them out. gcov must agree on those marked "checked". */
#include <string.h>

volatile unsigned sink, limit = 200;

static inline unsigned mixed(unsigned n)
{
    sink = n * 31; /* checked: inlined into several callers */
    return sink;
}

__attribute__((noinline)) unsigned collatz(unsigned n)
{
    unsigned steps = 0;
    while (n != 1) { /* checked: its test is rotated */
        if (n & 1)
            n = 3 * n + sink % 1 + 1;
        else
            n /= 2;
        steps++; /* checked with gcc: copied into both arms */
    }
    return steps;
}

__attribute__((noinline)) void unrolled(void)
{
    for (int i = 0; i < 3; i++) {
        sink += i; /* checked with gcc */
        sink ^= 5; /* checked with gcc */
    }
}

__attribute__((noinline)) void spread(unsigned n)
{
    struct { char bytes[400]; } cleared = {{0}}; /* checked with gcc: x86 repeats an instruction */
    __asm__ volatile("" : : "r"(&cleared) : "memory");
    if (n % 3 && sink > 7 && mixed(n) % 5) /* checked: one visit, in several blocks */
        sink++;
    if (n & 1) sink += limit; else mixed(mixed(n)); /* checked */
}

static inline __attribute__((always_inline)) unsigned square(unsigned n)
{
    return n * n; /* inlined into both arms of a choice, which gcov miscounts */
}

static inline __attribute__((always_inline)) unsigned fivefold(unsigned n)
{
    return n * 5; /* checked at -O0: its line runs on into the other arm */
}

static inline __attribute__((always_inline)) unsigned sevenfold(unsigned n)
{
    return n * 7; /* checked at -O0 */
}

__attribute__((noinline)) void choose(void)
{
    for (unsigned i = 0; i < 10; i++)
        sink += i > 7 ?
            square(limit) :
            square(i);
    for (int i = 0; i < 10; i++)
        sink += i < 3 ? fivefold(i) : sevenfold(i);
}

int main(void)
{
    unsigned sum = 0;
    for (unsigned i = 1, last = limit; i < last; i++) {
        sum += collatz(i); /* checked */
        mixed(sum);
        spread(i);
        unrolled();
    }
    choose();
    return sum == 0;
}
