/* A little of all that a recording can hold, in few instructions. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "emutrace.h"

volatile long counter;

static void on_signal(int number) { counter += number; }

__attribute__((noipa)) long work(long depth) { return depth ? counter += work(depth - 1) : 1; }

static void *in_thread(void *unused)
{
    emutrace_begin("span");
    emutrace_counter("counter", work(3));
    emutrace_end(NULL);
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    if (!fork())
        _exit(work(2));
    wait(NULL);
    raise(SIGKILL);
}
