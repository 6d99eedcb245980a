/* A guest talks to us by looking for a file under /.emutrace/, which any language can do. */
#pragma once

#include "arena.h"

enum { MESSAGE_BYTES = 256 };

/* What follows that folder, inside `text`. NULL if the syscall asks nothing of the plugin. */
const char *message_in(const struct syscall_rule *, const uint64_t arguments[6],
                       char text[MESSAGE_BYTES]);
