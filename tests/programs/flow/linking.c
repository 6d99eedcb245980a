/* Calls through the linker's glue: lazy binding, and functions chosen at load time. */
#include "flow.h"

#include <search.h>

FRAME static int match(const void *left, const void *right)
{
    EXPECT("main lazy_binding * match");
    return 0;
}

SCENARIO(lazy_binding)
{
    for (int i = 0; i < 3; i++)
        lfind("", "", &(size_t){1}, 1, match);
    EXPECT_CALLS(lfind, 3);
}

FRAME static void implementation(void)
{
    EXPECT("main ifuncs implementation");
}

void (*choose(void))(void)
{
    return implementation;
}

/* Not every compiler has the attribute for every target. */
void chosen(void);
__asm__(".globl chosen\n.set chosen, choose\n.type chosen, %gnu_indirect_function");

SCENARIO(ifuncs)
{
    chosen();
    chosen();
    EXPECT_CALLS(implementation, 2);
}
