/* QEMU maps the program, its loader and the vDSO without a guest syscall. We see it do so through
 * its imports: it reads what the host's page size does not let it map. */
#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "code_origins.h"
#include "qemu/guest_memory.h"
#include "qemu/imports.h"
#include "user/repairs/repairs.h"

enum { MOST_LOADS = 256 };

static struct load {
    uintptr_t start;
    size_t size;
    off_t offset;
    int file; /* a descriptor of our own, or -1 for anonymous memory */
    bool is_writable;
    bool is_mapped; /* What is read may go to QEMU's own memory. */
} loads[MOST_LOADS], *loads_end = loads;

static bool has_loaded;

static void add_load(void *start, size_t size, int file, off_t offset, bool is_writable,
                     bool is_mapped)
{
    if (!has_loaded && loads_end < loads + MOST_LOADS)
        *loads_end++ = (struct load){(uintptr_t)start, size, offset,
                                     fcntl(file, F_DUPFD_CLOEXEC, 0), is_writable, is_mapped};
}

static void *on_mmap(void *wish, size_t size, int protection, int flags, int file, off_t offset)
{
    void *start = map_for_qemu(wish, size, protection, flags, file, offset);
    if (start != MAP_FAILED && flags & MAP_FIXED && protection != PROT_NONE)
        add_load(start, size, flags & MAP_ANONYMOUS ? -1 : file, offset, protection & PROT_WRITE,
                 true);
    return start;
}

static ssize_t on_pread(int file, void *start, size_t size, off_t offset)
{
    ssize_t count = pread(file, start, size, offset);
    if (count > 0)
        add_load(start, count, file, offset, true, false);
    return count;
}

void watch_loader(void)
{
    const struct detour detours[] = {
        {"mmap64", on_mmap}, {"pread64", on_pread}, {"mmap", on_mmap}, {"pread", on_pread}};
    detours_install(detours, sizeof detours / sizeof *detours);
}

/* The one ELF image that comes from no file. */
static bool is_vdso(const struct load *load)
{
    for (const struct load *each = loads; each < loads_end; each++)
        if (each->file >= 0 && load->start - each->start < each->size)
            return false;
    char magic[SELFMAG];
    return host_read(load->start, magic, SELFMAG) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);
}

/* The guest has not started yet, so it never sees our descriptors. */
void note_initial_mappings(void)
{
    has_loaded = true;
    for (const struct load *each = loads; each < loads_end; each++) {
        uint64_t start = each->start - guest_base;
        if (each->is_mapped)
            add_loaded_range(start, each->size, each->is_writable);
        if (each->file >= 0) {
            uint64_t key = hold_file(each->file, each->offset, false);
            note_mapping(start, each->size, key, each->offset, !each->is_writable);
            close(each->file);
        } else if (is_vdso(each)) {
            note_mapping(start, each->size, hold_vdso(start, each->size), 0, true);
        }
    }
}
