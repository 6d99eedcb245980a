/* Jumps that are tail calls, and jumps that are not: tables, loops and cold parts. */
#include "flow.h"

#include <setjmp.h>

static volatile int sink;

#if defined __OPTIMIZE__ && !defined NO_TAIL_CALLS
enum { CHAIN = 100000 };
FRAME static int pong(int left);
static int (*volatile indirect_pong)(int) = pong;

FRAME static int ping(int left)
{
    return left & 2 ? pong(left - 1) : indirect_pong(left - 1);
}

FRAME static int pong(int left)
{
    if (left > 1)
        return ping(left - 1);
    EXPECT("main tail_calls pong");
    return sink;
}

FRAME static int echo(int left);
static int (*volatile indirect_echo)(int) = echo;

static int echo(int left)
{
    return left > 1 ? indirect_echo(left - 1) : sink;
}

SCENARIO(tail_calls)
{
    sink = echo(CHAIN);
    EXPECT_CALLS(echo, CHAIN);
    sink = ping(2 * CHAIN);
    EXPECT_CALLS(ping, CHAIN);
    EXPECT_CALLS(pong, CHAIN);
}
#endif

FRAME static int dispatch(int n)
{
    switch (n) {
    case 0: return sink + 3;
    case 1: return sink * 5;
    case 2: return sink ^ 9;
    case 3: return sink << 2;
    case 4: return sink - 77;
    case 5: return sink | 64;
    case 6: return sink / 3;
    case 7: return sink & 21;
    }
    return 0;
}

FRAME static void interpret(const char *program)
{
    static void *const steps[] = {&&stop, &&add, &&recurse};
    goto *steps[*program++];
add:
    sink++;
    goto *steps[*program++];
recurse:
    interpret("\1\1");
    goto *steps[*program++];
stop:
    STAY();
}

SCENARIO(jump_tables)
{
    for (int i = 0; i < 90; i++)
        dispatch(i % 9);
    interpret("\1\2\2\1");
    EXPECT_CALLS(dispatch, 90);
    EXPECT_CALLS(interpret, 3);
}

FRAME __attribute__((cold)) static void complain(void)
{
    EXPECT("main cold_parts mostly_hot complain");
}

FRAME static int mostly_hot(int n)
{
    if (n == 3) {
        complain();
        sink = n;
        complain();
    }
    return sink + n;
}

SCENARIO(cold_parts)
{
    for (int i = 0; i < 5; i++)
        mostly_hot(i);
    EXPECT_CALLS(mostly_hot, 5);
}

static jmp_buf survivor;

/* Its address may be the one that its caller would return to. */
FRAME __attribute__((noreturn)) static void give_up(void);

FRAME static void doomed(void)
{
    give_up();
}

static void give_up(void)
{
    EXPECT("main noreturn_calls doomed give_up");
    longjmp(survivor, 1);
}

SCENARIO(noreturn_calls)
{
    if (!setjmp(survivor))
        doomed();
    EXPECT_CALLS(give_up, 1);
}
