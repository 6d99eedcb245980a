/* fib(n) makes 2 * fib(n + 1) - 1 calls. The volatile keeps them all calls at any level. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) long fib(int n)
{
    volatile long sum = n < 2 ? n : fib(n - 1) + fib(n - 2);
    return sum;
}

int main(int argc, char **argv)
{
    printf("%ld\n", fib(argc > 1 ? atoi(argv[1]) : 15));
    return 0;
}
