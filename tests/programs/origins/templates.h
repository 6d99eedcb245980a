/* Functions that refer to nothing by its address, so they run from anywhere. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef STEP
#define STEP 3
#endif
#define FRAME __attribute__((noipa))
#define TEMPLATE FRAME __attribute__((section("templates"), aligned(SLOT)))
#define FOUR(step) step, step, step, step

enum { SLOT = 256, ANY = PROT_READ | PROT_WRITE | PROT_EXEC };

typedef void routine(void (*callback)(void), volatile int *data);

FRAME static void callback(void)
{
    __asm__ volatile("");
}

TEMPLATE void adds(void (*call)(void), volatile int *data)
{
    FOUR(data[0] += data[1]);
    call();
    data[1] += STEP;
}

TEMPLATE void multiplies(void (*call)(void), volatile int *data)
{
    call();
    FOUR(data[2] *= data[3] - 5);
}

TEMPLATE void shifts(void (*call)(void), volatile int *data)
{
    data[7] = data[6] >> 3;
    call();
    FOUR(data[4] = data[5] << 2 ^ 9);
}

/* Thumb code's addresses are odd. */
static inline char *code_of(routine *function)
{
    return (char *)((uintptr_t)function & ~1ul);
}

static inline void run(char *code, int times)
{
    int data[8] = {0};
    __builtin___clear_cache(code, code + SLOT);
    while (times--)
        ((routine *)(code + ((uintptr_t)adds & 1)))(callback, data);
}

static inline char *fresh(size_t size)
{
    return mmap(NULL, size, ANY, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
