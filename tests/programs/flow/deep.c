/* Recursion a million deep, left once by returns and once by a longjmp. */
#include "flow.h"

#include <pthread.h>
#include <setjmp.h>

static jmp_buf surface;

FRAME static void sink(int left, int jumps)
{
    if (left > 1)
        sink(left - 1, jumps);
    else if (jumps)
        longjmp(surface, 1);
    STAY();
}

FRAME static void *diver(void *unused)
{
    sink(1000000, 0);
    EXPECT("diver");
    if (!setjmp(surface))
        sink(1000000, 1);
    EXPECT("diver");
    return NULL;
}

SCENARIO(deep_recursion)
{
    pthread_t thread;
    pthread_attr_t roomy;
    pthread_attr_init(&roomy);
    pthread_attr_setstacksize(&roomy, 256 << 20);
    pthread_create(&thread, &roomy, diver, NULL);
    pthread_join(thread, NULL);
    EXPECT_CALLS(sink, 2000000);
}
