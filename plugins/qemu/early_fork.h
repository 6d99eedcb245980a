/* A fork while the plugin is being installed. QEMU then holds a lock that knows its owner's id. */
#pragma once

#include "base.h"

/* To the C library, the child keeps its parent's id until it calls the second function. */
pid_t fork_while_installed(void);
void finish_early_fork(void);
