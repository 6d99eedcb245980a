/* Uses every kind of event. With an argument, it stops and starts the recording, and may crash. */
#include <pthread.h>
#include <stdlib.h>

#include "emutrace.h"

#define FRAME __attribute__((noipa))

static volatile int sink;

FRAME void wanted(void) { sink++; }
FRAME void unwanted(void) { sink++; }

FRAME void *serve(void *name)
{
    for (int id = 0; id < 3; id++) {
        emutrace_begin_with((const char *)name, "id=%d&path=/a%%26b&share=%.2f", id, 0.25);
        emutrace_begin("inner");
        emutrace_counter("queue", 10 * id - 5);
        emutrace_end(NULL);
        emutrace_end_with((const char *)name, "status=%s", "ok");
    }
    return NULL;
}

FRAME void in_phases(const char *how)
{
    for (int round = 0; round < 3; round++) {
        emutrace_start();
        emutrace_mark("round");
        wanted();
        emutrace_stop();
        unwanted();
    }
    if (*how == 'c')
        abort();
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return in_phases(argv[1]), 0;
    pthread_t thread;
    pthread_create(&thread, NULL, serve, (void *)"theirs");
    pthread_join(thread, NULL);
    serve((void *)"ours");
    errno = 7;
    emutrace_mark_with("<b>50%?\n\"", "n=%d", 1);
    return errno != 7;
}
