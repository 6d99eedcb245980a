/* A thread goes through a long loop, and then does as its argument says. */
#include <pthread.h>
#include <stdio.h>

static volatile int sink, *volatile target;
static char pages[1 << 18];

static void *work(void *argument)
{
    const char *how = argument;
    for (int i = 0; i < (int)sizeof pages; i++)
        if (i % 3)
            pages[i]++;
    target = (int *)((unsigned long)&sink * (how[0] >> 3 & 1)); /* NULL for 'c' */
    *target = 1; /* crashes */
    if (how[0] == 'y') /* decides */
        sink++;
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    pthread_create(&thread, NULL, work, argv[argc - 1]);
    pthread_join(thread, NULL);
    puts("done");
    return 0;
}
