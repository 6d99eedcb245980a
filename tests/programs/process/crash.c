/* Dies in the way that argv[1] names. Tests find the lines by their comments. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static int *volatile nowhere;
static void (*volatile nothing)(void);
static volatile int sink;

static inline __attribute__((always_inline)) void poke(void)
{
    *nowhere = 1; /* store */
}

FRAME void descend(void)
{
    volatile char room[1000];
    room[0] = 1;
    if (room[0])
        descend(); /* recursion */
    sink = room[0];
}

FRAME void *fail(void *how)
{
    if (!strcmp(how, "abort"))
        abort(); /* abort */
    else if (!strcmp(how, "null"))
        nothing(); /* null */
    else if (!strcmp(how, "overflow"))
        descend(); /* overflow */
    else if (!strcmp(how, "kill"))
        kill(getpid(), SIGKILL); /* kill */
    else if (!strcmp(how, "term"))
        raise(SIGTERM);
    else if (!strcmp(how, "hang"))
        pause(); /* hang */
    else
        poke(); /* poke */
    sink++;
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (!strcmp(argv[1], "thread"))
        pthread_create(&thread, NULL, fail, argv[argc - 1]), pthread_join(thread, NULL);
    else if (!strcmp(argv[1], "child") && fork())
        wait(NULL);
    else
        fail(argv[1]); /* main */
    return 0;
}
