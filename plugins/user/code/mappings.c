/* Tells the controller which file is where. Anonymous memory needs no note: the controller checks
 * the bytes of whatever runs outside plain pages. */
#include <elf.h>

#include "code_origins.h"
#include "user/record/record.h"
#include "user/repairs/repairs.h"
#include "user/schedule/scheduler.h"
#include "user/user.h"

static void write_map(unsigned detail, uint64_t start, uint64_t size, uint64_t key, uint64_t offset)
{
    struct map_note note = {{.process_image = process_image}, start, start + size, offset, key};
    write_note(REC_MAP, detail, &note.note, sizeof note);
}

static void note_mapping(uint64_t start, uint64_t size, uint64_t key, uint64_t offset,
                         bool is_plain)
{
    if (key)
        write_map(0, start, size, key, offset);
    if (key && is_plain)
        add_plawhole_pages(start, size);
    else
        drop_plawhole_pages(start, size);
}

/* The one ELF image that comes from no file. */
static bool is_vdso(const struct load *load, const struct load *all)
{
    for (const struct load *each = all; each->size; each++)
        if (each->file >= 0 && load->start - each->start < each->size)
            return false;
    char magic[SELFMAG];
    return guest_read(load->start, magic, SELFMAG) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);
}

/* The guest has not started yet, so it never sees our descriptors. */
void note_initial_mappings(void)
{
    for (const struct load *all = loaded_parts(), *each = all; each->size; each++) {
        enum range_kind kind = each->is_writable ? RANGE_DATA : RANGE_READ_ONLY;
        if (each->is_mapped)
            set_range(range_of(each->start, each->size, kind));
        if (keeps_inputs)
            keep_loaded_part(each);
        if (schedule && each->is_mapped && !each->is_writable)
            note_library(each->start, each->size, each->file);
        if (each->file >= 0) {
            uint64_t key = hold_file(each->file, each->offset, false);
            note_mapping(each->start, each->size, key, each->offset, !each->is_writable);
            close(each->file);
        } else if (is_vdso(each, all)) {
            note_mapping(each->start, each->size, hold_vdso(each->start, each->size), 0, true);
        }
    }
}

void note_mmap(enum syscall_role role, const uint64_t given[6], uint64_t address)
{
    enum { LENGTH = 1, PROTECTION, FLAGS, DESCRIPTOR, OFFSET };
    uint64_t arguments[6];
    for (int i = 0; i < 6; i++) {
        arguments[i] = guest_unsigned(given[i]);
        if (role == ROLE_MMAP_INDIRECT && !read_guest_word(given[0], i, &arguments[i]))
            return;
    }
    uint64_t offset = arguments[OFFSET] << (role == ROLE_MMAP_PAGES ? 12 : 0), key = 0;
    /* A JIT maps its memory shared, so that it can write to it at another address. */
    bool is_copy = !(arguments[FLAGS] & MAP_SHARED);
    if (!(arguments[FLAGS] & MAP_ANONYMOUS)) {
        int file = arguments[DESCRIPTOR];
        char start[PAGE];
        key = hold_file(file, offset, is_copy && arguments[PROTECTION] & PROT_EXEC);
        ssize_t size = is_private(file) ? pread(file, start, sizeof start, offset) : 0;
        if (size > 0) {
            remember_private(start, size);
            private_result = record_accesses ? private_size(file, offset) : 0;
        }
    }
    note_mapping(address, whole_pages(arguments[LENGTH]), key, offset,
                 is_copy && !(arguments[PROTECTION] & PROT_WRITE));
}

/* This only lets the controller give up a file sooner. */
void note_munmap(uint64_t start, uint64_t size)
{
    if (drop_plawhole_pages(start, size))
        write_map(0, start, whole_pages(size), 0, 0);
}

void note_mremap(const uint64_t arguments[6], uint64_t address)
{
    enum { OLD_ADDRESS, OLD_LENGTH, LENGTH };
    if (drop_plawhole_pages(arguments[OLD_ADDRESS], arguments[OLD_LENGTH]))
        write_map(MAP_MOVED, address, whole_pages(arguments[LENGTH]), 0, arguments[OLD_ADDRESS]);
    drop_plawhole_pages(address, arguments[LENGTH]);
}
