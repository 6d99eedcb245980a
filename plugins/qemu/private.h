/* What the files of this folder share, and no other may use. */
#pragma once

#include <dlfcn.h>

#include "qemu.h"

enum { RESERVED_SIGNAL = 32 }; /* The C library keeps it for itself. */
/* A vCPU's own jump buffer lies before its register file, in one object. */
enum { VCPU_HEADER_BYTES = 1 << 17 };

extern const struct qemu_events *events;
extern ptrdiff_t pc_offset;  /* in the register file */
extern uintptr_t guest_base; /* what to add to a guest's address to get the host's */
extern uint64_t entry_point; /* in user mode, once QEMU has loaded the program */

/* Ends QEMU unless the check holds. `otherwise` completes "this QEMU ...". */
void require(bool holds, const char *otherwise);

/* What QEMU or one of its libraries exports, or NULL. */
#define QEMU_SYMBOL(name) dlsym(RTLD_DEFAULT, name)

/* detours.c */
struct detour {
    const char *name;
    void *wrapper;
};

/* Points QEMU's imports at wrappers, which take note and carry on. The code that runs per block
 * pays nothing. False unless QEMU imports them all. */
bool detour_imports(const struct detour *);
#define DETOUR(...) detour_imports((const struct detour[]){__VA_ARGS__, {NULL, NULL}})
/* Replaces functions that QEMU exports, all or none, by writing a jump over the start of each. Call
 * it while QEMU has one thread. */
bool replace_functions(const struct detour *);

/* Each of these belongs to the file that its subject names. */
size_t host_read(uintptr_t address, void *buffer, size_t size);
size_t machine_read(uint64_t address, void *buffer, size_t size);
bool machine_write(uint64_t address, const void *bytes, size_t size);
void watch_loader(void);
void finish_start_up(struct qemu_block *first);
bool watch_signals(void);
void watch_traps(void);
bool has_seen_lock(void);
bool is_loaded_part(uint64_t address);

/* vcpu.c. Each does nothing before find_vcpu_controls. */
void check_loop(const void *jump_buffer);
void *pause_new_thread(void); /* gives its register file */
void note_pause(void);

/* thumb.c. The others do nothing before the first. */
void find_thumb_conditions(void);
void note_thumb_conditions(const struct qemu_block *); /* while it is translated */
void restore_thumb_conditions(uint64_t address);

/* interception.c: the steps of one syscall, in their order */
void watch_for_syscall(struct qemu_block *);
bool is_at_syscall(void);
void prepare_syscall(void);
void enter_syscall(int64_t number, const uint64_t arguments[6]);
void leave_syscall(int64_t number, int64_t result);
