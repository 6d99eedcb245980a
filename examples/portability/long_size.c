/* Checks uploads against a quota. Where long has 32 bits, the sum wraps round at 4 GB, and an
 * upload that is too large gets through. */
#include <stdio.h>

#define MEGABYTE 1000000UL

static unsigned long used, quota = 4000 * MEGABYTE;
unsigned long uploads[] = {1500, 2000, 900, 300};

static void refuse(unsigned long size)
{
    fprintf(stderr, "no room for %lu MB\n", size / MEGABYTE);
}

static void upload(unsigned long size)
{
    if (used + size > quota) { /* the bug */
        refuse(size);
        return;
    }
    used += size;
    printf("stored %lu MB\n", size / MEGABYTE);
}

int main(void)
{
    for (unsigned i = 0; i < sizeof uploads / sizeof *uploads; i++)
        upload(uploads[i] * MEGABYTE);
    return 0;
}
