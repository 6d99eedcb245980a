#include "imports.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct executable {
    uintptr_t bias, read_only_start, read_only_end;
    uintptr_t dynamic[DT_NUM];
};

static int describe_executable(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct executable *qemu = data;
    uintptr_t page_mask = ~(uintptr_t)(getpagesize() - 1);
    qemu->bias = info->dlpi_addr;
    for (const ElfW(Phdr) *h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; h++) {
        uintptr_t start = qemu->bias + h->p_vaddr;
        if (h->p_type == PT_GNU_RELRO) {
            qemu->read_only_start = start & page_mask;
            qemu->read_only_end = (start + h->p_memsz) & page_mask;
        } else if (h->p_type == PT_DYNAMIC) {
            for (const ElfW(Dyn) *entry = (void *)start; entry->d_tag != DT_NULL; entry++)
                if (entry->d_tag >= 0 && entry->d_tag < DT_NUM)
                    qemu->dynamic[entry->d_tag] = entry->d_un.d_val;
        }
    }
    return 1; /* The executable comes first. */
}

/* Some loaders relocate the dynamic section's addresses, and some do not. */
static const void *table(const struct executable *qemu, int tag)
{
    uintptr_t address = qemu->dynamic[tag];
    return (const void *)(address < qemu->bias ? address + qemu->bias : address);
}

static bool is_called(const char *import, const char *name)
{
    return strcmp(strcmp(import, "__longjmp_chk") == 0 ? "siglongjmp" : import, name) == 0;
}

static unsigned redirect(const struct executable *qemu, int table_tag, int size_tag,
                         const struct detour *detours, size_t count)
{
    const ElfW(Sym) *symbols = table(qemu, DT_SYMTAB);
    const char *names = table(qemu, DT_STRTAB);
    const ElfW(Rela) *relocations = table(qemu, table_tag);
    unsigned found = 0;
    for (size_t i = 0; i < qemu->dynamic[size_tag] / sizeof *relocations; i++) {
        size_t symbol = ELF64_R_SYM(relocations[i].r_info);
        for (size_t d = 0; symbol && d < count; d++) {
            if (is_called(names + symbols[symbol].st_name, detours[d].name)) {
                *(void **)(qemu->bias + relocations[i].r_offset) = detours[d].wrapper;
                found |= 1u << d;
            }
        }
    }
    return found;
}

bool detours_install(const struct detour *detours, size_t count)
{
    struct executable qemu = {0};
    dl_iterate_phdr(describe_executable, &qemu);
    void *guarded = (void *)qemu.read_only_start;
    size_t size = qemu.read_only_end - qemu.read_only_start;
    if (sizeof(void *) != 8 || (size && mprotect(guarded, size, PROT_READ | PROT_WRITE)))
        return false;
    unsigned found = redirect(&qemu, DT_JMPREL, DT_PLTRELSZ, detours, count) |
                     redirect(&qemu, DT_RELA, DT_RELASZ, detours, count);
    mprotect(guarded, size, PROT_READ);
    return found == (1u << count) - 1;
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

static bool protect_code(const struct detour *detours, size_t count, int protection)
{
    for (size_t i = 0; i < count; i++) {
        uintptr_t start = (uintptr_t)dlsym(RTLD_DEFAULT, detours[i].name);
        uintptr_t page = start & ~(uintptr_t)(getpagesize() - 1);
        if (!start || mprotect((void *)page, start + sizeof(struct jump) - page, protection))
            return false;
    }
    return true;
}

bool detours_replace(const struct detour *detours, size_t count)
{
    bool is_writable = protect_code(detours, count, PROT_READ | PROT_WRITE | PROT_EXEC);
    for (size_t i = 0; is_writable && i < count; i++) {
        struct jump *start = dlsym(RTLD_DEFAULT, detours[i].name);
        *start = (struct jump){JUMP_CODE, detours[i].wrapper};
        __builtin___clear_cache((char *)start, (char *)(start + 1));
    }
    protect_code(detours, count, PROT_READ | PROT_EXEC);
    return is_writable;
}
