/* Joins a thread that has ended, which takes no syscall. */
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>

static void *work(void *nothing)
{
    for (volatile int i = 0; i < 1000000; i++)
        ;
    return nothing;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    while (pthread_tryjoin_np(thread, NULL))
        usleep(20000);
    return 0;
}
