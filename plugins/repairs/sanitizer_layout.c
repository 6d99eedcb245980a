/* AddressSanitizer takes the size of the address space from where its stack is, and fails if its
 * heap does not fit. On some architectures QEMU 7.2's addresses don't suit it, so its programs get
 * others. Not all programs do, since ThreadSanitizer works only with QEMU's. */
#include <dlfcn.h>
#include <elf.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "exec/exec.h"
#include "guest_memory.h"
#include "repairs.h"
#include "stream.h"

#define HEAP_BYTES (64ull << 30) /* at least */
#define ROOM_BYTES (8ull << 30)  /* QEMU's stack starts a little past the place that it asks for */

static uint64_t *next_mapping;

/* Its start-up code is in the program's preinit array. Few programs have one, so few are searched. */
static bool links_sanitizer(const char *file, size_t size)
{
    const Elf64_Ehdr *header = (const void *)file;
    if (size < sizeof *header || header->e_phoff > size ||
        header->e_phnum > (size - header->e_phoff) / sizeof(Elf64_Phdr))
        return false;
    const Elf64_Phdr *segment = (const void *)(file + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++, segment++) {
        size_t start = segment->p_offset;
        if (segment->p_type != PT_DYNAMIC || start > size)
            continue;
        const Elf64_Dyn *entries = (const void *)(file + start);
        for (size_t j = 0; j < smaller(segment->p_filesz, size - start) / sizeof *entries; j++)
            if (entries[j].d_tag == DT_PREINIT_ARRAY)
                return memmem(file, start, "__asan_init", strlen("__asan_init")) ||
                       memmem(file, start, "ASAN_OPTIONS", strlen("ASAN_OPTIONS"));
    }
    return false;
}

static bool has_sanitizer(void)
{
    const char *preloaded = guest_variable("LD_PRELOAD=");
    if (strstr(preloaded, "libasan.") || strstr(preloaded, "libclang_rt.asan"))
        return true;
    struct stat status = {0};
    fstat(own_file, &status);
    char *file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, own_file, 0);
    if (file == MAP_FAILED)
        return false;
    bool found = links_sanitizer(file, status.st_size);
    munmap(file, status.st_size);
    return found;
}

void move_past_mapping(uint64_t start, uint64_t end)
{
    if (next_mapping && start - *next_mapping < ROOM_BYTES)
        *next_mapping = end;
}

/* Linux hands out addresses downwards, so the heap lies below the stack. */
static void before_mmap(struct call *call)
{
    uint64_t size = call->arguments[1];
    if (!call->arguments[0] && !(call->arguments[3] & MAP_FIXED) && size >= HEAP_BYTES &&
        size < guest->mapping_base / 4 * 3)
        call->arguments[0] = (guest->mapping_base - size) & -(uint64_t)PAGE;
}

void lay_out_for_sanitizer(void)
{
    if (guest->mapping_base && has_sanitizer() &&
        (next_mapping = dlsym(RTLD_DEFAULT, "mmap_next_start"))) {
        *next_mapping = guest->mapping_base;
        intercept("mmap", before_mmap, NULL);
    }
}
