/* Inlined calls, a clone, an indirect function, and a function that the linker may discard. */
#include <stdio.h>
#include <stdlib.h>

#include "inlined.h"

void discarded(int count) {
    for (int i = 0; i < count; i++)
        printf("%d %d\n", middle(i), middle(count - i));
}

static __attribute__((noinline)) int cloned(int value, int factor) {
    return middle(value) * factor + puts("cloned");
}

static int quick(void) { return sink + 1; }
static int slow(void) { return sink + 2; }
static void *choose(void) { return sink ? quick : slow; }
int chosen(void) __attribute__((ifunc("choose")));

int main(int argc, char **argv) {
    for (int i = 0; i < argc; i++)
        sink += middle(atoi(argv[i]));
    char *text = malloc(argc);
    printf("%p %d\n", text, cloned(argc, 7) + chosen());
    free(text);
    return 0;
}
