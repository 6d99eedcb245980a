/* Always deadlocks, on a mutex that was taken before there were threads and a read-write lock. */
#include <pthread.h>
#include <semaphore.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, other = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static sem_t is_reading;

static void *read_table(void *nothing)
{
    pthread_rwlock_rdlock(&table);
    sem_post(&is_reading);
    pthread_mutex_trylock(&mutex);
    pthread_mutex_lock(&mutex);
    return nothing;
}

static void *wait_in_vain(void *nothing)
{
    pthread_mutex_lock(&other);
    while (!nothing)
        pthread_cond_wait(&never, &other);
    return nothing;
}

int main(void)
{
    pthread_t thread;
    sem_init(&is_reading, 0, 0);
    pthread_mutex_lock(&mutex);
    pthread_create(&thread, NULL, wait_in_vain, NULL);
    pthread_create(&thread, NULL, read_table, NULL);
    sem_wait(&is_reading);
    return pthread_rwlock_wrlock(&table);
}
