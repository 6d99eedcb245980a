/* Keeps secrets out of the previews of syscalls' data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In user mode: whether others may not read what this descriptor gives. */
bool is_private(int descriptor);

/* A program that passes private bytes straight on should not give them away either. */
void remember_private(const char *bytes, size_t size);
bool was_private(const char *bytes, size_t size);

/* Overwrites the values of -e with stars. Text that is cut may end in the middle of one. */
void hide_variables(char *bytes, size_t size, bool is_cut);
