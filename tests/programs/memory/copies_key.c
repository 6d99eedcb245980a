/* Copies a file's first line in the usual ways, and prints each copy. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

char line[64];
volatile char by_bytes[64];

int main(int count, char **arguments)
{
    FILE *file = fopen(arguments[1], "r");
    if (!fgets(line, sizeof line, file))
        return 1;
    for (int i = 0; line[i]; i++)
        by_bytes[i] = line[i];
    const char *mapped = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    printf("%s%s%s", strdup(line), (char *)by_bytes, mapped);
    strcpy(line, "reused");
    return 0;
}
