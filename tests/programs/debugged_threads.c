/* Three threads call one function, in turns that end anywhere. A child then aborts. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int calls;

static void count(void)
{
    __atomic_fetch_add(&calls, 1, __ATOMIC_SEQ_CST);
}

static void *work(void *barrier)
{
    pthread_barrier_wait(barrier);
    for (int i = 0; i < 40; i++)
        count();
    return NULL;
}

int main(void)
{
    pthread_barrier_t all;
    pthread_t threads[2];
    pthread_barrier_init(&all, NULL, 3);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, &all);
    work(&all);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    if (!fork())
        abort();
    wait(NULL);
    execl("/bin/true", "true", NULL);
}
