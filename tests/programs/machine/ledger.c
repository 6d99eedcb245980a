/* Adds to a number from its input, and then follows a bad pointer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct node {
    long value;
    struct node *next;
} *head;
long total, untouched[4096] = {[2048] = 77};

static long add(long a, long b)
{
    long sum = a + b;
    return sum;
}

int main(int argc, char **argv)
{
    if (scanf("%ld", &total) != 1 || (argc > 1 && strcmp(getenv(argv[1]), "sesame-sesame") != 0))
        return 3;
    for (int i = 1; i <= 3; i++) {
        total = add(total, i);
        printf("%ld\n", total);
    }
    fflush(stdout);
    head = (struct node *)0x1230;
    return head->next != NULL;
}
