/* Hands plain data from thread to thread in every way that leaves no race and no lock cycle. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { THREADS = 3, SIZE = 64 };

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER, a = PTHREAD_MUTEX_INITIALIZER,
                       b = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_spinlock_t spin;
static pthread_barrier_t barrier;
static sem_t posted;
static atomic_int own_lock, futex, users = THREADS;
static int ends[2], turn;
static volatile int given, by_mutex, by_table, by_spin, by_own_lock, by_once, by_semaphore, by_pipe,
    by_futex, by_barrier[THREADS], by_count[THREADS], results[THREADS];

static void initialize(void)
{
    by_once++;
}

static void use_locks(void)
{
    pthread_once(&once, initialize);
    pthread_mutex_lock(&a);
    by_mutex += by_once + given;
    pthread_mutex_unlock(&a);
    pthread_rwlock_rdlock(&table);
    (void)by_table;
    pthread_rwlock_unlock(&table);
    pthread_rwlock_wrlock(&table);
    by_table++;
    pthread_rwlock_unlock(&table);
    pthread_spin_lock(&spin);
    by_spin++;
    pthread_spin_unlock(&spin);
    while (atomic_exchange_explicit(&own_lock, 1, memory_order_acquire))
        sched_yield();
    by_own_lock++;
    atomic_store_explicit(&own_lock, 0, memory_order_release);
}

static void nest(pthread_mutex_t *outer, pthread_mutex_t *inner)
{
    pthread_mutex_lock(outer);
    pthread_mutex_lock(inner);
    pthread_mutex_unlock(inner);
    pthread_mutex_unlock(outer);
}

static void nest_harmlessly(long id)
{
    pthread_mutex_lock(&gate);
    nest(id ? &a : &b, id ? &b : &a);
    pthread_mutex_unlock(&gate);
    pthread_mutex_lock(&b);
    if (!pthread_mutex_trylock(&a))
        pthread_mutex_unlock(&a);
    pthread_mutex_unlock(&b);
    pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&gate);
    while (turn != id)
        pthread_cond_wait(&changed, &gate);
    pthread_mutex_unlock(&gate);
    nest(id ? &a : &b, id ? &b : &a);
    pthread_mutex_lock(&gate);
    turn++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&gate);
}

static void send(void)
{
    by_semaphore++;
    sem_post(&posted);
    by_pipe++;
    if (write(ends[1], "", 1) != 1)
        abort();
    by_futex++;
    futex = 1;
    syscall(SYS_futex, &futex, FUTEX_WAKE_PRIVATE, 1);
}

static void receive(void)
{
    sem_wait(&posted);
    by_semaphore++;
    poll(&(struct pollfd){ends[0], POLLIN}, 1, -1);
    by_pipe++;
    while (!futex)
        syscall(SYS_futex, &futex, FUTEX_WAIT_PRIVATE, 0, NULL);
    by_futex++;
}

static void *use_memory(void *nothing)
{
    volatile int on_stack = 0;
    char *volatile small = malloc(SIZE), *volatile large = malloc(100 * SIZE);
    char *mapped = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    volatile size_t size = SIZE;
    memset(small, on_stack++, size), memset(large, 1, size), memset(mapped, 1, size);
    free(small), free(large), munmap(mapped, SIZE);
    return nothing;
}

static void *work(void *number)
{
    long id = (long)number;
    pthread_t detached;
    use_locks();
    if (id < 2)
        id ? receive() : send();
    by_barrier[id]++;
    pthread_barrier_wait(&barrier);
    results[id] = by_barrier[(id + 1) % THREADS];
    nest_harmlessly(id);
    for (int i = 0; i < 3; i++) {
        pthread_create(&detached, NULL, use_memory, NULL);
        pthread_detach(detached);
        usleep(1000);
    }
    by_count[id]++;
    if (atomic_fetch_sub_explicit(&users, 1, memory_order_release) == 1) {
        atomic_thread_fence(memory_order_acquire);
        by_count[0]++, by_count[1]++;
    }
    return use_memory(NULL);
}

int main(void)
{
    pthread_t threads[THREADS];
    pthread_spin_init(&spin, 0);
    pthread_barrier_init(&barrier, NULL, THREADS);
    sem_init(&posted, 0, 0);
    given = pipe(ends);
    nest(&b, &a);
    for (long id = 0; id < THREADS; id++)
        pthread_create(&threads[id], NULL, work, (void *)id);
    for (long id = 0; id < THREADS; id++)
        pthread_join(threads[id], NULL), results[id]++;
    nest(&b, &a);
    return by_mutex != THREADS;
}
