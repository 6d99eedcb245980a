/* longjmp, also between recursive frames of one function. */
#include "flow.h"

#include <setjmp.h>

static jmp_buf target;
static void *builtin_target[5];

FRAME static void descend(int depth, int catcher, int thrower)
{
    if (depth == catcher && setjmp(target)) {
        if (depth == 1)
            EXPECT("main longjmps descend");
        else
            EXPECT("main longjmps descend descend descend");
        return;
    }
    if (depth == thrower)
        longjmp(target, 1);
    descend(depth + 1, catcher, thrower);
    STAY();
}

FRAME static void jump_from_callback(void)
{
    longjmp(target, 1);
}

FRAME static int leave_sort(const void *left, const void *right)
{
    EXPECT("main longjmps * leave_sort");
    jump_from_callback();
    return 0;
}

SCENARIO(longjmps)
{
    for (int i = 0; i < 20; i++) {
        descend(1, 1, 5);
        descend(1, 3, 4);
        descend(1, 3, 3);
    }
    EXPECT_CALLS(descend, 20 * (5 + 4 + 3));
    if (!setjmp(target))
        qsort((int[]){2, 1}, 2, sizeof(int), leave_sort);
    EXPECT("main longjmps");
}

#if !defined __clang__ || defined __x86_64__
FRAME static void jump_inline(int depth)
{
    if (depth == 0)
        __builtin_longjmp(builtin_target, 1);
    if (depth > 0)
        jump_inline(depth - 1);
    STAY();
}

SCENARIO(builtin_longjmps)
{
    if (!__builtin_setjmp(builtin_target))
        jump_inline(3);
    EXPECT("main builtin_longjmps");
    if (!__builtin_setjmp(builtin_target))
        jump_inline(0);
    EXPECT("main builtin_longjmps");
}
#endif
