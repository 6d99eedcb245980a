/* Takes in the order of processes that share memory, and what their sudden ends leave there. */
#include "show.h"

#include <sys/shm.h>

enum { ROUNDS = 20000, KILLS = 4 };

static void race(volatile unsigned *word)
{
    pid_t child = fork();
    for (int i = 0; i < ROUNDS; i++)
        *word = *word * 3 + !child;
    if (!child)
        _exit(0);
    waitpid(child, NULL, 0);
    SHOW(*word);
}

static pid_t start_counting(volatile unsigned *words)
{
    words[0] = 0;
    pid_t child = fork();
    while (!child)
        words[0]++, words[1]++, words[2]++, words[3]++, words[4]++, words[5]++;
    while (!words[0])
        ;
    return child;
}

/* The timer kills it in its turn, most likely within a block. */
static void sudden_end(volatile unsigned *words)
{
    if (!fork()) {
        timer_t timer;
        timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGKILL}, &timer);
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 2000000}, NULL);
        for (;;)
            words[0]++, words[1]++, words[2]++, words[3]++, words[4]++, words[5]++;
    }
    wait(NULL);
    show("killed", words, PAGE);
}

static void stopped_sharer(volatile unsigned *words)
{
    pid_t child = start_counting(words);
    kill(child, SIGSTOP);
    waitpid(child, NULL, WUNTRACED);
    for (int i = 0; i < ROUNDS; i++)
        words[1]++;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    show("stopped", words, PAGE);
}

static void orphaned_mutex(pthread_mutex_t *mutex, int signal)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(mutex, &attributes);
    IN_CHILD(pthread_mutex_lock(mutex), raise(signal));
    SHOW(*mutex);
}

int main(void)
{
    unsigned *words = map(PAGE, MAP_SHARED, -1);
    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    unsigned *attached = shmat(segment, NULL, 0);
    shmctl(segment, IPC_RMID, NULL);
    race(words), race(attached), race(map(PAGE, MAP_SHARED, new_file("shared", PAGE)));
    shmdt(attached);
    for (int i = 0; i < KILLS; i++)
        sudden_end(words);
    stopped_sharer(words);
    int signals[] = {0, SIGTERM, SIGKILL};
    for (int i = 0; i < 3; i++)
        orphaned_mutex(map(PAGE, MAP_SHARED, -1), signals[i]);
}
