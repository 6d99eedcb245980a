/* Correct everywhere, but a thread waits more often if it is SLOW, as timing would have it. */
#include <pthread.h>
#include <stdio.h>

static volatile int polls = SLOW, sink;
static volatile char byte = BYTE;

static void *wait_for_work(void *unused)
{
    while (polls > 0) /* waits */
        polls--;
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_work, NULL);
    pthread_join(thread, NULL);
    printf("");
    if (byte < 0) /* decides */
        sink++;
    puts("done");
    return 0;
}
