/* Works, waits for its input to end, and then works for longer than a ring can hold. */
#include <unistd.h>

__attribute__((noipa)) void tick(void) {}

int main(void)
{
    char c;
    for (int i = 0; i < 1000; i++)
        tick();
    write(1, "ready\n", 6);
    while (read(0, &c, 1) > 0)
        ;
    for (int i = 0; i < 5000000; i++)
        tick();
    write(1, "done\n", 5);
    return 0;
}
