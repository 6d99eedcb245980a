/* Where char is signed, the comma follows the wrong item: the same steps, in another order. Only
 * later do the steps themselves differ. */
#include <stdio.h>

static volatile char byte = -1;
static volatile int commas, items;

static int two(void) /* It has no prologue on aarch64, and so starts on a later line. */
{
    return 2;
}

__attribute__((noinline)) static void add_item(void) { items++; }
__attribute__((noinline)) static void add_comma(void) { commas++; }

int main(void)
{
    for (int i = 0; i < two(); i++) {
        add_item();
        if (i == (byte < 0)) /* decides */
            add_comma();
    }
    if (byte < 0)
        puts("signed");
    return 0;
}
