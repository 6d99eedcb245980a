/* Sees the moments at which QEMU takes control away from the guest without telling plugins.
 *
 * Each such moment passes through the C library. We point QEMU's own imports at wrappers that take
 * note and carry on, so the code that runs per block pays nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct detour {
    const char *name;
    void *wrapper;
};

/* False if QEMU does not import them all. */
bool detours_install(const struct detour *, size_t count);

/* Replaces functions that QEMU exports, all or none, by writing a jump over the start of each. Call
 * it while QEMU has one thread. */
bool detours_replace(const struct detour *, size_t count);
