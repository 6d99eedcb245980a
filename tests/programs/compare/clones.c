/* gcc -O2 makes a .constprop, an .isra and a .part of these. */
#include <stdio.h>

struct pair { int left, right; };
static volatile int rounds = 30, sink;

__attribute__((noinline)) static int scaled(int value, int factor) { return value * factor + sink; }
__attribute__((noinline)) static int left_of(const struct pair *pair) { return pair->left + sink; }

static void log_if(int is_wanted, int value)
{
    if (__builtin_expect(!is_wanted, 1))
        return;
    for (int i = 0; i < value; i++)
        printf("%d %d %d\n", i, sink, rounds), printf("%d\n", sink), fflush(stdout);
}

int main(void)
{
    for (int i = 0, count = rounds; i < count; i++) {
        struct pair pair = {scaled(i, 7), i};
        sink = left_of(&pair) & 1;
        log_if(i == 3, rounds / 15);
        log_if(i == 5, rounds / 10);
    }
    return 0;
}
