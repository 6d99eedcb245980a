#include "early_fork.h"

#include "private.h"

enum { SEARCHED_WORDS = 256 };

static pid_t *cached_id;

pid_t fork_while_installed(void)
{
    pid_t *thread = (pid_t *)pthread_self(), before[SEARCHED_WORDS], parent = getpid();
    memcpy(before, thread, sizeof before);
    pid_t child = fork(), own = getpid();
    for (size_t i = 0; !child && !cached_id && i < SEARCHED_WORDS; i++)
        if (before[i] == parent && thread[i] == own)
            *(cached_id = &thread[i]) = parent;
    require(child || cached_id, "cannot be forked");
    return child;
}

void finish_early_fork(void)
{
    if (cached_id)
        *cached_id = getpid();
}
