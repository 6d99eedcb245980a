/* Puts an escape sequence in its thread's name, a path, a buffer and a file name, then crashes. */
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#define RED "\033[31m\xff\n\xc2\x9b"

#line 1 "\033[31m.c"
__attribute__((noinline)) void renamed(void)
{
    prctl(PR_SET_NAME, RED);
    write(open(RED, O_RDONLY), RED, sizeof RED);
    execl(RED, RED, NULL);
    *(volatile int *)0 = 0;
}

int main(void)
{
    renamed();
    return 0;
}
