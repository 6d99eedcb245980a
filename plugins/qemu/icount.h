/* The plugin API does not tell QEMU's count of instructions. Distributions' builds export it. */
#pragma once

#include <stdint.h>

typedef int64_t icount_reader(void); /* only between blocks */
icount_reader *find_icount_reader(void);
