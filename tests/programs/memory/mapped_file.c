/* Writes to one of two files that it has mapped privately, and asks drivers for some numbers. */
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

int waiting, flags[2];

static int mapped(const char *name)
{
    int file = open(name, O_RDWR | O_CREAT, 0644);
    write(file, "old", 3);
    printf("%p\n", mmap(NULL, 3, PROT_READ, MAP_PRIVATE, file, 0));
    return file;
}

int main(void)
{
    int file = mapped("changed"), ends[2];
    mapped("kept");
    pwrite(file, "new", 3, 0);
    pipe(ends);
    write(ends[1], "abc", 3);
    ioctl(ends[0], FIONREAD, &waiting);
    flags[1] = 1;
    ioctl(file, FS_IOC_GETFLAGS, flags);
    return 0;
}
