/* Threads of two processes share memory, and write until they are killed. */
#include "show.h"

#include <sys/prctl.h>

static volatile unsigned *words;

static void *chatter(void *nothing)
{
    for (;;) {
        for (int i = 0; i < 20000; i++)
            words[i % 8] = words[(i + 1) % 8] * 3 + 1;
        show("words", words, 32);
        usleep(1000);
    }
}

int main(void)
{
    words = map(PAGE, MAP_SHARED, -1);
    if (!fork())
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    pthread_create(&(pthread_t){0}, NULL, chatter, NULL);
    chatter(NULL);
}
