/* Threads that are cancelled, take signals, or die with a lock. */
#include "expect.h"

#include <sys/mman.h>

enum { THREADS = 4 };

static __thread long own;
static pthread_barrier_t all_started;
static int cleaned;

static void clean(void *nothing)
{
    cleaned++;
}

static void *sleeper(void *nothing)
{
    pthread_cleanup_push(clean, NULL);
    sleep(100);
    pthread_cleanup_pop(0);
    return NULL;
}

static void cancel_a_sleeper(void)
{
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, sleeper, NULL);
    usleep(100000);
    pthread_cancel(thread);
    EXPECT(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && cleaned == 1);
}

static void ignore(int number)
{
}

static void *keeps_its_storage(void *mark)
{
    own = (long)mark;
    pthread_barrier_wait(&all_started);
    raise(SIGUSR1);
    EXPECT(*(volatile long *)&own == (long)mark);
    return NULL;
}

static void signal_each_thread(void)
{
    pthread_t threads[THREADS];
    signal(SIGUSR1, ignore);
    pthread_barrier_init(&all_started, NULL, THREADS + 1);
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, keeps_its_storage, (void *)(i + 1));
    keeps_its_storage((void *)99);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void *lock(void *mutex)
{
    pthread_mutex_lock(mutex);
    return NULL;
}

static void die_with_a_lock(int sharing)
{
    pthread_mutex_t *mutex =
        mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&attributes, sharing);
    EXPECT(pthread_mutex_init(mutex, &attributes) == 0);
    if (sharing == PTHREAD_PROCESS_SHARED) {
#if __SIZEOF_POINTER__ == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
        EXPECT(IN_CHILD(lock(mutex), raise(SIGKILL)) == -SIGKILL);
#else
        EXPECT(IN_CHILD(lock(mutex)) == 0);
#endif
    } else {
        pthread_t thread;
        pthread_create(&thread, NULL, lock, mutex);
        pthread_join(thread, NULL);
    }
    EXPECT(pthread_mutex_trylock(mutex) == EOWNERDEAD);
}

int main(void)
{
    cancel_a_sleeper();
    signal_each_thread();
    die_with_a_lock(PTHREAD_PROCESS_PRIVATE);
    die_with_a_lock(PTHREAD_PROCESS_SHARED);
}
