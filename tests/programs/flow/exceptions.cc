// C++ exceptions with cleanups and rethrow, also between recursive frames of one function.
#include "flow.h"

#include <pthread.h>

extern "C" {

FRAME static void clean_up(int depth)
{
    if (depth == 2)
        EXPECT("main exceptions dive dive clean_up");
    if (depth == 4)
        EXPECT("main exceptions dive dive dive dive clean_up");
}

struct Guard {
    int depth;
    __attribute__((always_inline)) ~Guard()
    {
        clean_up(depth);
        STAY();
    }
};

FRAME static void dive(int depth)
{
    Guard guard{depth};
    try {
        if (depth == 5)
            throw depth;
        dive(depth + 1);
    } catch (int) {
        if (depth == 3)
            EXPECT("main exceptions dive dive dive");
        if (depth == 1)
            EXPECT("main exceptions dive");
        else if (depth == 2)
            throw 'c';
        else
            throw;
    } catch (char) {
        EXPECT("main exceptions dive");
    }
}

FRAME static int throw_through_library(const void *, const void *)
{
    throw 1.0;
}

SCENARIO(exceptions)
{
    for (int i = 0; i < 5; i++)
        dive(1);
    EXPECT_CALLS(dive, 25);
    EXPECT_CALLS(clean_up, 25);
    try {
        int numbers[] = {2, 1};
        qsort(numbers, 2, sizeof(int), throw_through_library);
    } catch (double) {
        EXPECT("main exceptions");
    }
}

struct Farewell {
    __attribute__((always_inline)) ~Farewell() { EXPECT("exit_early"); }
};

FRAME static void *exit_early(void *)
{
    Farewell farewell;
    pthread_exit(nullptr);
}

SCENARIO(forced_unwinding)
{
    pthread_t thread;
    pthread_create(&thread, nullptr, exit_early, nullptr);
    pthread_join(thread, nullptr);
}
}
