/* A thousand threads that are all alive at once. */
#include "show.h"

enum { THREADS = 1000 };

static pthread_barrier_t all;
static volatile unsigned racy;

static void *work(void *own)
{
    pthread_barrier_wait(&all);
    racy = racy * 3 + (size_t)own;
    return NULL;
}

int main(void)
{
    static pthread_t threads[THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 17);
    pthread_barrier_init(&all, NULL, THREADS);
    for (size_t i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], &attributes, work, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    SHOW(racy);
}
