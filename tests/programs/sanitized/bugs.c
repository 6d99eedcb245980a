/* Correct, unless its argument names a bug for a sanitizer to find. */
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static volatile int shared;
static atomic_int ready;

/* The only pointer to its block is on its own stack, or in a register. */
static void *hold_a_block(void *is_busy)
{
    volatile char *block = malloc(77);
    ready++;
    for (;;) {
        block[0] = 1;
        if (!is_busy)
            pause();
    }
}

static void *race(void *unused)
{
    shared = 1;
    atomic_store_explicit(&ready, 1, memory_order_relaxed);
    return unused;
}

static void *leak(void *unused)
{
    for (int i = 0; i < 10; i++)
        *(volatile char *)malloc(123) = 0;
    return unused;
}

int main(int count, char **arguments)
{
    const char *wanted = count > 1 ? arguments[1] : "";
    char *volatile block = malloc(10);
    pthread_t thread;
    if (!strcmp(wanted, "overflow"))
        block[10] = 1;
    if (!strcmp(wanted, "uninitialized") && block[3] == 42)
        puts("42");
    if (!strcmp(wanted, "arithmetic"))
        shared = INT_MAX - 1 + count;
    if (!strcmp(wanted, "race")) {
        pthread_create(&thread, NULL, race, NULL);
        while (!atomic_load_explicit(&ready, memory_order_relaxed))
            usleep(1000);
        shared = 2;
        pthread_join(thread, NULL);
    }
    if (!strcmp(wanted, "leak")) {
        pthread_create(&thread, NULL, leak, NULL);
        pthread_join(thread, NULL);
    }
    if (!strcmp(wanted, "threads")) {
        for (int i = 0; i < 100; i++) /* more addresses than a sanitizer allows */
            munmap(mmap(NULL, 1 << 27, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1 << 27);
        pthread_create(&thread, NULL, hold_a_block, NULL);
        pthread_create(&thread, NULL, hold_a_block, "busy");
        while (ready < 2)
            usleep(1000);
    }
    free(block);
    puts("done");
    return fflush(stdout);
}
