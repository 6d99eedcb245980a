/* Passes a message by a flag: with a release and an acquire, with fences, or with neither. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

static atomic_int released, fenced, relaxed;
char by_release[32], by_fences[32], by_nothing[32];
static volatile size_t size = 6;

static void *send(void *text)
{
    memcpy(by_release, text, size);
    atomic_store_explicit(&released, 1, memory_order_release);
    memcpy(by_fences, text, size);
    atomic_thread_fence(memory_order_release);
    atomic_store_explicit(&fenced, 1, memory_order_relaxed);
    memcpy(by_nothing, text, size);
    atomic_store_explicit(&relaxed, 1, memory_order_relaxed);
    return NULL;
}

int main(void)
{
    pthread_t sender;
    pthread_create(&sender, NULL, send, "hello");
    while (!atomic_load_explicit(&released, memory_order_acquire))
        sched_yield();
    int sum = *(volatile char *)by_release;
    while (!atomic_load_explicit(&fenced, memory_order_relaxed))
        sched_yield();
    atomic_thread_fence(memory_order_acquire);
    sum += *(volatile char *)by_fences;
    while (!atomic_load_explicit(&relaxed, memory_order_relaxed))
        sched_yield();
    sum += *(volatile char *)by_nothing;
    pthread_join(sender, NULL);
    return sum != 3 * 'h';
}
