/* With -fsplit-stack, a function that lacks room goes on in a new piece of stack. */
#include "flow.h"

FRAME static int descend(int depth)
{
    volatile char room[3000];
    room[0] = depth;
    if (depth == 0)
        EXPECT("... descend");
    return depth ? descend(depth - 1) + room[0] : 0;
}

SCENARIO(split_stack)
{
    descend(20);
    EXPECT_CALLS(descend, 21);
}
