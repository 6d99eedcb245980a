/* Passes, since one thread is late. Only the time and the library's own locks order the two. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static volatile int total, last;
static volatile size_t size = 6;
char name[64];

static void transfer(pthread_mutex_t *from, pthread_mutex_t *to)
{
    pthread_mutex_lock(from);
    pthread_mutex_lock(to);
    pthread_mutex_unlock(to);
    pthread_mutex_unlock(from);
}

static void *work(void *who)
{
    int is_late = who != NULL;
    usleep(is_late * 500000);
    printf("%d is here\n", is_late);
    memcpy(name, is_late ? "late!" : "early", size);
    last = is_late;
    pthread_rwlock_rdlock(&table);
    for (int i = 0; i < 3; i++)
        total++;
    pthread_rwlock_unlock(&table);
    printf("%d is done\n", is_late);
    transfer(is_late ? &second : &first, is_late ? &first : &second);
    return NULL;
}

int main(void)
{
    pthread_t early, late;
    pthread_create(&early, NULL, work, NULL);
    usleep(500000);
    pthread_create(&late, NULL, work, "late");
    pthread_join(early, NULL);
    pthread_join(late, NULL);
    return total != 6;
}
