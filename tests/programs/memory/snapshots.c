/* Changes a buffer with libc's routines, and after each step prints what it holds. Only the kernel
 * reads the buffer for that, so no load gives its contents away. */
#include <string.h>
#include <unistd.h>

enum { SIZE = 3 * 8192 };
char buffer[SIZE] __attribute__((aligned(4096))), source[SIZE];

static void *(*volatile fill)(void *, int, size_t) = memset;
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;
static void *(*volatile move)(void *, const void *, size_t) = memmove;

static int snapshot(void)
{
    return write(1, buffer, SIZE) != SIZE;
}

int main(void)
{
    static const size_t sizes[] = {1, 7, 24, 100, 600, 8192, 20000};
    int failed = 0;
    for (size_t i = 0; i < SIZE; i++)
        source[i] = i * 7 % 251 + 1;
    fill(buffer, 0x5a, SIZE);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        copy(buffer + 3 * i, source + i, sizes[i]);
        move(buffer + 3 * i + 5, buffer + 3 * i, sizes[i]);
        failed |= snapshot();
        fill(buffer + 4 * i, 0, sizes[i]);
        failed |= snapshot();
    }
    return failed;
}
