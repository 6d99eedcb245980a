/* Direct, indirect and library calls, in several threads. */
#include "flow.h"

#include <pthread.h>

static _Atomic long comparisons;

FRAME static long fibonacci(int n)
{
    long sum = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    __asm__ volatile("" : "+r"(sum));
    return sum;
}

FRAME static int compare(const void *left, const void *right)
{
    comparisons++;
    return *(const int *)left - *(const int *)right;
}

FRAME static void *worker(void *unused)
{
    int numbers[200];
    for (int i = 0; i < 200; i++)
        numbers[i] = i * 37 % 200;
    qsort(numbers, 200, sizeof *numbers, compare);
    fibonacci(20);
    EXPECT("worker");
    return NULL;
}

THREADED_SCENARIO(threads)
{
    pthread_t workers[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&workers[i], NULL, worker, NULL);
    for (int i = 0; i < 3; i++)
        pthread_join(workers[i], NULL);
    EXPECT_CALLS(fibonacci, 3 * 21891);
    EXPECT_CALLS(compare, comparisons);
    EXPECT_CALLS(worker, 3);
}
