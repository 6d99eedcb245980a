/* Makes a correct program behave as it does natively, where QEMU would not. Each repair looks for
 * its fault first, or is harmless where QEMU is right. */
#pragma once

#include "common/common.h"

/* Before QEMU loads the program. */
void install_repairs(void);
/* Before the program's first block, if its registers were found. */
void repair_at_first_block(void);

uint64_t *clone_flags(struct call *);

/* ---- A repair that returns false can't be made on this QEMU ---- */

void lay_out_for_sanitizer(void);
void repair_groups(void);
void repair_sigaction(void);
void repair_missing_commands(void);
bool repair_i386_threads(void);

void repair_leak_check(void);
/* Between two blocks: waits while LeakSanitizer wants this thread stopped. */
void rest_for_leak_check(void);

void repair_limits(void);
uint64_t guests_limit(int resource);
/* Around an exec that leaves QEMU: for the soft limits that the guest has set. */
void make_limits_real(bool are_real);

void repair_robust_futexes(void);
void release_robust_futexes(void);

bool repair_x86_handlers(void);
void start_x86_handlers(struct place interrupted);

bool repair_float_traps(void);
/* At each translation, before any other callback is registered. */
void watch_floats(struct qemu_block *);
/* As a handler starts, with the address of its siginfo. */
void describe_float_trap(uint64_t info);

void repair_main_stack(void);
bool find_main_stack(void);
/* Turns the call into one that brings the stack to its limit. False if there is no need. */
bool fit_stack(struct call *);
/* 0 unless the thread is at the end of a main stack that is smaller than its limit. */
uint64_t size_of_outgrown_stack(void);

void repair_vfork(void);
void hand_over_writes(struct call *);

bool repair_cores(void);
void dump_no_second_core(void);

bool watch_shortfalls(void);
void tell_of_missing_repair(const char *subject);
void tell_of_missing_feature(const char *need);
void explain_death(int signal, struct place fault, struct place end);

/* ---- guest_ranges.c ---- */

enum range_kind { RANGE_UNMAPPED, RANGE_SHARED, RANGE_READ_ONLY, RANGE_DATA, RANGE_STACK };

struct range {
    uint64_t start, end;
    enum range_kind kind;
};

static inline uint64_t whole_host_pages(uint64_t size)
{
    return (size + getpagesize() - 1) & -(uint64_t)getpagesize();
}

void track_ranges(void);
struct range range_of(uint64_t start, uint64_t size, enum range_kind);
void set_range(struct range);
/* The part of the first range that lies at or above an address. Its kind is 0 if there is none. */
struct range range_from(uint64_t address);
enum range_kind kind_at(uint64_t address);

/* What a call of MAPPING_SYSCALLS would map. It starts at 0 if QEMU is to choose the place. */
struct range range_asked_for(const struct call *);
#define MAPPING_SYSCALLS "mmap mmap2 mremap mprotect brk"
