/* Frames whose size is only known at run time, and frames that are huge or realigned. */
#include "flow.h"

#include <alloca.h>
#include <setjmp.h>

static jmp_buf shrink;

FRAME static void use(void *memory)
{
    EXPECT("main variable_frames grow grow use");
}

FRAME static void grow(int depth, size_t size)
{
    _Alignas(256) char aligned[256];
    char huge[70000];
    if (depth == 1) {
        char *first = alloca(size);
        __asm__ volatile("" : : "r"(first) : "memory");
        if (!setjmp(shrink))
            grow(2, size);
        EXPECT("main variable_frames grow");
        return;
    }
    for (int i = 1; i <= 2; i++) {
        char array[size * i];
        use(array);
    }
    use(aligned);
    use(huge);
    use(alloca(size));
    if (size & 1)
        longjmp(shrink, 1);
}

SCENARIO(variable_frames)
{
    grow(1, 100);
    grow(1, 101);
    grow(1, 2 << 20);
    grow(1, (2 << 20) + 1);
    EXPECT_CALLS(grow, 8);
}
