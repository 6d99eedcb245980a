/* A sanitizer takes the size of the address space from where the stack is, and then allows the
 * program only some parts of it. On some architectures QEMU 7.2's addresses don't suit it, so we
 * choose where such a program's mappings start. */
#include <elf.h>

#include "repairs.h"
#include "user/exec/exec.h"

#define HEAP_BYTES (64ull << 30) /* the least that AddressSanitizer reserves */

static uint64_t base;

/* ---- Which sanitizer ---- */

/* A sanitizer starts from the program's preinit array, which few other programs have. Gives how
 * much of the file may then name it: the symbols and constants lie before the dynamic section. */
static size_t worth_searching(const char *file, size_t size)
{
    const Elf64_Ehdr *header = (const void *)file;
    if (size < sizeof *header || header->e_phoff > size ||
        header->e_phnum > (size - header->e_phoff) / sizeof(Elf64_Phdr))
        return 0;
    const Elf64_Phdr *segment = (const void *)(file + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++, segment++) {
        size_t start = segment->p_offset;
        if (segment->p_type != PT_DYNAMIC || start > size)
            continue;
        const Elf64_Dyn *entries = (const void *)(file + start);
        for (size_t j = 0; j < smaller(segment->p_filesz, size - start) / sizeof *entries; j++)
            if (entries[j].d_tag == DT_PREINIT_ARRAY)
                return start;
    }
    return 0;
}

/* A shared runtime is known by its entry or its file, and a static one by its variable. */
static uint64_t base_for(const char *text, size_t size)
{
    static const char *const ASAN[] = {"__asan_init", "ASAN_OPTIONS", "libasan.", "_rt.asan", NULL};
    static const char *const TSAN[] = {"__tsan_init", "TSAN_OPTIONS", "libtsan.", "MSAN_OPTIONS",
                                       NULL};
    for (const char *const *mark = ASAN; *mark; mark++)
        if (memmem(text, size, *mark, strlen(*mark)))
            return guest->asan_base;
    for (const char *const *mark = TSAN; *mark; mark++)
        if (memmem(text, size, *mark, strlen(*mark)))
            return guest->tsan_base;
    return 0;
}

static uint64_t base_for_program(void)
{
    struct stat status = {0};
    fstat(own_file, &status);
    char *file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, own_file, 0);
    if (file == MAP_FAILED)
        return 0;
    uint64_t found = base_for(file, worth_searching(file, status.st_size));
    munmap(file, status.st_size);
    return found;
}

/* ---- Where its mappings go ---- */

/* Linux hands out addresses downwards, so the heap lies below the stack. */
static void before_mmap(struct call *call)
{
    uint64_t size = call->arguments[1];
    if (!call->arguments[0] && !(call->arguments[3] & MAP_FIXED) && size >= HEAP_BYTES &&
        size < base)
        call->arguments[0] = (base - size) & -(uint64_t)PAGE;
}

void lay_out_for_sanitizer(void)
{
    if (!can_place_mappings() || (!guest->asan_base && !guest->tsan_base))
        return;
    const char *preloaded = guest_variable("LD_PRELOAD=");
    base = base_for(preloaded, strlen(preloaded)) ?: base_for_program();
    if (base) {
        place_mappings_from(base);
        intercept("mmap", before_mmap, NULL);
    }
}
