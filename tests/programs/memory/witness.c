/* Its threads and a child take turns at shared numbers, and it prints who changed each last. With
 * an argument, it counts to that between two of its steps, so that a recording has many chunks. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int preset[4] = {11, 22, 33, 44}; /* No instruction touches the last two. */
volatile long racy, early, late, environment_size;
char received[16], copied[40], cleared[9000];
static long rounds;

static void work(void)
{
    for (volatile long i = 0; i < rounds; i++)
        ;
}

static void *race(void *own)
{
    for (int i = 0; i < 20000; i++)
        racy = (long)own + i;
    work();
    return NULL;
}

static void *wait_for_main(void *pipe_end)
{
    read(*(int *)pipe_end, received, sizeof received);
    return NULL;
}

static void on_signal(int number)
{
    late = number;
}

static char *mapped(size_t size, int sharing)
{
    return mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
}

int main(int count, char **arguments)
{
    rounds = count > 1 ? atol(arguments[1]) : 0;
    early = 5;
    __sync_bool_compare_and_swap(&preset[0], 1, 2); /* It fails. */
    __sync_bool_compare_and_swap(&preset[1], 22, 23);
    for (char **each = environ; *each; each++)
        environment_size += strlen(*each);
    char *hidden = mapped(8192, MAP_PRIVATE), *moved = mapped(4096, MAP_PRIVATE);
    volatile int *shared = (int *)mapped(4096, MAP_SHARED);
    strcpy(hidden + 4096, "hidden"), strcpy(moved, "moved");
    mprotect(hidden, 8192, PROT_NONE);
    moved = mremap(moved, 4096, 1 << 20, MREMAP_MAYMOVE);
    shared[0] = 1, shared[1] = 2;
    pid_t child = fork();
    if (!child) {
        work();
        shared[0] = 77;
        _exit(0);
    }

    int ends[2];
    pthread_t reader, racers[2];
    pipe(ends);
    pthread_create(&reader, NULL, wait_for_main, ends);
    pthread_create(racers, NULL, race, (void *)1000000);
    pthread_create(racers + 1, NULL, race, (void *)2000000);
    pthread_join(racers[0], NULL), pthread_join(racers[1], NULL);
    waitpid(child, NULL, 0);
    write(ends[1], "by the kernel", 13);
    pthread_join(reader, NULL);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    mprotect(hidden, 8192, PROT_READ);
    volatile size_t size = 24, large = 8000;
    char text[24];
    for (size_t i = 0; i < size; i++)
        text[i] = i;
    memcpy(copied + 3, text, size);
    memset(cleared + 500, 0, large);
    printf("%ld %d %p %p %s %s %d\n", racy, (int)child, (void *)shared, (void *)moved, moved,
           hidden + 4096, shared[0] + shared[1]);
}
