/* Each line's comment says how often it runs. The last function has a name that means harm. */
#include <unistd.h>

static volatile int sink;

void never(void)
{
    sink = 1; /* 0 */
}

void leaf(int n)
{
    if (n % 5 == 0) /* 20 */
        sink += n;  /* 4 */
    if (n > 100)    /* 20 */
        never();    /* 0 */
}

void branch(void)
{
    for (int n = 0; n < 10; n++) /* 22 */
        leaf(n);                 /* 20 */
}

void harmful(void)
{
    sink = write(1, "", 0); /* 1 */
}

int main(void)
{
    branch();  /* 1 */
    branch();  /* 1 */
    harmful(); /* 1 */
    return 0;
}
