/* Where char is signed, it counts the odd bytes. That decision changes no call. */
#include <stdio.h>

char text[] = "caf\xc3\xa9 au lait";
volatile int odd, letters;

int main(void)
{
    for (volatile int i = 0; i < 2000000; i++) /* It is longer than the window of a search. */
        ;
    fflush(stdout);
    for (const char *at = text; *at; at++) {
        if (*at < 'a') /* decides */
            odd++;
        letters++;
        fflush(stdout);
    }
    printf("%d %d\n", odd, letters);
    return 0;
}
