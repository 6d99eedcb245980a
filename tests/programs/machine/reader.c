/* Reads files in every way there is, only looks at others or writes over them, and fails. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

/* It does the same whatever the bytes are, so only watching the read can tell of it. */
static void read_from(int descriptor)
{
    char bytes[64];
    if (read(descriptor, bytes, sizeof bytes) < 0)
        exit(2);
}

int main(void)
{
    int ends[2];
    struct stat status;
    read_from(open("read", O_RDONLY | O_NOATIME));
    read_from(open("symlink", O_RDONLY));
    read_from(open("/from-initrd", O_RDONLY));
    if (pipe(ends) || link("linked", "other name") || rename("renamed", "/tmp/moved") ||
        mmap(NULL, 1, PROT_READ, MAP_PRIVATE, open("mapped", O_RDONLY), 0) == MAP_FAILED ||
        sendfile(ends[1], open("sent", O_RDONLY), NULL, 8) != 8 ||
        splice(open("spliced", O_RDONLY), NULL, ends[1], NULL, 8, 0) != 8)
        return 2;
    read_from(open("other name", O_RDONLY));
    read_from(open("/tmp/moved", O_RDONLY));

    if (stat("statted", &status) || lseek(open("opened", O_RDONLY), 0, SEEK_END) < 0 ||
        write(open("overwritten", O_WRONLY | O_TRUNC), "new", 3) != 3 || unlink("replaced") ||
        write(open("replaced", O_WRONLY | O_CREAT, 0644), "new", 3) != 3)
        return 2;
    read_from(open("overwritten", O_RDONLY));
    read_from(open("replaced", O_RDONLY));
    return 1;
}
