/* Sees the moments at which QEMU takes control away from the guest without telling plugins.
 *
 * Every early exit from a block (a fault, a store into running code, an atomic operation that must
 * run alone) ends in siglongjmp, with the registers wound back to the instruction at fault. Every
 * signal delivery starts with sigprocmask, and the thread that takes a fatal one calls kill. We
 * point QEMU's own imports of these at wrappers that take note and carry on, so the code that runs
 * per block pays nothing. */
#pragma once

#include <stdbool.h>

/* False if QEMU does not import them. */
bool detours_install(void);
