/* Announces from a signal handler, whose stack QEMU 7.2 misaligns on x86-64. */
#include <signal.h>

#include "emutrace.h"

static void handle(int number)
{
    emutrace_mark("plain");
    emutrace_mark_with("formatted", "number=%d&share=%g", number, 0.5);
}

int main(void)
{
    signal(SIGUSR1, handle);
    return raise(SIGUSR1);
}
