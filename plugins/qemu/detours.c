/* Steps between QEMU and the functions that it calls. */
#include <link.h>

#include "private.h"

struct executable {
    uintptr_t bias, read_only_start, read_only_end;
    uintptr_t dynamic[DT_NUM];
};

static int describe_executable(struct dl_phdr_info *info, UNUSED size_t size, void *data)
{
    struct executable *program = data;
    uintptr_t page_mask = ~(uintptr_t)(getpagesize() - 1);
    program->bias = info->dlpi_addr;
    for (const ElfW(Phdr) *h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; h++) {
        uintptr_t start = program->bias + h->p_vaddr;
        if (h->p_type == PT_GNU_RELRO) {
            program->read_only_start = start & page_mask;
            program->read_only_end = (start + h->p_memsz) & page_mask;
        } else if (h->p_type == PT_DYNAMIC) {
            for (const ElfW(Dyn) *entry = (void *)start; entry->d_tag != DT_NULL; entry++)
                if (entry->d_tag >= 0 && entry->d_tag < DT_NUM)
                    program->dynamic[entry->d_tag] = entry->d_un.d_val;
        }
    }
    return 1; /* The executable comes first. */
}

/* Some loaders relocate the dynamic section's addresses, and some do not. */
static const void *table(const struct executable *program, int tag)
{
    uintptr_t address = program->dynamic[tag];
    return (const void *)(address < program->bias ? address + program->bias : address);
}

/* The C library's headers may have had QEMU import a variant, with the same parameters. */
static const char *plain_name(const char *import)
{
    static const char *const VARIANTS[][2] = {
        {"__longjmp_chk", "siglongjmp"}, {"__realpath_chk", "realpath"},
        {"mmap64", "mmap"}, {"open64", "open"}, {"pread64", "pread"}};
    for (size_t i = 0; i < sizeof VARIANTS / sizeof *VARIANTS; i++)
        if (*import == *VARIANTS[i][0] && strcmp(import, VARIANTS[i][0]) == 0)
            return VARIANTS[i][1];
    return import;
}

static unsigned redirect(const struct executable *program, int table_tag, int size_tag,
                         const struct detour *detours)
{
    const ElfW(Sym) *symbols = table(program, DT_SYMTAB);
    const char *names = table(program, DT_STRTAB);
    const ElfW(Rela) *relocations = table(program, table_tag);
    unsigned found = 0;
    for (size_t i = 0; i < program->dynamic[size_tag] / sizeof *relocations; i++) {
        size_t symbol = ELF64_R_SYM(relocations[i].r_info);
        const char *name = symbol ? plain_name(names + symbols[symbol].st_name) : NULL;
        for (size_t d = 0; name && detours[d].name; d++) {
            if (strcmp(name, detours[d].name) == 0) {
                *(void **)(program->bias + relocations[i].r_offset) = detours[d].wrapper;
                found |= 1u << d;
            }
        }
    }
    return found;
}

bool detour_imports(const struct detour *detours)
{
    struct executable program = {0};
    dl_iterate_phdr(describe_executable, &program);
    void *guarded = (void *)program.read_only_start;
    size_t size = program.read_only_end - program.read_only_start;
    if (sizeof(void *) != 8 || (size && mprotect(guarded, size, PROT_READ | PROT_WRITE)))
        return false;
    unsigned found = redirect(&program, DT_JMPREL, DT_PLTRELSZ, detours) |
                     redirect(&program, DT_RELA, DT_RELASZ, detours);
    mprotect(guarded, size, PROT_READ);
    return !detours[__builtin_ctz(~found)].name;
}

struct __attribute__((packed)) jump {
#if defined(__x86_64__)
    uint8_t code[6];
#define JUMP_CODE {0xff, 0x25} /* jmp *0(%rip) */
#else
    uint32_t code[2];
#define JUMP_CODE {0x58000050, 0xd61f0200} /* ldr x16, .+8; br x16 */
#endif
    void *target;
};

static bool protect_code(const struct detour *detours, int protection)
{
    for (size_t i = 0; detours[i].name; i++) {
        uintptr_t start = (uintptr_t)QEMU_SYMBOL(detours[i].name);
        uintptr_t page = start & ~(uintptr_t)(getpagesize() - 1);
        if (!start || mprotect((void *)page, start + sizeof(struct jump) - page, protection))
            return false;
    }
    return true;
}

bool replace_functions(const struct detour *detours)
{
    bool is_writable = protect_code(detours, PROT_READ | PROT_WRITE | PROT_EXEC);
    for (size_t i = 0; is_writable && detours[i].name; i++) {
        struct jump *start = QEMU_SYMBOL(detours[i].name);
        *start = (struct jump){JUMP_CODE, detours[i].wrapper};
        __builtin___clear_cache((char *)start, (char *)(start + 1));
    }
    protect_code(detours, PROT_READ | PROT_EXEC);
    return is_writable;
}
