/* Takes in the order of threads. One of them blocks for good, and others spin. */
#include "show.h"

enum { THREADS = 4, ROUNDS = 3000 };

static volatile unsigned racy, baton;
static unsigned ordered, atomic;
static pthread_mutex_t mutex;

static void *race(void *given)
{
    size_t own = (size_t)given;
    while (baton != own)
        ;
    baton = own + 1;
    for (int i = 0; i < ROUNDS; i++) {
        racy = racy * 3 + own;
        __atomic_fetch_add(&atomic, 1, __ATOMIC_RELAXED);
        pthread_mutex_lock(&mutex);
        ordered = ordered * 3 + own;
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

static void *block(void *nothing)
{
    int ends[2];
    pipe(ends);
    return (void *)read(ends[0], ends, 1);
}

static char buffer[1 << 17];

static void *drain(void *end)
{
    while (read((size_t)end, buffer + 1, sizeof buffer - 1) > 0)
        ;
    return NULL;
}

static void share_a_buffer(void)
{
    int ends[2];
    pthread_t thread;
    pipe(ends);
    pthread_create(&thread, NULL, drain, (void *)(size_t)ends[0]);
    for (int i = 0; i < 20; i++)
        buffer[0] = i, write(ends[1], buffer, sizeof buffer);
    close(ends[1]);
    pthread_join(thread, NULL);
    SHOW(buffer);
}

static void run(int protocol)
{
    pthread_t threads[THREADS];
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutex_init(&mutex, &attributes);
    baton = atomic = 0;
    for (size_t i = THREADS; i--;)
        pthread_create(&threads[i], NULL, race, (void *)i);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    EXPECT(atomic == THREADS * ROUNDS);
    SHOW(racy), SHOW(ordered);
}

int main(void)
{
    pthread_create(&(pthread_t){0}, NULL, block, NULL);
    share_a_buffer();
    run(PTHREAD_PRIO_NONE);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) /* The host's kernel reads these locks. */
        run(PTHREAD_PRIO_INHERIT);
}
