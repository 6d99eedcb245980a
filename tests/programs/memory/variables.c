/* Uses two variables, looks for a third, and says where all of them lie. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern char **environ;
volatile size_t sink;

int main(void)
{
    sink = strlen(getenv("MEASURED"));
    for (const volatile char *at = getenv("SCANNED"); *at; at++)
        sink += *at;
    sink += getenv("SECRET_BUT_OTHER") != NULL;
    sink += getenv("SECRET") != NULL;
    for (char **each = environ; *each; each++)
        printf("%c%c %p\n", (*each)[0], (*each)[1], (void *)*each);
    return 0;
}
