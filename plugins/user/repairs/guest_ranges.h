/* Which addresses are the guest's. The host's own list mixes them with QEMU's. */
#pragma once

#include <unistd.h>

#include "qemu/interception.h"

enum range_kind { RANGE_UNMAPPED, RANGE_SHARED, RANGE_READ_ONLY, RANGE_DATA, RANGE_STACK };

struct range {
    uint64_t start, end;
    enum range_kind kind;
};

static inline uint64_t whole_pages(uint64_t size)
{
    return (size + getpagesize() - 1) & -(uint64_t)getpagesize();
}

void track_ranges(void);
void set_range(struct range);
/* The part of the first range that lies at or above an address. Its kind is 0 if there is none. */
struct range range_from(uint64_t address);

/* What a call of MAPPING_SYSCALLS would map. It starts at 0 if QEMU is to choose the place. */
struct range range_asked_for(const struct call *);
#define MAPPING_SYSCALLS "mmap mmap2 mremap mprotect brk"
