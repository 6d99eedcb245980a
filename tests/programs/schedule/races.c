/* Bugs that need a switch in a window of a few instructions, and a program without one. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { ROUNDS = 4 };

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static volatile int total, turn;
static pthread_barrier_t start;
static char order[2 * ROUNDS + 1];

static void *add(void *name)
{
    pthread_barrier_wait(&start);
    for (int i = 0; i < ROUNDS; i++)
        total++;
    return name;
}

static void *lock_both(void *name)
{
    pthread_mutex_t *outer = *(char *)name == 'a' ? &first : &second;
    pthread_mutex_t *inner = outer == &first ? &second : &first;
    pthread_barrier_wait(&start);
    for (int i = 0; i < ROUNDS; i++) {
        pthread_mutex_lock(outer);
        pthread_mutex_lock(inner);
        total++;
        pthread_mutex_unlock(inner);
        pthread_mutex_unlock(outer);
    }
    return name;
}

static void *add_under_lock(void *name)
{
    for (int i = 0; i < ROUNDS; i++) {
        pthread_mutex_lock(&first);
        order[total++] = *(char *)name;
        pthread_mutex_unlock(&first);
    }
    pthread_mutex_lock(&second);
    turn++;
    pthread_cond_broadcast(&changed);
    while (turn < 2)
        pthread_cond_wait(&changed, &second);
    pthread_mutex_unlock(&second);
    return name;
}

int main(int count, char **words)
{
    void *(*work)(void *) = !strcmp(words[1], "update") ? add
                            : !strcmp(words[1], "locks") ? lock_both
                                                         : add_under_lock;
    pthread_t a, b;
    pthread_barrier_init(&start, NULL, 2);
    pthread_create(&a, NULL, work, "a");
    pthread_create(&b, NULL, work, "b");
    pthread_join(a, NULL);
    pthread_join(b, NULL);
    puts(order);
    return count != 2 || total != 2 * ROUNDS;
}
