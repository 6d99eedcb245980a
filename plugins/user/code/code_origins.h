/* Tells the controller where a process's code comes from, so that names belong to the bytes that
 * ran. Nothing here opens a descriptor once the guest runs. */
#pragma once

#include "common/common.h"

/* mappings.c */
void note_initial_mappings(void);
void note_mmap(enum syscall_role, const uint64_t arguments[6], uint64_t address);
void note_munmap(uint64_t start, uint64_t size);
void note_mremap(const uint64_t arguments[6], uint64_t address);

/* held_files.c. A key names a file's present contents; 0 is for a file that holds no code. */
uint64_t hold_file(int descriptor, uint64_t offset, bool is_code);
/* For a replay. 0 if the file may still change, or is far larger than what is mapped of it. */
uint64_t keep_file(int descriptor, uint64_t mapped_size);
uint64_t hold_vdso(uint64_t address, size_t size);
void before_writing(int folder, const char *path);

struct PACKED long_note {
    struct file_note file;
    char bytes[FILE_PIECE_BYTES]; /* a piece, or the path */
};

/* Adds that of the note's descriptor, and gives the note's size. */
size_t add_path(struct long_note *);
/* Returns once the controller has acted on the note. */
enum reply await_reply(enum record_kind, unsigned detail, struct file_note *, size_t size);

/* code_pages.c. A plain page is a file's, and the guest could not write to it since. */
void add_plawhole_pages(uint64_t start, uint64_t size);
bool drop_plawhole_pages(uint64_t start, uint64_t size); /* whether there were any */
void before_translating(uint64_t address);

/* jit_maps.c */
void find_stale_jit_map(void);
void note_jit_time(uint64_t address);
uint64_t check_jit_map(void); /* gives its size */
void flush_jit_map(void);
void flush_jit_map_if(int descriptor); /* if that is the map's */
void note_jitdump(int descriptor);

/* file_syscalls.c */
struct target {
    int folder;
    char path[PATH_MAX];
};

/* False if the syscall will write to no file that it names. */
bool find_target(enum file_role, const uint64_t arguments[6], struct target *);
void before_file_syscall(enum file_role, const uint64_t arguments[6]);
void after_file_syscall(enum file_role, const uint64_t arguments[6], uint64_t result);
