/* Code for copies.c, that it has no file of: a patched `adds`, and something else. */
#define STEP 5
#include "templates.h"

TEMPLATE void foreign(void (*call)(void), volatile int *data)
{
    for (int i = 0; i < 6; i++)
        data[i] = data[i + 1] ? data[7] | 64 : data[6] - i;
}
