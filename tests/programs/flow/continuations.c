/* A continuation puts back frames that have returned, where others with the same top now lie. */
#include "flow.h"

#include <setjmp.h>
#include <string.h>

static char *high, *low, copy[STACK_BYTES];
static jmp_buf place;

FRAME static void capture(void)
{
    low = (char *)__builtin_frame_address(0) - 512;
    memcpy(copy, low, high - low);
}

FRAME static void put_back(volatile char *room)
{
    memcpy(low, copy, high - low);
    longjmp(place, 1);
}

FRAME static void go_beneath(void)
{
    volatile char room[4096];
    put_back(room);
    STAY();
}

FRAME static int choose(void)
{
    if (low)
        go_beneath();
    if (setjmp(place))
        return 1;
    capture();
    return 0;
}

FRAME static void first(void)
{
    if (choose()) {
        access("again: first", F_OK);
        exit(0);
    }
}

FRAME static void second(void)
{
    if (choose())
        abort();
}

SCENARIO(continuations)
{
    high = __builtin_frame_address(0);
    first();
    second();
    STAY();
}
