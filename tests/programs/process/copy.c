/* Has a copy that the compiler may leave to the processor's own instructions. */
#include <stdio.h>
#include <string.h>

char to[99], from[99] = "copied";

int main(int count, char **arguments)
{
    memcpy(to, from, count + 20);
    return puts(to) < 0;
}
