/* A name and an output that a page or a terminal would act on. */
#include <stdio.h>

__attribute__((noinline)) void odd(const char *text) __asm__("\"</svg><img src=x onerror=document.title=1>\"");
void odd(const char *text) { printf("\033[31m</pre><img src=y>%s\n", text); }

int main(int argc, char **argv)
{
    if (argc > 1)
        odd(argv[1]);
    return 0;
}
