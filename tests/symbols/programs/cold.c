/* Compiled once for each OWNER, which gives several statics of one name, each with a cold part. */
#include <stdio.h>

void complain(int) __attribute__((cold));

static __attribute__((noinline)) int check(int value) {
    if (value == 42) {
        complain(value);
        puts("rare");
        return getchar() + value;
    }
    return value + puts("usual");
}

__attribute__((visibility("hidden"))) int OWNER(int value) {
    if (value == 43) {
        complain(value);
        puts("rarer");
        return getchar() - value;
    }
    return check(value) + 1;
}
