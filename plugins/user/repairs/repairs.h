/* Makes a correct program behave as it does natively, where QEMU would not. Each repair looks for
 * its fault first, or is harmless where QEMU is right. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "qemu/interception.h"
#include "wire.h"

/* ---- When they act ---- */

/* Before QEMU loads the program. */
void install_repairs(void);
/* In place of QEMU's mmap. */
void *map_for_qemu(void *start, size_t size, int protection, int flags, int file, off_t offset);
/* For each part of the program that QEMU has loaded. */
void add_loaded_range(uint64_t start, uint64_t size, bool is_writable);
/* Before the program's first block, if its registers were found. */
void repair_at_first_block(void);
/* When QEMU has left a block for another reason than a syscall. */
void repair_after_fault(void);
/* When QEMU sets the host's signal mask outside a syscall. */
void repair_around_signals(const sigset_t *mask);
void repair_before_death(int signal);
/* Between two blocks: waits while LeakSanitizer wants this thread stopped. */
void rest_for_leak_check(void);
/* Takes note of "groups=+4+27". */
void groups_option(const char *option);

/* ---- Among themselves ---- */

bool is_delivering_signals(void);
uint32_t in_guests_order(uint32_t value);
uint64_t *clone_flags(struct call *);

void repair_page_table(void);
void lay_out_for_sanitizer(void);
void lay_out_after(uint64_t start, uint64_t end, bool is_mapped);
bool is_page_mapped(uint64_t address);

void repair_leak_check(void);
void repair_groups(void);
void repair_sigaction(void);
void repair_missing_commands(void);
void repair_limits(void);
uint64_t guests_limit(int resource);
void repair_robust_futexes(void);
void repair_i386_threads(void);

void repair_x86_handlers(void);
void start_x86_handlers(struct place interrupted);

void repair_main_stack(void);
void find_main_stack(void);
/* Turns the call into one that brings the stack to its limit. False if there is no need. */
bool fit_stack(struct call *);
/* 0 unless the thread is at the end of a main stack that is smaller than its limit. */
uint64_t size_of_outgrown_stack(void);

void repair_vfork(void);
void hand_over_writes(struct call *);

void repair_cores(void);
void dump_no_second_core(void);

void watch_shortfalls(void);
void explain_death(int signal, struct place fault, struct place end);
