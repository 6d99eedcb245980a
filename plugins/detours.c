#undef _FORTIFY_SOURCE /* It would swap siglongjmp for a variant with rules about stacks. */
#include "detours.h"

#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "registers.h"
#include "stream.h"
#include "user_mode.h"

/* A vCPU's own jump buffer lies before its register file, in one object. Others are on a stack. */
enum { VCPU_HEADER_BYTES = 1 << 17 };

static void write_place(enum record_kind kind)
{
    struct place place = registers_place();
    write_event(kind, 0, &place, sizeof place);
}

static void on_siglongjmp(sigjmp_buf target, int value)
{
    if (self.registers && (uintptr_t)self.registers - (uintptr_t)target < VCPU_HEADER_BYTES) {
        write_place(REC_LEFT);
        self.paused = false;
    }
    siglongjmp(target, value);
}

static int on_sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
    if (self.registers && !self.in_syscall && !self.paused) {
        write_place(REC_PAUSE);
        self.paused = true;
        self.sample |= STACK_RESUMED;
        stream_update_limit();
    }
    return sigprocmask(how, set, old);
}

/* QEMU ends a guest that takes a fatal signal by sending it to itself. */
static int on_kill(pid_t pid, int signal)
{
    if (pid == getpid() && signal != SIGSTOP)
        process_dies(signal);
    return kill(pid, signal);
}

enum { FOUND_JUMP = 1, FOUND_MASK = 2, FOUND_KILL = 4 };

static const struct {
    const char *name;
    void *wrapper;
    int found;
} DETOURS[] = {
    {"siglongjmp", on_siglongjmp, FOUND_JUMP},
    {"__longjmp_chk", on_siglongjmp, FOUND_JUMP},
    {"sigprocmask", on_sigprocmask, FOUND_MASK},
    {"kill", on_kill, FOUND_KILL},
};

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

static int redirect(const struct executable *qemu, int table_tag, int size_tag)
{
    const ElfW(Sym) *symbols = table(qemu, DT_SYMTAB);
    const char *names = table(qemu, DT_STRTAB);
    const ElfW(Rela) *relocations = table(qemu, table_tag);
    int found = 0;
    for (size_t i = 0; i < qemu->dynamic[size_tag] / sizeof *relocations; i++) {
        size_t symbol = ELF64_R_SYM(relocations[i].r_info);
        for (size_t d = 0; symbol && d < sizeof DETOURS / sizeof *DETOURS; d++) {
            if (strcmp(names + symbols[symbol].st_name, DETOURS[d].name) == 0) {
                *(void **)(qemu->bias + relocations[i].r_offset) = DETOURS[d].wrapper;
                found |= DETOURS[d].found;
            }
        }
    }
    return found;
}

bool detours_install(void)
{
    struct executable qemu = {0};
    dl_iterate_phdr(describe_executable, &qemu);
    void *guarded = (void *)qemu.read_only_start;
    size_t size = qemu.read_only_end - qemu.read_only_start;
    if (sizeof(void *) != 8 || (size && mprotect(guarded, size, PROT_READ | PROT_WRITE)))
        return false;
    int found = redirect(&qemu, DT_JMPREL, DT_PLTRELSZ) | redirect(&qemu, DT_RELA, DT_RELASZ);
    mprotect(guarded, size, PROT_READ);
    return found == (FOUND_JUMP | FOUND_MASK | FOUND_KILL);
}
