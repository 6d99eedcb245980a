/* Prints a file without reading it. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    char *text = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, open(arguments[1], O_RDONLY), 0);
    return write(1, text, strlen(text)) < 0;
}
