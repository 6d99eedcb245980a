/* A lost wake-up. The waiter tests the flag before it takes the lock, so it sleeps for ever if the
 * worker finishes between the two. The worker's job nearly always takes far too long for that. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { JOBS = 5, STEPS = 20000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static atomic_int is_done;

static void *work(void *unused)
{
    for (volatile int step = 0; step < STEPS; step++)
        ;
    pthread_mutex_lock(&lock);
    is_done = 1;
    pthread_cond_signal(&finished);
    pthread_mutex_unlock(&lock);
    return unused;
}

static void await_job(int job)
{
    if (!is_done) {
        printf("waiting for job %d\n", job);
        pthread_mutex_lock(&lock);
        pthread_cond_wait(&finished, &lock);
        pthread_mutex_unlock(&lock);
    }
}

int main(void)
{
    for (int job = 0; job < JOBS; job++) {
        pthread_t worker;
        is_done = 0;
        pthread_create(&worker, NULL, work, NULL);
        await_job(job);
        pthread_join(worker, NULL);
    }
    puts("all done");
    return 0;
}
