/* crowd threads|processes N: starts N short workers, ten at a time, and waits for each. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TEAM = 10 };

__attribute__((noinline)) void *work(void *unused)
{
    pthread_setname_np(pthread_self(), "worker");
    for (volatile int i = 0; i < 1000; i++)
        ;
    return NULL;
}

__attribute__((noinline)) void team_is_done(void)
{
    __asm__ volatile("");
}

int main(int argc, char **argv)
{
    int in_threads = argv[1][0] == 't';
    pthread_t threads[TEAM];
    for (int left = atoi(argv[2]); left > 0; left -= TEAM) {
        for (int i = 0; i < TEAM; i++)
            if (in_threads)
                pthread_create(&threads[i], NULL, work, NULL);
            else if (fork() == 0)
                work(NULL), _exit(0);
        for (int i = 0; i < TEAM; i++)
            in_threads ? pthread_join(threads[i], NULL) : wait(NULL);
        team_is_done();
    }
    return 0;
}
