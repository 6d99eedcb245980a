/* Takes in memory that changes with no store of its own. */
#include "show.h"

static void private_file(void)
{
    int file = new_file("private", 4 * PAGE);
    char *view = map(2 * PAGE, MAP_PRIVATE, file);
    show("mapped", view, 2 * PAGE);
    scribble(file, PAGE - 8, 16);
    show("written beneath", view, 2 * PAGE);
    memset(view, 1, PAGE);
    madvise(view, PAGE, MADV_DONTNEED);
    show("discarded", view, PAGE);
    view = mremap(view, 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE);
    show("grown", view, 4 * PAGE);
    munmap(view + PAGE, PAGE);
    scribble(file, 0, 4 * PAGE);
    show("past a hole", view + 2 * PAGE, 2 * PAGE);
}

static void shared_file(void)
{
    int file = new_file("shared", 2 * PAGE);
    char *view = map(2 * PAGE, MAP_SHARED, file), *twin = map(2 * PAGE, MAP_SHARED, file);
    view[5]++;
    scribble(file, PAGE, 100);
    show("twin", twin, 2 * PAGE);
    ftruncate(file, PAGE + 10), ftruncate(file, 2 * PAGE);
    show("cut by descriptor", view, 2 * PAGE);
    truncate("shared", 100), truncate("shared", 2 * PAGE);
    show("cut by name", view, 2 * PAGE);
    ftruncate(open("shared", O_RDWR | O_TRUNC), 2 * PAGE);
    show("cut by opening", view, 2 * PAGE);
    scribble(open("shared", O_RDWR | O_APPEND), 0, 10); /* Linux ignores the offset. */
    show("appended", view, 2 * PAGE);
}

static void anonymous(void)
{
    char *zeros = map(PAGE, MAP_PRIVATE, open("/dev/zero", O_RDWR));
    char *moved = map(4 * PAGE, MAP_PRIVATE, -1);
    zeros[1] = moved[0] = moved[PAGE] = getpid();
    madvise(moved, PAGE, MADV_DONTNEED);
    moved = mremap(moved, 2 * PAGE, 64 * PAGE, MREMAP_MAYMOVE);
    show("zeros", zeros, PAGE), show("moved", moved, 64 * PAGE);
    char *heap = memset(sbrk(3 * PAGE), 1, 3 * PAGE);
    sbrk(-3 * PAGE), sbrk(3 * PAGE);
    show("heap", heap, 3 * PAGE);
}

/* Elsewhere, QEMU keeps the guest's memory at other addresses. */
static void own_memory(void)
{
    static char target[16];
    if (sizeof(void *) == 8)
        scribble(open("/proc/self/mem", O_RDWR), (size_t)target, sizeof target);
    SHOW(target);
}

int main(void)
{
    private_file();
    shared_file();
    anonymous();
    own_memory();
}
