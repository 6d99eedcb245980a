/* Counts under a lock that is made of the kernel's compare-and-exchange. */
#include <pthread.h>
#include <sched.h>

#define kernel_exchange ((int (*)(int old, int new, int *word))0xffff0fc0)

static int lock;
static volatile int total;

static void *add(void *nothing)
{
    while (kernel_exchange(0, 1, &lock))
        sched_yield();
    total++;
    kernel_exchange(1, 0, &lock);
    return nothing;
}

int main(void)
{
    pthread_t other;
    pthread_create(&other, NULL, add, NULL);
    add(NULL);
    pthread_join(other, NULL);
    return total != 2;
}
