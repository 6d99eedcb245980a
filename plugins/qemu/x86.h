#pragma once

#include <stdint.h>

/* The number of the instruction set in which a block is about to be translated. */
unsigned mode_at(uint64_t address);
