/* Reads and writes a guest's memory. Its pointers may be wild, so nothing here can fault. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { PAGE = 4096 }; /* the smallest that any guest has */

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

extern uintptr_t guest_base; /* what to add to a guest address to get the host's */

/* In system mode, what reads virtual memory as the running vCPU sees it. */
extern size_t (*read_virtual)(uint64_t address, void *buffer, size_t size);

/* Each returns how many bytes it could copy. */
size_t host_read(uintptr_t address, void *buffer, size_t size);
size_t guest_read(uint64_t address, void *buffer, size_t size);
/* In user mode. It also stops at a page from which QEMU has translated code. */
size_t guest_write(uint64_t address, const void *buffer, size_t size);

/* Reads the `index`th pointer-sized word of an array. */
bool guest_word(uint64_t array, size_t index, uint64_t *value);
/* Stores a number of `size` bytes in the guest's byte order. */
bool guest_put(uint64_t address, uint64_t value, size_t size);
/* The length without the NUL, `limit` if there was none so far, or -1 if it is unreadable. */
ssize_t guest_string(uint64_t address, char *buffer, size_t limit);
/* Drops the sign extension that QEMU gives a 32-bit guest's registers. */
uint64_t guest_unsigned(uint64_t value);
