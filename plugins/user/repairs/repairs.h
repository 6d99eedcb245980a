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
/* Writes a line of /proc/PID/limits as the guest set it. False for any other line. */
bool correct_limit(FILE *, const char *line);
/* Whether a limit from outside the run leaves the guest less memory than it seems to. */
bool shares_a_memory_limit(void);
/* Around an exec that leaves QEMU: for the soft limits that the guest has set. */
void make_limits_real(bool are_real);

void repair_robust_futexes(void);
void release_robust_futexes(void);
bool may_hold_robust_futexes(void); /* any thread, if keeps_inputs */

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
uint64_t stack_in_use(void);
/* 0 unless the thread is at the end of a main stack that is smaller than its limit. */
uint64_t size_of_outgrown_stack(void);

void repair_vfork(void);
void hand_over_writes(struct call *);

void repair_proc_files(void);

void repair_busy_files(void);
/* Before a QEMU starts with this file as its program. */
void mark_as_program(int file);

bool repair_cores(void);
bool may_dump_qemu(int signal);
void dump_no_second_core(void);

bool watch_shortfalls(void);
void tell_of_missing_repair(const char *subject);
void tell_of_missing_feature(const char *need);
void explain_death(int signal, struct place fault, struct place end);

/* ---- paths.c ---- */

struct path {
    int folder;
    char text[PATH_MAX];
};

bool repair_paths(void);
/* For a call that starts with a path, or with a folder and a path. False if that is empty. */
bool read_path(struct call *, struct path *);
uint64_t *past_path(struct call *);
/* Gives the host's path, which is `path` itself if the two agree. */
const char *as_guest_means(int folder, const char *path, bool follows, char buffer[PATH_MAX]);
/* Moves a file to a descriptor that the guest is about to get. */
void reopen(int descriptor, int file);

/* ---- processes.c. A process is a descriptor of its folder in /proc, or of a thread's ---- */

enum { HELPERS_POSITION = 3 }; /* in /proc/PID/task, past two dots and the first thread */

bool is_in_proc(int descriptor);
/* The folder that holds `path`, or -1 unless that is in /proc. */
int open_process(int folder, const char *path);
FILE *open_in(int process, const char *name);
/* By its number in proc(5), or NULL. */
char *stat_field(const char *line, int number);
bool is_emulated(int process);
uint64_t program_address(int process);
bool find_program(int process, char path[PATH_MAX]);
/* The thread that QEMU has for itself, or 0. */
pid_t helper_thread_in(int process);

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
