/* Generated code calls `work`, which only at its end writes a map, to the path given, and crashes. */
#include <stdlib.h>

#include "templates.h"

static const char *pattern;
static char *memory;

FRAME static void work(void)
{
    char path[64];
    for (volatile int i = 0; i < 1000000; i++)
        ;
    getppid();
    sprintf(path, pattern, getpid());
    dprintf(creat(path, 0600), "%lx %x compiled\n", (long)memory, SLOT);
    abort();
}

int main(int count, char **words)
{
    static const char CALLS_ITS_ARGUMENT[] = {0x50, 0xff, 0xd7, 0x58, 0xc3}; /* x86-64 */
    pattern = words[1];
    memory = memcpy(fresh(4096), CALLS_ITS_ARGUMENT, sizeof CALLS_ITS_ARGUMENT);
    ((routine *)memory)(work, NULL);
    return 0;
}
