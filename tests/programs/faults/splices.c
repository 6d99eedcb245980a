/* Prints a file twice, by way of pipes or a socket that it never writes to itself. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    int file = open(arguments[1], O_RDONLY), first[2], second[2], last[2];
    char text[64];
    if (pipe(first) || pipe(second) ||
        (strcmp(arguments[2], "pipe") ? socketpair(AF_UNIX, SOCK_STREAM, 0, last) : pipe(last)))
        return 1;
    ssize_t size = splice(file, &(off64_t){0}, first[1], NULL, sizeof text, 0);
    tee(first[0], second[1], size, 0);
    splice(second[0], NULL, last[1], NULL, size, 0);
    return write(1, text, read(last[0], text, sizeof text)) != size ||
           sendfile(1, file, NULL, size) != size;
}
