/* phases N [threads]: N ticks, first_mark, 10 ticks, second_mark, N ticks, all under `run`. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define FRAME __attribute__((noipa))

static long rounds;

FRAME void tick(void) {}
FRAME void first_mark(void) {}
FRAME void second_mark(void) {}

FRAME void ticks(long count)
{
    while (count--)
        tick();
}

FRAME void *beside(void *unused)
{
    ticks(4 * rounds);
    return NULL;
}

FRAME void run(void)
{
    ticks(rounds);
    first_mark();
    ticks(10);
    second_mark();
    ticks(rounds);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    rounds = atol(argv[1]);
    if (argc > 2)
        pthread_create(&thread, NULL, beside, NULL);
    run();
    if (argc > 2)
        pthread_join(thread, NULL);
    puts("finished");
    return 5;
}
