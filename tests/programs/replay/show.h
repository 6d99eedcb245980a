/* A replay checks all that is written, so a program shows whatever it took in. */
#include "../repairs/expect.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { PAGE = 4096, READ_WRITE = PROT_READ | PROT_WRITE };

static void show(const char *what, const volatile void *bytes, size_t size)
{
    unsigned sum = 0;
    for (size_t i = 0; i < size; i++)
        sum = sum * 31 + ((const volatile unsigned char *)bytes)[i];
    dprintf(1, "%s %x\n", what, sum);
}

#define SHOW(object) show(#object, &(object), sizeof(object))

static void *map(size_t size, int flags, int file)
{
    void *start = mmap(NULL, size, READ_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    EXPECT(start != MAP_FAILED);
    return start;
}

/* Writes random bytes at an offset. */
static void scribble(int file, off_t offset, size_t size)
{
    char bytes[size];
    EXPECT(syscall(SYS_getrandom, bytes, size, 0) == size);
    EXPECT(pwrite(file, bytes, size, offset) == size);
}

static int new_file(const char *name, size_t size)
{
    int file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0644);
    scribble(file, 0, size);
    return file;
}
