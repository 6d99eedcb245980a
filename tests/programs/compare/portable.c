/* Correct everywhere, and full of what compilers treat differently. */
#include <ctype.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 200, JOBS = 40, WORKERS = 3 };
static int values[COUNT], next_job;
static int64_t results[JOBS];

static int by_size(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
static int larger(int a, int b) { return a > b ? a : b; }
static int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }

__attribute__((noinline)) static int64_t solve(int job)
{
    int64_t sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += larger(values[i], job) / (i + 1);
    return sum;
}

static void *work(void *unused)
{
    for (int job; (job = __atomic_fetch_add(&next_job, 1, __ATOMIC_RELAXED)) < JOBS;)
        results[job] = solve(job);
    return unused;
}

__attribute__((noinline)) static int first(void) { return values[1]; }
__attribute__((noinline)) static int second(void) { return values[2]; }

int main(void)
{
    char word[16];
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    for (int i = 0; i < COUNT; i++)
        values[i] = i * 7919 % 1009;
    qsort(values, COUNT, sizeof *values, by_size);
    pthread_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        pthread_create(&workers[i], NULL, work, NULL);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    strcpy(word, "42 words");
    for (size_t i = 0; i < strlen(word); i++)
        putchar(toupper(word[i]));
    printf("\n");
    printf("%d %d\n", first(), second());
    printf("%d %.1Lf\n", gcd(values[9], atoi(word)), (long double)results[7] / 2);
    return 0;
}
