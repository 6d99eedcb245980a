/* peeks FILE | -i ID: maps a file or a System V segment, and prints a byte before and after the
 * next line of its input. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>

int main(int argc, char **argv)
{
    volatile char *shared = argc > 2 ? shmat(atoi(argv[2]), NULL, 0)
                                     : mmap(NULL, 1, PROT_READ, MAP_SHARED, open(argv[1], 0), 0);
    printf("%d\n", *shared);
    fflush(stdout);
    getchar();
    printf("%d\n", *shared);
}
